"""The members of a regressor, and their blend."""
