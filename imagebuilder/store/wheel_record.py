"""The hashes that a wheel states for its own files."""

from __future__ import annotations

import base64
import re

_LINE = re.compile(r"^(.+),sha256=([\w-]{43}),\d*\r?$", re.MULTILINE | re.ASCII)


def stated_hashes(record: str) -> dict[str, str]:
    """Return the sha256 that a RECORD gives each member. Nothing vouches for them, and odd lines are left out."""
    return {name: base64.urlsafe_b64decode(f"{encoded}=").hex() for name, encoded in _LINE.findall(record)}
