"""Where an image can be read from: the engine, a registry, a folder or an archive."""
