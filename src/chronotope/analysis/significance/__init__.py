"""Hypothesis tests and sampling errors."""
