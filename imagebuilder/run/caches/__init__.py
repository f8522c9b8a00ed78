"""JIT caches: what clean cells have compiled, the copies of it that containers get, and their record."""
