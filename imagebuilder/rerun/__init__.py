"""Repeating a run from its folder alone."""
