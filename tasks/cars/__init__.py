"""Used-car valuation."""
