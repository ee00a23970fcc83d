"""Fitted, invertible transforms, which are saved with a result."""
