"""How often `compare` and `bisect` are right, by seeded simulation through their own decision code."""
