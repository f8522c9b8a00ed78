"""What an expression can give, and how each kind of value is written as text, JSON or an option.

A `Placeholder` stands for what only the launch knows, such as an address or a port.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from imagebuilder.common.yaml import BOOLEANS
from imagebuilder.model.plan import Placeholder, Text

MAX_WORD = 2**17 - 1
"""Linux takes no longer argument or variable."""
_PLACEHOLDER_SIZE = 16  # What a placeholder counts for towards that limit.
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
    """Text with placeholders in it."""

    parts: list[str | Placeholder]


def join(*values: Any) -> str | Joined:
    """Write the values one after another as text. Lists and mappings become JSON."""
    parts: list[str | Placeholder] = []
    size = 0
    for value in values:
        for part in _parts(value):
            size += len(part) if isinstance(part, str) else _PLACEHOLDER_SIZE
            if size > MAX_WORD:
                limit = (MAX_WORD + 1) // 1024
                raise Invalid(
                    f"the text is longer than the limit of {limit} KiB",
                    "put it in a script",
                )
            if isinstance(part, str) and parts and isinstance(parts[-1], str):
                parts[-1] += part
            elif part != "":
                parts.append(part)
    if any(isinstance(part, Placeholder) for part in parts):
        return Joined(parts)
    return "".join(map(str, parts))


def separated(values: Iterable[Any], separator: str) -> str | Joined:
    """Join the values, with the separator between each two."""
    items = []
    for value in values:
        items += [separator, value]
    return join(*items[1:])


def as_text(*values: Any) -> Text:
    """Join the values into the form that a plan stores."""
    joined = join(*values)
    if isinstance(joined, Joined):
        return joined.parts
    return joined


def as_list(value: Any) -> list[Any]:
    """Return a list as it is, and any other value as a list of one."""
    if isinstance(value, list):
        return value
    return [value]


def _parts(value: Any) -> Iterator[str | Placeholder]:
    if isinstance(value, Joined):
        yield from value.parts
    elif isinstance(value, str):
        yield str(value)
    elif isinstance(value, Placeholder):
        yield value
    elif value is None:
        raise Invalid("expected text, and the value is null")
    else:
        yield from _json(value)


def _json(value: Any) -> Iterator[str | Placeholder]:
    """Yield the value as compact JSON. `json.dumps` alone would not keep placeholders apart."""
    if isinstance(value, dict):
        yield "{"
        for position, (key, item) in enumerate(value.items()):
            if position > 0:
                yield ","
            yield f"{json.dumps(key, ensure_ascii=False)}:"
            yield from _json(item)
        yield "}"
    elif isinstance(value, list):
        yield "["
        for position, item in enumerate(value):
            if position > 0:
                yield ","
            yield from _json(item)
        yield "]"
    elif isinstance(value, Placeholder) and value.kind == "port":
        yield value  # It will be a number, so it has no quotes.
    elif isinstance(value, Placeholder | Joined):
        yield '"'
        for part in _parts(value):
            if isinstance(part, str):
                yield json.dumps(part, ensure_ascii=False)[1:-1]
            else:
                yield part
        yield '"'
    else:
        yield _json_scalar(value)


def _json_scalar(value: Any) -> str:
    if isinstance(value, Bare) and NUMBER.fullmatch(value):
        return str(value)
    if isinstance(value, Bare) and _LOOSE_NUMBER.fullmatch(value):
        if "." in value:
            return json.dumps(float(value))
        return json.dumps(int(value))
    boolean = as_boolean(value)
    if boolean is not None:
        return json.dumps(boolean)
    if isinstance(value, float) and value.is_integer():
        return json.dumps(int(value))
    return json.dumps(value, ensure_ascii=False)


def as_boolean(value: Any) -> bool | None:
    """Return the boolean that a value is or reads as, or None."""
    if isinstance(value, Bare):
        return BOOLEANS.get(value.lower())
    if isinstance(value, bool):
        return value
    return None


def as_number(value: Any) -> int | float:
    """Return the number that a value is or reads as, and refuse any other."""
    if isinstance(value, str) and NUMBER.fullmatch(value.strip()):
        if value.strip().lstrip("-").isdigit():
            return int(value)
        return float(value)
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    raise Invalid(f"expected a number, found {described(value)}")


def as_whole(value: Any) -> int:
    """Return the whole number that a value is or reads as, and refuse any other."""
    number = as_number(value)
    if number != int(number):
        raise Invalid(f"expected a whole number, found {number}")
    return int(number)


def is_true(value: Any) -> bool:
    """Return whether a value counts as true in a condition. Unquoted `0`, `no` and `off` do not."""
    if isinstance(value, Bare) and NUMBER.fullmatch(value):
        return bool(as_number(value))
    if isinstance(value, Bare) and value.lower() in ("no", "off"):
        return False
    boolean = as_boolean(value)
    if boolean is not None:
        return boolean
    return bool(value)


def described(value: Any) -> str:
    """Return a short description of a value, for a message."""
    if isinstance(value, Placeholder | Joined):
        return "a value that is only known at launch"
    if isinstance(value, list):
        return "a list"
    if isinstance(value, dict):
        return "a mapping"
    if isinstance(value, str):
        return repr(str(value)[:80])
    return json.dumps(value)


def option_words(name: str, value: Any) -> list[Text]:
    """Return the words for one entry of `flags`.

    A name that starts with a dash is taken as it is.
    """
    if value is None or value == []:
        return []
    option = str(name)
    if not option.startswith("-"):
        option = f"--{option}"
    boolean = as_boolean(value)
    if boolean is None:
        return [option, *map(as_text, as_list(value))]
    if boolean:
        return [option]
    return [_negated(option)]


def _negated(option: str) -> str:
    name = option.lstrip("-")
    if name.startswith("no-"):
        return f"--{name.removeprefix('no-')}"
    return f"--no-{name}"
