"""The preprocessing sequence of a field."""
