"""What an expression can give, and how each kind of value is written as text, as JSON and as an option."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from imagebuilder.common.yaml import BOOLEANS
from imagebuilder.model.plan import Slot, Text

MAX_WORD = 2**17 - 1
"""Linux takes no longer argument or variable."""
NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,30})(\.[0-9]+)?([eE][+-]?[0-9]{1,2})?")
# Numbers to Python and to YAML, which JSON spells otherwise.
_LOOSE_NUMBER = re.compile(r"-?(\.[0-9]{1,30}|[1-9][0-9]{0,2}(_[0-9]{3}){1,9})")


class Invalid(Exception):
    """A value that cannot be used. Whoever knows the line turns this into a refusal."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint


class Bare(str):
    """Text that was typed without quotes, and so is a number or a boolean wherever it reads as one."""


@dataclass
class Joined:
    """Text with slots in it."""

    pieces: list[str | Slot]


def join(*values: Any) -> str | Joined:
    pieces: list[str | Slot] = []
    size = 0
    for piece in (piece for value in values for piece in _pieces(value)):
        size += len(piece) if isinstance(piece, str) else 16
        if size > MAX_WORD:
            raise Invalid(f"the text is longer than the limit of {MAX_WORD + 1 >> 10} KiB", "put it in a script")
        if isinstance(piece, str) and pieces and isinstance(pieces[-1], str):
            pieces[-1] += piece
        elif piece != "":
            pieces.append(piece)
    if any(isinstance(piece, Slot) for piece in pieces):
        return Joined(pieces)
    return "".join(map(str, pieces))


def separated(values: Iterable[Any], separator: str) -> str | Joined:
    return join(*[part for value in values for part in (separator, value)][1:])


def as_text(*values: Any) -> Text:
    joined = join(*values)
    return joined.pieces if isinstance(joined, Joined) else joined


def _pieces(value: Any) -> Iterator[str | Slot]:
    if isinstance(value, Joined):
        yield from value.pieces
    elif isinstance(value, str):
        yield str(value)
    elif isinstance(value, Slot):
        yield value
    elif value is None:
        raise Invalid("expected text, and the value is null")
    else:
        yield from _json(value)


def _json(value: Any) -> Iterator[str | Slot]:
    if isinstance(value, dict):
        yield "{"
        for position, (key, item) in enumerate(value.items()):
            yield f"{',' if position else ''}{json.dumps(key, ensure_ascii=False)}:"
            yield from _json(item)
        yield "}"
    elif isinstance(value, list):
        yield "["
        for position, item in enumerate(value):
            yield "," if position else ""
            yield from _json(item)
        yield "]"
    elif isinstance(value, Slot) and value.kind == "port":
        yield value
    elif isinstance(value, Slot | Joined):
        yield '"'
        for piece in _pieces(value):
            yield json.dumps(piece, ensure_ascii=False)[1:-1] if isinstance(piece, str) else piece
        yield '"'
    elif isinstance(value, Bare) and NUMBER.fullmatch(value):
        yield str(value)
    elif isinstance(value, Bare) and _LOOSE_NUMBER.fullmatch(value):
        yield json.dumps(float(value) if "." in value else int(value))
    elif (boolean := as_boolean(value)) is not None:
        yield json.dumps(boolean)
    else:
        yield json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value, ensure_ascii=False)


def as_boolean(value: Any) -> bool | None:
    if isinstance(value, Bare):
        return BOOLEANS.get(value.lower())
    return value if isinstance(value, bool) else None


def as_number(value: Any) -> int | float:
    if isinstance(value, str) and NUMBER.fullmatch(value.strip()):
        return int(value) if value.strip().lstrip("-").isdigit() else float(value)
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    raise Invalid(f"expected a number, found {described(value)}")


def as_whole(value: Any) -> int:
    number = as_number(value)
    if number != int(number):
        raise Invalid(f"expected a whole number, found {number}")
    return int(number)


def is_true(value: Any) -> bool:
    if isinstance(value, Bare) and NUMBER.fullmatch(value):
        return bool(as_number(value))
    if isinstance(value, Bare) and value.lower() in ("no", "off"):
        return False
    boolean = as_boolean(value)
    return bool(value) if boolean is None else boolean


def described(value: Any) -> str:
    if isinstance(value, Slot | Joined):
        return "a value that is only known at launch"
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "a mapping"
    return repr(str(value)[:80]) if isinstance(value, str) else json.dumps(value)


def option_words(name: str, value: Any) -> list[Text]:
    """A name that starts with a dash is taken as it is."""
    option = str(name) if name.startswith("-") else f"--{name}"
    boolean = as_boolean(value)
    if value is None or value == []:
        return []
    if boolean is not None:
        bare = option.lstrip("-")
        opposite = f"--{bare.removeprefix('no-')}" if bare.startswith("no-") else f"--no-{bare}"
        return [option if boolean else opposite]
    return [option, *map(as_text, value if isinstance(value, list) else [value])]
