"""Time-series estimators that the other analysis packages share."""
