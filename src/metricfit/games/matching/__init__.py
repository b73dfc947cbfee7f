"""The game of matching rows to columns."""
