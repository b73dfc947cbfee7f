"""How each family of metrics trains and decides. Internal."""
