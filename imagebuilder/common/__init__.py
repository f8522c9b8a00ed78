"""Basics that know nothing of images: errors, files, digests, TOML and YAML, credentials."""
