"""Where glibc's loader looks for a library, in its order (ld.so(8))."""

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
    def __init__(self, view: View, env: Mapping[str, str], machine: str, working_folder: str) -> None:
        self.view, self.machine = view, machine
        self._env, self._working_folder = env, working_folder
        self._files: dict[str, tuple[str, BinaryFacts] | None] = {}

    def open(self, path: str, loaded_by: Library | None = None) -> Library | None:
        if path not in self._files:
            real = self.view.resolve(path)
            entry = self.view.get(real)
            facts = self.view.binary(real) or BinaryFacts(unreadable="it is not an ELF file")
            self._files[path] = (real, facts) if entry and entry.kind is Kind.FILE else None
        found = self._files[path]
        return Library(*found, posixpath.dirname(path), loaded_by) if found else None

    def first(self, paths: Iterable[str], loaded_by: Library | None) -> Library | None:
        """The loader passes over files for another processor, but stops at any other file of the right name."""
        opened = (self.open(path, loaded_by) for path in paths)
        return next((found for found in opened if found and found.facts.machine in ("", self.machine)), None)

    def find(self, name: str, needer: Library) -> Library | None:
        return self.first(self._candidates(name, needer), needer)

    def find_after_ldconfig(self, name: str, needer: Library) -> Library | None:
        """The loader never reads ld.so.conf, only the cache that ldconfig makes of it."""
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
        ancestor = needer if needer.facts.runpath is None else None
        while ancestor:
            if ancestor.facts.runpath is None:
                yield from self._in_list(ancestor.facts.rpath, name, ancestor)
            ancestor = ancestor.loaded_by
        program = needer
        while program.loaded_by:
            program = program.loaded_by
        yield from self._in_list(self._env.get("LD_LIBRARY_PATH", "").replace(";", ":"), name, program)
        yield from self._in_list(needer.facts.runpath, name, needer)
        if needer.facts.no_default_folders:
            defaults = tuple(f"{folder}/" for folder in self._default_folders)
            yield from (path for path in self._cache.get(name, ()) if not path.startswith(defaults))
        else:
            yield from self._cache.get(name, ())
            yield from (f"{folder}/{name}" for folder in self._default_folders)

    def _in_list(self, folders: str | None, name: str, library: Library) -> Iterator[str]:
        return (
            (posixpath.join(self._expand(folder, library), name) for folder in folders.split(":"))
            if folders
            else iter(())
        )

    def _expand(self, path: str, library: Library) -> str:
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
        """Those of ld.so.conf, in ldconfig's order: an included file is read in the place of its line."""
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


def parse_cache(data: bytes) -> dict[str, list[str]]:
    """The paths that ld.so.cache gives for each name. Like the loader, this takes a damaged cache for an empty one."""
    data = data[data.find(_CACHE_MAGIC) :] if _CACHE_MAGIC in data else b""
    count = int.from_bytes(data[20:24], "little")
    paths: dict[str, list[str]] = {}
    if len(data) >= 48 + 24 * count:
        for offsets in struct.iter_unpack("<4xII12x", data[48 : 48 + 24 * count]):
            name, path = (data[at : at + 1024].partition(b"\0")[0].decode(errors="replace") for at in offsets)
            if path.startswith("/"):
                paths.setdefault(name, []).append(path)
    return paths
