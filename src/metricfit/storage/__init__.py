"""The container of a model file, and the migration of what earlier releases stored. Internal."""
