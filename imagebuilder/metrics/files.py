"""The JSON that a benchmark left in its output folder. A container wrote it, so nothing about it is assumed."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from imagebuilder.common.credentials import is_hidden
from imagebuilder.common.declared_secrets import DISTINCT, HIDDEN, declared, hide
from imagebuilder.common.errors import BadInput
from imagebuilder.common.files import decode, read_bytes

MAX_FILE_BYTES = 2 * 2**30
MAX_FILES = 1000
MAX_DEPTH = 16
MAX_LIST = 100
_SPACE = re.compile(r"\s*")


def documents(folder: Path, include: Iterable[str], skip: str, problems: list[str]) -> Iterator[tuple[str, Any]]:
    """Each JSON value with its file's name; `NAME#2` is the second of a file that was appended to."""
    found = {path.relative_to(folder).as_posix(): path for pattern in include for path in folder.rglob(pattern)}
    # A link would be followed on the host, to a file that the benchmark never saw.
    names = sorted(
        name
        for name, path in found.items()
        if path.is_file() and not path.is_symlink() and not re.search(rf"(^|/)\.|^warmup/|{skip or '$^'}", name)
    )
    if len(names) > MAX_FILES:
        problems.append(f"the benchmark wrote {len(names)} JSON files, and at most {MAX_FILES} are read")
        return
    for name in names:
        try:
            values = _parse(decode(read_bytes(found[name], MAX_FILE_BYTES)))
        except BadInput as error:
            problems.append(error.message)
        except (ValueError, RecursionError) as error:
            problems.append(f"{name} is not valid JSON: {error}")
        else:
            for index, value in enumerate(values, 1):
                yield name if len(values) == 1 else f"{name}#{index}", value


def _parse(content: str) -> list[Any]:
    values: list[Any] = []
    position, decoder = 0, json.JSONDecoder()
    content = content.strip()
    while position < len(content) or not values:
        value, position = decoder.raw_decode(content, position)
        values.append(value)
        if space := _SPACE.match(content, position):
            position = space.end()
    return values


def number(value: object) -> float | None:
    """A finite number, or None for anything else."""
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) <= sys.float_info.max:
        return None
    return float(value)


def count(value: object) -> int | None:
    found = number(value)
    return int(found) if found is not None and 0 <= found < 2**53 else None


def text(value: object) -> str | None:
    """Text with no declared secret in it, and so safe to cut, or None for anything else."""
    return hide(value) if isinstance(value, str) else None


def member(value: object, *keys: str | int) -> Any:
    """What lies at that path, or None."""
    for key in keys:
        try:
            value = value[key]  # type: ignore[index]
        except (LookupError, TypeError):
            return None
    return value


def abridged(value: Any, key: str = "", depth: int = 0) -> Any:
    """As result.json keeps it: of bounded shape, and with no credential."""
    if isinstance(value, str):
        return HIDDEN if is_hidden(key, value) or key.lower() == "authorization" else hide(value)
    if isinstance(value, int) and str(value) in declared(DISTINCT):
        return HIDDEN
    if isinstance(value, dict | list) and (depth >= MAX_DEPTH or (isinstance(value, list) and len(value) > MAX_LIST)):
        return f"({len(value)} items left out)"
    if isinstance(value, dict):
        return {hide(name): abridged(item, name, depth + 1) for name, item in value.items()}
    if isinstance(value, list):
        return [abridged(item, "", depth + 1) for item in value]
    return value
