"""Comparing an image with its lock, and checking that it will work."""
