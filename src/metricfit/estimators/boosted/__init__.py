"""Boosted trees, as a classifier and as an objective."""
