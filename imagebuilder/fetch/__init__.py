"""Downloading what a lock names into the store."""
