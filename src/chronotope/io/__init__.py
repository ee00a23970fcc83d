"""File input: reader dispatch, and conversion of a reader's output to the input classes."""
