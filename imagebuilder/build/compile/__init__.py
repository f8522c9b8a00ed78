"""Makes artefacts with BuildKit."""
