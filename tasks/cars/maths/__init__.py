"""The valuation methods, as plain functions over arrays."""
