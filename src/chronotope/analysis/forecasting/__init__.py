"""Forecasting: the driver, blocked and rolling-origin cross-validation, and the heteroscedastic error model."""
