"""Text from images, logs and results may hold characters that steer whatever shows it."""

from __future__ import annotations

import re

# With the marks that reorder text, by which a name could disguise the status beside it.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


def escape_controls(text: str) -> str:
    """Each becomes its escape sequence. Tabs and line feeds stay."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)
