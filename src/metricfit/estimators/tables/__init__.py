"""Models of raw columns and words, which the command line fits and saves. Internal."""
