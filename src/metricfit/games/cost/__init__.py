"""The game of a cost for each row."""
