"""Linear models of the fair game."""
