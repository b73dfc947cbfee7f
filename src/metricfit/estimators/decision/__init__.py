"""The best decision for any classifier."""
