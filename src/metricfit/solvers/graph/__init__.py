"""Linear models on graphs."""
