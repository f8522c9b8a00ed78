"""Finds the files and folders that the image needs in order to start, and that not every user may open."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from typing import NamedTuple

from imagebuilder.image.index.entry import Entry, Kind
from imagebuilder.image.index.view import View
from imagebuilder.verify.analysis.native import Native
from imagebuilder.verify.analysis.owners import Owner
from imagebuilder.verify.analysis.programs import Programs
from imagebuilder.verify.content import compilers, start_up
from imagebuilder.verify.content.permissions import EXECUTE, READ, Barrier


class _Need(NamedTuple):
    """A path that must be open, the part that needs it, and the access that it takes."""

    part: str | None
    path: str
    access: int


def find_barriers(native: Native) -> list[Barrier]:
    """Return one barrier for each part, mode and owner.

    A wrong umask closes thousands of files in the same way, so the rest are only counted.
    """
    walker = _PathWalker(native.subject.view)
    found: dict[tuple[object, ...], Barrier] = {}
    for part, needed, access in _needs(native):
        for path, entry, lacking in walker.closed(needed, access):
            kind = (part, entry.mode, entry.uid, entry.gid, lacking)
            if kind in found:
                found[kind].alike += 1
            else:
                found[kind] = Barrier(path, needed, part, entry.mode, entry.uid, entry.gid, lacking)
    return list(found.values())


def _needs(native: Native) -> Iterator[_Need]:
    programs = Programs(native)
    yield from _needs_of_every_process(native, programs)
    for owner in _used_owners(native):
        yield from _python_files(owner)
        for path, on_path in start_up.commands_of(native, owner):
            if on_path and owner.role != "base":
                yield from _to_start(native, programs, owner.name, path)
    yield from _linked_libraries(native)
    for owner, tool in compilers.tools_in_use(native):
        if tool.endswith(".h"):
            yield _Need(owner.name, tool, READ)
        else:
            yield from _to_start(native, programs, owner.name, tool)


def _needs_of_every_process(native: Native, programs: Programs) -> Iterator[_Need]:
    yield from _to_start(native, programs, None, start_up.SHELL)
    if python := native.subject.python:
        yield from _to_start(native, programs, None, python.layout.executable)
        yield _Need(None, python.stdlib, READ | EXECUTE)
        yield _Need(None, f"{python.stdlib}/os.py", READ)
    for name in native.search.preloads:
        if library := native.find_preload(name):
            yield _Need(None, library.path, READ)


def _to_start(native: Native, programs: Programs, part: str | None, program: str) -> Iterator[_Need]:
    for path in programs.start(program).files:
        entry = native.subject.view.stat(path)
        if path != program:
            yield _Need(part, path, READ)
        elif entry is not None and entry.link.startswith("#!"):
            # A script's interpreter has to read it. A binary need only be executable.
            yield _Need(part, path, EXECUTE | READ)
        else:
            yield _Need(part, path, EXECUTE)


def _linked_libraries(native: Native) -> Iterator[_Need]:
    for attempt in native.attempts:
        if not attempt.root.required:
            continue
        libraries = attempt.load.libraries
        if attempt.root.kind == "program":
            libraries = libraries[1:]  # The first is the program itself.
        for library in libraries:
            yield _Need(attempt.root.owner.name, library.path, READ)


def _used_owners(native: Native) -> list[Owner]:
    """Return the locked parts, and the packages of the base that they require."""
    locked = [owner for owner in native.owners if owner.role != "base"]
    required = [other for owner in locked for other in native.required_by(owner)]
    return list(dict.fromkeys([*locked, *required]))


def _python_files(owner: Owner) -> Iterator[_Need]:
    """`import` lists a package's folder, and does without bytecode that it cannot read."""
    for path in owner.files:
        if path.endswith(".py"):
            yield _Need(owner.name, posixpath.dirname(path), READ | EXECUTE)
            yield _Need(owner.name, path, READ)
        elif path.endswith((".pyc", ".lock")) or "-info/" in path:
            continue
        elif owner.distribution and path.startswith(f"{owner.distribution.site}/"):
            yield _Need(owner.name, path, READ)


class _PathWalker:
    """Follows paths as the kernel does. Each closed file or folder is given only once."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._seen: set[tuple[str, int]] = set()

    def closed(self, path: str, access: int) -> Iterator[tuple[str, Entry, int]]:
        """Yield what is closed to other users on the way to a path, with the access that they lack."""
        ahead = [(path, access)]
        while ahead:
            step = ahead.pop()
            path, access = step
            if step in self._seen or not path.strip("/"):
                continue
            self._seen.add(step)
            real = self._view.resolve(path, follow_last=False)
            entry = self._view.get(real)
            if entry is None:
                continue
            ahead.append((posixpath.dirname(path), EXECUTE))
            if real != path:
                ahead.append((real, access))
            elif entry.kind is Kind.SYMLINK:
                ahead.append((posixpath.join(posixpath.dirname(real), entry.link), access))
            elif lacking := access & ~entry.mode:
                yield real, entry, lacking
