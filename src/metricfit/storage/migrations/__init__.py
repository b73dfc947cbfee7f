"""From the records of one format version to those of the next."""
