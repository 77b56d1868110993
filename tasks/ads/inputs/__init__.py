"""From the survey, the slots, the audience and the bids to arrays."""
