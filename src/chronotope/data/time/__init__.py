"""Time axes and dates."""
