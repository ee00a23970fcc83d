"""The reader of delimited text files."""
