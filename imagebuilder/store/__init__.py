"""The local store of bytes by hash, and the one that a team shares."""
