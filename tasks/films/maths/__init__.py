"""The encoders and the search for neighbours, as plain functions over arrays."""
