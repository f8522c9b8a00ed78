"""Writes a pack of bytecode, and makes a Python load from such packs.

A pack is the length of its index, the index, and the code of each module. The index has the hash
of each source, so a module that is no longer the image's is compiled as if there were no pack.

This file runs alone, on the image's Python (3.8 or newer), and may import only what is built in.
"""

from __future__ import annotations

import _imp
import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Index = dict[str, tuple[bytes, int, int]]
    """By a module's path: the hash of its source, and the start and size of its code."""

PACKS_FOLDER = "/.imagebuilder-bytecode"

_LENGTH_BYTES = 8
# Every Python of an image can read an index in this version of the format.
_INDEX_VERSION = 4
_loaders: Any = sys.modules["_frozen_importlib_external"]


def _hash_of(source: bytes) -> bytes:
    """Return the hash that a checked .pyc file has (PEP 552). It differs for each version of Python."""
    return _imp.source_hash(int.from_bytes(_loaders.MAGIC_NUMBER, "little"), source)


def write_pack(paths: list[str], pack: str) -> None:
    """Compile these modules. One that cannot be compiled is listed too, so that nobody asks again."""
    index: Index = {}
    codes = bytearray()
    for path in paths:
        try:
            with open(path, "rb") as file:
                source = file.read()
            code = marshal.dumps(compile(source, path, "exec", dont_inherit=True, optimize=0))
        except (OSError, SyntaxError, ValueError, RecursionError):
            index[path] = (b"", 0, 0)
            continue
        index[path] = (_hash_of(source), len(codes), len(code))
        codes += code
    written = marshal.dumps(index, _INDEX_VERSION)
    with open(pack, "wb") as output:
        output.writelines([len(written).to_bytes(_LENGTH_BYTES, "little"), written, codes])


class _Pack:
    """The index of one pack. Its file is not kept open, as a program may close what it did not open."""

    def __init__(self, path: str) -> None:
        self._path = path
        with open(path, "rb") as file:
            self.index: Index = marshal.loads(file.read(int.from_bytes(file.read(_LENGTH_BYTES), "little")))
            self._codes_start = file.tell()

    def code_of(self, module: str, source: bytes) -> Any:
        """Return a listed module's code, or None if it was made from another source."""
        source_hash, start, size = self.index[module]
        if source_hash != _hash_of(source):
            return None
        with open(self._path, "rb", buffering=0) as file:
            return marshal.loads(os.pread(file.fileno(), size, self._codes_start + start))


def _mounted_packs() -> list[_Pack]:
    """Return those that can be opened. `prune` may remove any of them at any time, also from another node."""
    try:
        names = [name for name in os.listdir(PACKS_FOLDER) if not name.startswith(".")]
    except OSError:
        return []
    packs = []
    for name in names:
        try:
            packs.append(_Pack(f"{PACKS_FOLDER}/{name}"))
        except OSError:
            continue
    return packs


def install(report: Callable[[str, int], None]) -> None:
    """Load from the mounted packs. `report` gets the path and size of each module that they lack, and is compiled."""
    if sys.flags.optimize or sys.pycache_prefix:
        return  # It wants other bytecode, or has a place of its own for it.
    packs = _mounted_packs()
    get_code = _loaders.SourceLoader.get_code
    source_to_code = _loaders.SourceLoader.source_to_code

    def pack_with(path: str) -> _Pack | None:
        for pack in packs:
            if path in pack.index:
                return pack
        return None

    def get_kept_code(loader: Any, fullname: str) -> Any:
        # A subclass may compile in its own way, as those of pytest and typeguard do.
        if type(loader) is _loaders.SourceFileLoader and (pack := pack_with(loader.path)):
            try:
                return pack.code_of(loader.path, loader.get_data(loader.path)) or get_code(loader, fullname)
            except OSError:
                pass  # `prune` has removed the pack.
        return get_code(loader, fullname)

    def compile_and_report(loader: Any, data: Any, path: Any, *arguments: Any, **keywords: Any) -> Any:
        if type(loader) is _loaders.SourceFileLoader and path == loader.path and not pack_with(path):
            report(path, len(data))
        return source_to_code(loader, data, path, *arguments, **keywords)

    _loaders.SourceLoader.get_code = get_kept_code
    _loaders.SourceLoader.source_to_code = compile_and_report


if __name__ == "__main__":
    with open(sys.argv[1], "rb") as _listing:
        write_pack(os.fsdecode(_listing.read()).split("\0"), sys.argv[2])
