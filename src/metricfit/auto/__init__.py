"""The automatic model: a few members on shared folds, blended, and decided on their held-out scores."""
