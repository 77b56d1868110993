"""The click models and their statistics, as plain functions over arrays."""
