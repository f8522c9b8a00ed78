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
    """No link in it leads to this machine's files. `folder` is the part that is built."""

    def __init__(self, root: Path, subdir: str | None, what: str) -> None:
        self.root, self.what = root.resolve(), what
        self.folder = inside(root, subdir, f"the subdir of {what}")
        if not self.folder.is_dir():
            raise BadInput(f"the source of {what} has no folder {subdir!r}")

    def inside(self, path: Path) -> Path:
        """The real path, which must be part of the source."""
        return inside(self.root, str(path), f"a file of {self.what}")

    def text(self, path: Path, *, required: bool = False) -> str:
        real = self.inside(path)
        if real.is_file():
            return decode(read_bytes(real), "replace")
        if required:
            raise BadInput(f"the source of {self.what} has no {real.relative_to(self.root)}")
        return ""

    def toml(self, path: Path, *, required: bool = False) -> dict[str, Any]:
        return TomlFile(Path(self.what) / path.name, self.text(path, required=required)).data

    def python(self, path: Path) -> ast.Module:
        """A file's syntax tree, which is empty if this Python cannot read the file."""
        text = self.text(path)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # Its stray backslashes are no news to our user.
                return ast.parse(text)
        except (SyntaxError, ValueError, RecursionError):
            return ast.Module([], [])


def setting(table: Any, *keys: str) -> Any:
    """The value below these keys, or None, whatever shape the source gave its file."""
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table


def table_at(table: Any, *keys: str) -> dict[str, Any]:
    value = setting(table, *keys)
    return value if isinstance(value, dict) else {}


def strings_at(table: Any, *keys: str) -> list[str]:
    value = setting(table, *keys)
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []


def strings_in(node: ast.AST) -> list[str]:
    return [item.value for item in ast.walk(node) if isinstance(item, ast.Constant) and isinstance(item.value, str)]
