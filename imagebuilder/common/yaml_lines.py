"""Checks that need a YAML file's own lines: where text was folded, and what YAML misreads."""

from __future__ import annotations

import itertools
import re
from typing import Any

from imagebuilder.common.errors import BadInput

FOLD = "\ud800"
"""Stands for a line end that YAML made a space of. No file can hold this character."""

_SWITCHES = ("flags", "warmup")
_SECTIONS = ("router", "dynamo", "warmup")
_LISTS_OF_WORDS = ("command", "sbatch-options", "srun-options")
_COLON = re.compile(r"\s*:")
_SPLIT_AT_A_COMMA = re.compile(r"[^\s'\"],[^\s'\"-]")


class Lines:
    """The lines of one file. Its methods take the parser's events, which point into them."""

    def __init__(self, name: str, text: str) -> None:
        self._name = name
        self._lines = re.split("[\n\x85\u2028\u2029]", text)

    def unfolded(self, event: Any) -> str:
        """Return a scalar's text, with FOLD where YAML joined two of its lines."""
        text: str = event.value
        start, end = event.start_mark, event.end_mark
        if start.line == end.line or event.style in ("|", '"'):
            return text
        end_column = end.column
        if event.style == "'":
            end_column -= 1  # The closing quote is not part of the text.
        last = "".join(self._lines[end.line : end.line + 1])[:end_column]
        # Folding changes only the spaces, so words can be counted. From the end, as an anchor may stand in front.
        parts = re.split(r"(\s+)", text.rstrip())
        position = len(parts)
        for line in (last, *reversed(self._lines[start.line + 1 : end.line])):
            position -= 2 * len(line.split())
            if position > 0 and line.strip() and "\n" not in parts[position]:
                parts[position] = parts[position][:-1] + FOLD
        return "".join(parts) + text[len(text.rstrip()) :]

    def check_empty_value(self, key: Any, section: object) -> None:
        """Refuse a key with nothing after it, where null is not what that means.

        `section` is the key above it.
        """
        where = f"{self._name}:{key.end_mark.line + 1}"
        if not _COLON.match(self._lines[key.end_mark.line], key.end_mark.column):
            hint = "inside { }, a comma ends a value: put text with commas in 'quotes', and a space after each colon"
            raise BadInput(f"{where}: YAML reads {key.value!r} as a key with no value", hint=hint)
        if section in _SWITCHES:
            hint = "write true for a bare switch or null to leave it out, and put text that starts with # in quotes"
            raise BadInput(f"{where}: the flag {key.value!r} has no value", hint=hint)
        if key.value in _SECTIONS and section in ("vllm", "benchmark"):
            hint = f"write `{key.value}: {{}}` to have it, or `{key.value}: null` not to"
            raise BadInput(f"{where}: `{key.value}` has no value", hint=hint)

    def check_list(self, events: list[Any], key: object) -> None:
        """Refuse a list such as [x, --sizes, 1,2,4], whose last commas belong inside a word."""
        if key not in _LISTS_OF_WORDS:
            return
        tight = []  # Neighbours with only a comma between them.
        for before, after in itertools.pairwise(events):
            end, start = before.end_mark, after.start_mark
            if end.line == start.line and start.column == end.column + 1:
                tight.append((before, after))
        # A list with no space after any comma is only typed tersely.
        is_mixed = len(tight) < len(events) - 1
        for before, after in tight:
            line, column = before.end_mark.line, before.end_mark.column
            is_a_value = is_mixed or (before.value.startswith("--") and "=" in before.value)
            if is_a_value and _SPLIT_AT_A_COMMA.match(self._lines[line], column - 1):
                raise BadInput(
                    f"{self._name}:{line + 1}: the comma in {before.value},{after.value} starts another word",
                    hint="put one word in 'quotes', or a space after the comma between two",
                )
