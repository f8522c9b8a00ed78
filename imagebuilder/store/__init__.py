"""Bytes by hash, and fetching them."""
