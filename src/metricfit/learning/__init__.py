"""Folds, held-out scores, and the learners that they judge. Internal."""
