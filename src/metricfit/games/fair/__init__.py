"""The fair log-loss game."""
