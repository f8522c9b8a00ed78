"""Weights, scripts and mounts: naming them by their contents, and noticing when they change."""
