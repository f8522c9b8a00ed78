from mori import libmori_pybinds  # noqa: F401
