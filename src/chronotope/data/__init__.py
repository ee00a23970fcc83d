"""Input data types, and their conversion to and from unlabelled arrays."""
