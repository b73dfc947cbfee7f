"""Actions that share a constraint: one solve joins each row's curve of expected cost."""
