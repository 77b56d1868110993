"""The chunks of the four ad jobs."""
