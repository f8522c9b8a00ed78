"""The gate: the lock, versions.txt and the real files must agree."""
