"""The fixed-count game of a ranking metric."""
