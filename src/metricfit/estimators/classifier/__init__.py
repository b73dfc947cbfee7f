"""Linear and kernel classifiers, and the search over their settings."""
