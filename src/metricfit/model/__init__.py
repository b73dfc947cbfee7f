"""A fitted model as plain data: how it reads a table, scores its rows, and decides. Internal."""
