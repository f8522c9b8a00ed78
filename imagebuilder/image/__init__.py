"""Reading any image as data, and sending one to an engine, a registry or an archive."""
