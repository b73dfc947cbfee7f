"""The game of a cost on every node of a graph."""
