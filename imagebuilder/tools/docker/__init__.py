"""The Docker engine and buildx."""
