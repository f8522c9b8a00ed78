"""Refuses a stored file that is not of the format that this release reads."""

from __future__ import annotations

from pathlib import Path

from imagebuilder.common.errors import BadInput


def require_format(path: Path, data: object, expected: int, *, kind: str, written_by: str) -> None:
    """Refuse parsed data whose `format` is another. `written_by` is the command that writes this kind of file."""
    found = None
    if isinstance(data, dict):
        found = data.get("format")
    if found == expected:
        return
    hint = f"is this a {kind}? `imagebuilder {written_by}` writes one"
    if isinstance(found, int) and found > expected:
        hint = "upgrade imagebuilder"
    raise BadInput(f"{path}: expected {kind} format {expected}, found {found!r}", hint=hint)
