from rixl import _bindings  # noqa: F401
