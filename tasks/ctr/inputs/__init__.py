"""From a log of impressions to arrays."""
