"""From a sheet of listings to arrays."""
