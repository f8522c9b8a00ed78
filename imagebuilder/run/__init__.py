"""Executing a plan inside verified images, and recording the result."""
