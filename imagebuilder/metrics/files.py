"""Finding and parsing the JSON files in a benchmark's output folder.

A container wrote them, so nothing about them is assumed.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from imagebuilder.common.errors import BadInput
from imagebuilder.common.files import decode, read_bytes
from imagebuilder.metrics.reader import ClientOutput

MAX_FILE_BYTES = 2 * 2**30
MAX_FILES = 1000
_HIDDEN_OR_WARMUP = re.compile(r"(^|/)\.|^warmup/")
_SPACE = re.compile(r"\s*")


def read_outputs(folder: Path, include: Iterable[str], skip: str | None, problems: list[str]) -> Iterator[ClientOutput]:
    """Yield each JSON value of the chosen files. What cannot be read is added to `problems`."""
    names = _find_files(folder, include, skip)
    if len(names) > MAX_FILES:
        problems.append(f"the benchmark wrote {len(names)} JSON files, and at most {MAX_FILES} are read")
        return
    for name in names:
        try:
            values = _parse(decode(read_bytes(folder / name, MAX_FILE_BYTES)))
        except BadInput as error:
            problems.append(error.message)
            continue
        except (ValueError, RecursionError) as error:
            problems.append(f"{name} is not valid JSON: {error}")
            continue
        if len(values) == 1:
            yield ClientOutput(name, values[0], folder)
            continue
        for position, value in enumerate(values, 1):
            yield ClientOutput(f"{name}#{position}", value, folder)


def _find_files(folder: Path, include: Iterable[str], skip: str | None) -> list[str]:
    """Return the paths of the files to read, relative to the folder."""
    names = set()
    for pattern in include:
        for path in folder.rglob(pattern):
            name = path.relative_to(folder).as_posix()
            is_skipped = _HIDDEN_OR_WARMUP.search(name) or (skip and re.search(skip, name))
            # A link would be followed on the host, to a file that the benchmark never saw.
            if path.is_file() and not path.is_symlink() and not is_skipped:
                names.add(name)
    return sorted(names)


def _parse(content: str) -> list[Any]:
    """Return the JSON values that follow each other in a text. There must be at least one."""
    content = content.strip()
    decoder = json.JSONDecoder()
    values: list[Any] = []
    position = 0
    while position < len(content) or not values:
        value, position = decoder.raw_decode(content, position)
        values.append(value)
        if space := _SPACE.match(content, position):
            position = space.end()
    return values
