"""From a file's bytes to cells: delimited text, workbooks, Parquet and CoNLL. Internal."""
