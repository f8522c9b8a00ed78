"""Where an image can be sent: the engine, a registry or an archive."""
