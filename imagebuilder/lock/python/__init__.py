"""Pinning Python packages, for the image and for each build."""
