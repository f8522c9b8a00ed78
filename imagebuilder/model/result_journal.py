"""The steps of a long sweep that its result.json does not have yet, one a line.

Writing all of result.json at each step would make a cell cost more, the more cells there are.
A journal is named after the exact result.json that it continues, so a stale one is never applied.
"""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from imagebuilder.common.digests import digest_of, short
from imagebuilder.common.errors import BadInput
from imagebuilder.common.files import full_disk_named, read_text

PATTERN = "journal-*.jsonl"


def journal_path(result_file: Path, text: str) -> Path:
    """Return where the steps are that follow a result.json with this text."""
    return result_file.with_name(PATTERN.replace("*", short(digest_of(text.encode()))))


def append_step(journal: Path, step: dict[str, Any]) -> None:
    """Add a step, which has the `cell` that changed and any new `inputs`."""
    with full_disk_named(journal), journal.open("a") as file:
        file.write(json.dumps(step) + "\n")
        file.flush()
        os.fsync(file.fileno())


def replay(journal: Path, result: dict[str, Any], limit: int) -> None:
    """Apply a journal, if there is one, to the plain data of its result.json."""
    if not journal.is_file():
        return
    # What follows the last line break was cut short by a kill.
    *lines, _ = read_text(journal, limit).split("\n")
    try:
        cells = {cell["name"]: cell for cell in result["cells"]}
        for step in map(json.loads, lines):
            cells[step["cell"]["name"]] = step["cell"]
            result["inputs"] |= step["inputs"]
            result["tainted"] |= bool(step["cell"]["tainted"])
    except (KeyError, RecursionError, TypeError, ValueError) as error:
        raise BadInput(f"{journal} is damaged", hint="delete it to go by result.json alone") from error
    result["cells"] = list(cells.values())
