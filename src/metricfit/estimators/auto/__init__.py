"""The automatic classifier."""
