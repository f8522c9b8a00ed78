"""Patterns for the names that become file names, tags and keys, and making text safe to show."""

from __future__ import annotations

import functools
import re

NAME = re.compile(r"[a-z0-9]+([._-][a-z0-9]+)*")
VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
COMMIT = re.compile(r"[0-9a-f]{40}")
NOT_AN_ADDRESS = re.compile(r"^-|^[\w+.-]+::|[\x00-\x1f]")
"""git would read it as an option, or as the name of a program that fetches."""
FRONTEND_ARGUMENT = "BUILDKIT_SYNTAX"
"""BuildKit reads this build argument itself, and runs the image that it names."""


@functools.lru_cache(maxsize=8192)  # The audit asks about the same few names very often.
def canonical(distribution: str) -> str:
    """Return a Python distribution's name as indexes compare it (PEP 503)."""
    return re.sub(r"[-_.]+", "-", distribution).lower()


# With the marks that reorder text, by which a name could disguise the status beside it.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


def escape_controls(text: str) -> str:
    """Replace each control character but tab and line feed with its escape sequence.

    Text from images, logs and results could otherwise steer whatever shows it.
    """
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)
