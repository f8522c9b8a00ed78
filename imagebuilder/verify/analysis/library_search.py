"""Finds a library where glibc's loader would, in the order of ld.so(8)."""

from __future__ import annotations

import fnmatch
import posixpath
import re
import struct
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from imagebuilder.image.binary.facts import BinaryFacts
from imagebuilder.image.index.entry import Kind
from imagebuilder.image.index.view import View

_CACHE_MAGIC = b"glibc-ld.so.cache1.1"
_CACHE_HEADER_SIZE = 48
_CACHE_ENTRY = struct.Struct("<4xII12x")
"""The offsets of a library's name and of its path."""
_PRELOAD_FILE = "/etc/ld.so.preload"


@dataclass(eq=False)
class Library:
    """A file as the loader opened it."""

    path: str
    """With links resolved."""
    facts: BinaryFacts
    origin: str
    """The folder that it was found in, which is not that of `path` if it was found through a link."""
    loaded_by: Library | None = None


class LibrarySearch:
    """The loader's search for libraries, in one image."""

    def __init__(self, view: View, env: Mapping[str, str], machine: str, working_folder: str) -> None:
        self.view = view
        self.machine = machine
        self._env = env
        self._working_folder = working_folder
        self._files: dict[str, tuple[str, BinaryFacts] | None] = {}

    def open(self, path: str, loaded_by: Library | None = None) -> Library | None:
        """Return the file that a path leads to, even if it is no ELF file."""
        if path not in self._files:
            self._files[path] = self._read(path)
        found = self._files[path]
        if found is None:
            return None
        real, facts = found
        return Library(real, facts, posixpath.dirname(path), loaded_by)

    def _read(self, path: str) -> tuple[str, BinaryFacts] | None:
        real = self.view.resolve(path)
        entry = self.view.get(real)
        if entry is None or entry.kind is not Kind.FILE:
            return None
        return real, self.view.binary(real) or BinaryFacts(unreadable="it is not an ELF file")

    def first(self, paths: Iterable[str], loaded_by: Library | None) -> Library | None:
        """Return the first of these files that the loader would take.

        It passes over files for another processor, but stops at any other file of the right name.
        """
        for path in paths:
            found = self.open(path, loaded_by)
            if found and found.facts.machine in ("", self.machine):
                return found
        return None

    def find(self, name: str, needer: Library) -> Library | None:
        """Return the library that the loader finds when `needer` asks for this name."""
        return self.first(self._candidates(name, needer), needer)

    def find_after_ldconfig(self, name: str, needer: Library) -> Library | None:
        """Return the library that would be found in the folders of ld.so.conf.

        The loader never reads that file, only the cache that ldconfig makes of it.
        """
        return self.first((f"{folder}/{name}" for folder in self.configured_folders), needer)

    @cached_property
    def preloads(self) -> dict[str, str]:
        """What every process loads first, each with the variable or file that names it."""
        lists = {name: self._env.get(name, "") for name in ("LD_PRELOAD", "LD_AUDIT")}
        lists[_PRELOAD_FILE] = re.sub("#.*", "", self.view.read_text(_PRELOAD_FILE) or "")
        return {name: source for source, names in lists.items() for name in re.findall(r"[^\s:]+", names)}

    def _candidates(self, name: str, needer: Library) -> Iterator[str]:
        if "/" in name:
            yield self._expand(name, needer)
            return
        chain = _load_chain(needer)
        # An RPATH is inherited from whatever loaded a file, but a RUNPATH turns it off.
        if needer.facts.runpath is None:
            for ancestor in chain:
                if ancestor.facts.runpath is None:
                    yield from self._in_list(ancestor.facts.rpath, name, ancestor)
        library_path = self._env.get("LD_LIBRARY_PATH", "").replace(";", ":")
        yield from self._in_list(library_path, name, chain[-1])
        yield from self._in_list(needer.facts.runpath, name, needer)
        cached = self._cache.get(name, ())
        if needer.facts.no_default_folders:
            defaults = tuple(f"{folder}/" for folder in self._default_folders)
            yield from (path for path in cached if not path.startswith(defaults))
        else:
            yield from cached
            yield from (f"{folder}/{name}" for folder in self._default_folders)

    def _in_list(self, folders: str | None, name: str, library: Library) -> Iterator[str]:
        if not folders:
            return
        for folder in folders.split(":"):
            yield posixpath.join(self._expand(folder, library), name)

    def _expand(self, path: str, library: Library) -> str:
        """Replace the loader's tokens, such as $ORIGIN, and make the path absolute."""
        if "$" in path:
            values = {"ORIGIN": library.origin, "LIB": self._default_folders[0][1:], "PLATFORM": self.machine}
            path = re.sub(r"\$\{?(ORIGIN|LIB|PLATFORM)\b\}?", lambda token: values[token[1]], path)
        return posixpath.join(self._working_folder, path)

    @cached_property
    def _default_folders(self) -> list[str]:
        if self.view.stat(f"/lib/ld-musl-{self.machine}.so.1") and not self.view.stat("/etc/ld.so.cache"):
            return ["/lib", "/usr/local/lib", "/usr/lib"]
        multiarch = f"lib/{self.machine}-linux-gnu"
        if self.view.stat(f"/usr/{multiarch}") or self.view.stat(f"/{multiarch}"):
            return [f"/{multiarch}", f"/usr/{multiarch}", "/lib", "/usr/lib"]
        return ["/lib64", "/usr/lib64", "/lib", "/usr/lib"]

    @cached_property
    def _cache(self) -> dict[str, list[str]]:
        return parse_cache(self.view.read("/etc/ld.so.cache") or b"")

    @cached_property
    def configured_folders(self) -> list[str]:
        """The folders of ld.so.conf, in ldconfig's order.

        An included file is read in the place of its line.
        """
        folders = []
        read: set[str] = set()
        lines = ["include /etc/ld.so.conf"]
        while lines:
            line = lines.pop().strip()
            if line.startswith("/"):
                folders.append(line.rstrip("/"))
            elif include := re.match(r"include\s+(\S+)", line):
                folder, pattern = posixpath.split(posixpath.join("/etc", include[1]))
                files = {f"{folder}/{name}" for name in fnmatch.filter(self.view.listdir(folder), pattern)} - read
                read |= files
                text = "\n".join(self.view.read_text(file) or "" for file in sorted(files))
                lines += reversed(re.sub("#.*", "", text).splitlines())
        return folders


def _load_chain(library: Library) -> list[Library]:
    """Return a library, what loaded it, and so on up to the program."""
    chain = [library]
    while library.loaded_by:
        library = library.loaded_by
        chain.append(library)
    return chain


def parse_cache(data: bytes) -> dict[str, list[str]]:
    """Return the paths that ld.so.cache gives for each name.

    Like the loader, this takes a damaged cache for an empty one.
    """
    start = data.find(_CACHE_MAGIC)
    if start < 0:
        return {}
    data = data[start:]
    count = int.from_bytes(data[20:24], "little")
    end = _CACHE_HEADER_SIZE + _CACHE_ENTRY.size * count
    if len(data) < end:
        return {}
    paths: dict[str, list[str]] = {}
    for name_offset, path_offset in _CACHE_ENTRY.iter_unpack(data[_CACHE_HEADER_SIZE:end]):
        path = _string_at(data, path_offset)
        if path.startswith("/"):
            paths.setdefault(_string_at(data, name_offset), []).append(path)
    return paths


def _string_at(data: bytes, offset: int) -> str:
    return data[offset : offset + 1024].partition(b"\0")[0].decode(errors="replace")
