"""From artefacts and wheels to an image's layers and config."""
