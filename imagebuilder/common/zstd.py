"""The standard library's `zstd` module, which Pythons before 3.14 get from its backport."""

import sys

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

__all__ = ["zstd"]
