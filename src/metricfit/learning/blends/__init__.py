"""The members of the automatic classifier, and their blend."""
