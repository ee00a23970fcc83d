"""The fitted representation of a decomposition: its basis, expansion and out-of-sample model."""
