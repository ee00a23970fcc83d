"""The abstract component classes and their argument types."""
