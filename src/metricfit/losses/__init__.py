"""The losses of a network, for the arrays of any library: pure ``init`` and ``step``, and decisions. Internal."""
