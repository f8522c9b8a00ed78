"""Making artefacts with BuildKit."""
