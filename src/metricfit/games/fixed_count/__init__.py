"""The game of a binary confusion metric in which the adversary must match the number of positives."""
