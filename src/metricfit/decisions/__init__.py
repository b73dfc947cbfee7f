"""From scores to actions: thresholds, cheapest actions and offsets. Internal."""
