"""The proxy settings that a resolver in a container is given."""

from __future__ import annotations

import os


def proxy_variables() -> dict[str, str]:
    """Return our own proxy variables under their lower-case names, however they were spelled."""
    found = {}
    for name in ("http_proxy", "https_proxy", "no_proxy"):
        value = os.environ.get(name) or os.environ.get(name.upper())
        if value:
            found[name] = value
    return found
