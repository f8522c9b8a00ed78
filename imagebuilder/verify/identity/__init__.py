"""Checks that an image is the locked one. Nothing can waive their findings."""
