"""Linear scores for matchings."""
