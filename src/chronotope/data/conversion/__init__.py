"""Conversion of user objects to (time, cell) arrays."""
