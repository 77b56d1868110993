"""The chunks of the car jobs."""
