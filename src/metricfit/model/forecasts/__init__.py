"""The fitted parts of a regressor."""
