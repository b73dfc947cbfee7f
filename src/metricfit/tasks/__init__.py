"""The jobs of the command line, one in each module. They read files and return results, and print nothing. Internal."""
