"""The chunks of `borrowing.forecast`."""
