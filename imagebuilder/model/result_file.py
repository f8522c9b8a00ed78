"""Reads and writes a result.json. What is written never holds a credential."""

from __future__ import annotations

import functools
import json
import math
from pathlib import Path
from typing import Any

import msgspec

from imagebuilder.common.credentials import redact, redact_credentials
from imagebuilder.common.errors import BadInput
from imagebuilder.common.files import read_text, write_atomically
from imagebuilder.common.toml import convert
from imagebuilder.model.formats import require_format
from imagebuilder.model.result import FORMAT, Result
from imagebuilder.model.result_journal import journal_path, replay

RESULT_FILE = "result.json"
MAX_RESULT_BYTES = 256 * 2**20
# What a process printed or wrote, and what a shell may have put a secret into.
_FREE_TEXT = {
    "argv",
    "env",
    "files",
    "ready",
    "workdir",
    "mounts",
    "about",
    "labels",
    "point",
    "site",
    "description",
    "error",
    "raw",
    "tainted",
    "variables",
}


def read_result(path: str | Path) -> Result:
    """Read a result.json with its journal, and refuse one that is damaged or of another format."""
    path = Path(path)
    text = read_text(path, MAX_RESULT_BYTES)
    try:
        data = json.loads(text)
    except json.JSONDecodeError as error:
        raise BadInput(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from error
    except (RecursionError, ValueError) as error:
        raise BadInput(f"{path}: not valid JSON: {error}") from error
    require_format(path, data, FORMAT, kind="result", written_by="run")
    replay(journal_path(path, text), data, MAX_RESULT_BYTES)
    return convert(data, Result, lambda _keys: str(path))


def write_result(path: Path, result: Result) -> None:
    """Write a result.json, whole or not at all, and with no credential in it."""
    data = msgspec.to_builtins(result)
    data["tainted"] = result.tainted or any(cell.tainted for cell in result.cells)
    compact = msgspec.json.encode(recordable(data))
    write_atomically(path, msgspec.json.format(compact, indent=2) + b"\n")


def recordable(data: Any, is_free_text: bool = False) -> Any:
    """Return plain data with no credential, and nothing that JSON cannot hold.

    Declared secrets are looked for only in free text, not in the names that hold a result together.
    """

    @functools.cache  # A sweep repeats its texts. What is secret may change, so this lasts for one call.
    def of_text(text: str, is_free_text: bool) -> str:
        shown = redact(text) if is_free_text else redact_credentials(text)
        # A path or a log line can hold bytes that are not UTF-8.
        return shown.encode(errors="backslashreplace").decode()

    def of_value(value: Any, is_free_text: bool) -> Any:
        if isinstance(value, str):
            return of_text(value, is_free_text)
        if isinstance(value, dict):
            return {of_value(k, False): of_value(v, is_free_text or k in _FREE_TEXT) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return [of_value(item, is_free_text) for item in value]
        if isinstance(value, float) and not math.isfinite(value):
            return str(value)
        return value

    return of_value(data, is_free_text)
