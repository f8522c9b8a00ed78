"""Who asked for a package of a lock."""
