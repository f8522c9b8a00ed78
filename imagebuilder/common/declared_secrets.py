"""Hiding the values of the variables that a run passes on by name, however they are escaped.

Nothing about such a value says that it is secret, so whoever learns of one declares it, once for
the whole process.
"""

from __future__ import annotations

import base64
import functools
import os
import re
from collections.abc import Iterable

HIDDEN = "***"
SHORTEST = 4
"""A shorter value would be found in every other line."""
DISTINCT = 8
"""From this length on, a value is not mistaken for a word of our own, a number or a piece of a binary file."""
_SHORT_PASSWORD = re.compile(r"(?=.*[A-Za-z])(?=.*[^A-Za-z]).{6,}")
_OTHER_SPELLINGS = {
    " ": [r"\+"],
    "\n": [r"\\{1,8}n"],
    "\r": [r"\\{1,8}r"],
    "\t": [r"\\{1,8}t"],
    '"': ['""'],
    "'": [r"""'\\*"'\\*"'""", r"'\\+''"],
}

_declared: set[str] = set()


def declare(values: Iterable[str]) -> None:
    """Hide these values from now on.

    Logs are kept line by line, so each line of a value counts by itself too.
    """
    for value in values:
        parts = (value, *map(str.strip, value.splitlines()))
        _declared.update(part for part in parts if len(part) >= SHORTEST)


def declare_variables(names: Iterable[str]) -> None:
    """Declare the values that these variables have in our environment."""
    declare(os.environ.get(name, "") for name in names)


def is_distinct(value: str) -> bool:
    """Return whether a value can be looked for anywhere.

    It can if it is long, or if like `hunter2` it is neither a word nor a number.
    """
    return len(value) >= DISTINCT or _SHORT_PASSWORD.fullmatch(value) is not None


def declared(shortest: int = SHORTEST) -> frozenset[str]:
    """Return the declared values of at least that length, and all distinct ones."""
    return frozenset(value for value in _declared if len(value) >= shortest or is_distinct(value))


def hide(text: str, shortest: int = SHORTEST) -> str:
    """Return the text with `***` for each of `declared(shortest)`."""
    values = declared(shortest)
    if not values:
        return text
    return _in_text(values).sub(HIDDEN, text)


@functools.lru_cache(maxsize=8)
def _in_text(values: frozenset[str]) -> re.Pattern[str]:
    return re.compile(pattern_of(values))


def pattern_of(values: Iterable[str]) -> str:
    """Return a regular expression for the values: as they are, escaped, or in base 64."""
    longest_first = sorted(values, key=len, reverse=True)
    spelled = ["".join(map(_spellings, value)) for value in longest_first]
    encoded = [re.escape(text) for value in longest_first if is_distinct(value) for text in _in_base64(value)]
    return "|".join([*spelled, *encoded])


def _spellings(character: str) -> str:
    """Return a pattern for a character as JSON, Python, URLs, HTML, CSV and shells write it.

    One of these may also stand inside another.
    """
    if character.isascii() and character.isalnum():
        return character
    import html

    data = os.fsencode(character)
    units = character.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    backslashes = r"\\{1,8}"
    spellings = [
        "".join(f"%(?:25)?(?i:{byte:02x})" for byte in data),
        "".join(f"{backslashes}u(?i:{unit})" for unit in units),
        "".join(f"{backslashes}x(?i:{byte:02x})" for byte in data),
        f"&#0*{ord(character)};|&#(?i:x0*{ord(character):x});",
        *_OTHER_SPELLINGS.get(character, ()),
    ]
    if html.escape(character) != character:
        spellings.append(html.escape(character))
    if character == "\\":
        # A backslash that could also escape its neighbour would make a run of them slow to match.
        spellings.append(r"\\\\\\\\|\\\\|\\")
    else:
        spellings.append(rf"\\{{0,7}}{re.escape(character)}")
    return f"(?:{'|'.join(spellings)})"


def _in_base64(value: str) -> list[str]:
    """Return the parts of a base 64 text that depend on the value alone.

    They differ with the place at which the value starts, as in `user:VALUE`.
    """
    data = os.fsencode(value)
    whole_groups = (data[start : start + (len(data) - start) // 3 * 3] for start in range(3))
    return [base64.b64encode(part).decode() for part in (data, *whole_groups)]
