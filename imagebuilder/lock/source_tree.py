"""Reading the files of an unpacked source."""

from __future__ import annotations

import ast
import warnings
from pathlib import Path
from typing import Any

from imagebuilder.common.errors import BadInput
from imagebuilder.common.files import decode, read_bytes
from imagebuilder.common.toml import TomlFile
from imagebuilder.store.archives import inside


class SourceTree:
    """An unpacked source, read so that no link in it leads to this machine's files.

    `folder` is the part that is built, and `what` names the source in messages.
    """

    def __init__(self, root: Path, subdir: str | None, what: str) -> None:
        self.root = root.resolve()
        self.what = what
        self.folder = inside(root, subdir, f"the subdir of {what}")
        if not self.folder.is_dir():
            raise BadInput(f"the source of {what} has no folder {subdir!r}")

    def inside(self, path: Path) -> Path:
        """Return the real path, and refuse one that is not part of the source."""
        return inside(self.root, str(path), f"a file of {self.what}")

    def text(self, path: Path, *, required: bool = False) -> str:
        """Return a file's text. A missing file is empty, unless it is `required`."""
        real = self.inside(path)
        if real.is_file():
            return decode(read_bytes(real), "replace")
        if required:
            raise BadInput(f"the source of {self.what} has no {real.relative_to(self.root)}")
        return ""

    def toml(self, path: Path, *, required: bool = False) -> dict[str, Any]:
        """Return a parsed TOML file. A missing file is empty, unless it is `required`."""
        return TomlFile(Path(self.what) / path.name, self.text(path, required=required)).data

    def python(self, path: Path) -> ast.Module:
        """Return a file's syntax tree, which is empty if this Python cannot read the file."""
        text = self.text(path)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # Its stray backslashes are no news to our user.
                return ast.parse(text)
        except (SyntaxError, ValueError, RecursionError):
            return ast.Module([], [])


def setting(table: Any, *keys: str) -> Any:
    """Return the value below these keys, or None, whatever shape the source gave its file."""
    for key in keys:
        if not isinstance(table, dict):
            return None
        table = table.get(key)
    return table


def table_at(table: Any, *keys: str) -> dict[str, Any]:
    """Return the table below these keys, or an empty one."""
    value = setting(table, *keys)
    if not isinstance(value, dict):
        return {}
    return value


def strings_at(table: Any, *keys: str) -> list[str]:
    """Return the strings of the list below these keys, if there is one."""
    value = setting(table, *keys)
    if not isinstance(value, list):
        return []
    return [item for item in value if isinstance(item, str)]


def strings_in(node: ast.AST) -> list[str]:
    """Return every string literal in a syntax tree."""
    constants = (item.value for item in ast.walk(node) if isinstance(item, ast.Constant))
    return [value for value in constants if isinstance(value, str)]
