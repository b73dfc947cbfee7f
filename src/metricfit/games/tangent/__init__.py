"""The tangent game: any smooth metric of counts, as the table of costs that its gradient is."""
