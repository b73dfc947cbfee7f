"""Taggers of sequences and graphs."""
