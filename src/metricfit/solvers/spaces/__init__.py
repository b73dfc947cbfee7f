"""The kinds of model that a solver can fit: linear, cut points, kernel and Dask blocks."""
