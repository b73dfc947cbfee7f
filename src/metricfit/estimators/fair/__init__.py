"""The fair classifier."""
