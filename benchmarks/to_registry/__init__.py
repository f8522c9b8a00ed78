"""A wheel's pin moves, and the new image goes to a registry: imagebuilder with no engine, beside buildx."""
