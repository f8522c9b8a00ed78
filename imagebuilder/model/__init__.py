"""Typed data and its file formats."""
