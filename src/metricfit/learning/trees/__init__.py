"""Growing boosted trees on a metric's loss."""
