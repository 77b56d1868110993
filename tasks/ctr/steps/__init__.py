"""The chunks of the click jobs."""
