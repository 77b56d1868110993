"""Matching, fuzzy evaluation and the auction, as plain functions over arrays."""
