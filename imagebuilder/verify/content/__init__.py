"""Checks that an image will work, one a module. A target can waive their findings."""
