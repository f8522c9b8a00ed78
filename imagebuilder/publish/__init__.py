"""Sending verified images, and the store, to other places."""
