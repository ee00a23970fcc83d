"""Errors, the component registry, component settings, and the thread pool."""
