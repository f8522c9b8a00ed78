"""Model folders: finding one in a hub cache, checking it against its lock, and mounting it."""
