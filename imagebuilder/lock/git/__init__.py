"""Pinning git sources."""
