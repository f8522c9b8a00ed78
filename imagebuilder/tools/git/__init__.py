"""git and Git LFS."""
