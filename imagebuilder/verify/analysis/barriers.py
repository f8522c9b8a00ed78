"""The files and folders that the image needs in order to start, and that not every user may open."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator

from imagebuilder.image.index.entry import Entry, Kind
from imagebuilder.image.index.view import View
from imagebuilder.verify.analysis.native import Native
from imagebuilder.verify.analysis.owners import Owner
from imagebuilder.verify.analysis.programs import Programs
from imagebuilder.verify.content import compilers, start_up
from imagebuilder.verify.content.permissions import EXECUTE, READ, Barrier


def find_barriers(native: Native) -> list[Barrier]:
    """One for each part, mode and owner: a wrong umask closes thousands of files in the same way."""
    ways = _Ways(native.subject.view)
    found: dict[tuple[object, ...], Barrier] = {}
    for part, needed, access in _needed(native):
        for path, entry, lacking in ways.closed(needed, access):
            barrier = Barrier(path, needed, part, entry.mode, entry.uid, entry.gid, lacking)
            first = found.setdefault((part, entry.mode, entry.uid, entry.gid, lacking), barrier)
            first.alike += first is not barrier
    return list(found.values())


def _needed(native: Native) -> Iterator[tuple[str | None, str, int]]:
    """Each path, between the part that needs it and the access that it takes."""
    python, programs = native.subject.python, Programs(native)

    def to_start(part: str | None, program: str) -> Iterator[tuple[str | None, str, int]]:
        for path in programs.start(program).files:
            entry = native.subject.view.stat(path)
            is_script = entry is not None and entry.link.startswith("#!")
            if path == program:
                yield part, path, EXECUTE | READ if is_script else EXECUTE
            else:
                yield part, path, READ

    yield from to_start(None, start_up.SHELL)
    if python:
        yield from to_start(None, python.layout.executable)
        yield None, python.stdlib, READ | EXECUTE
        yield None, f"{python.stdlib}/os.py", READ
    for name in native.search.preloads:
        if library := native.find_preload(name):
            yield None, library.path, READ
    for owner in _used_owners(native):
        yield from ((owner.name, path, access) for path, access in _python_files(owner))
        for path, on_path in start_up.commands_of(native, owner):
            if on_path and owner.role != "base":
                yield from to_start(owner.name, path)
    for attempt in native.attempts:
        if attempt.root.required:
            linked = attempt.load.libraries[1:] if attempt.root.kind == "program" else attempt.load.libraries
            yield from ((attempt.root.owner.name, library.path, READ) for library in linked)
    for owner, tool in compilers.tools_in_use(native):
        yield from [(owner.name, tool, READ)] if tool.endswith(".h") else to_start(owner.name, tool)


def _used_owners(native: Native) -> list[Owner]:
    """The locked parts, and the packages of the base that they require."""
    locked = [owner for owner in native.owners if owner.role != "base"]
    return list(dict.fromkeys([*locked, *(required for owner in locked for required in native.required_by(owner))]))


def _python_files(owner: Owner) -> Iterator[tuple[str, int]]:
    """`import` lists a package's folder, and does without bytecode that it cannot read."""
    site = f"{owner.distribution.site}/" if owner.distribution else None
    for path in owner.files:
        if path.endswith(".py"):
            yield posixpath.dirname(path), READ | EXECUTE
            yield path, READ
        elif site and path.startswith(site) and not path.endswith((".pyc", ".lock")) and "-info/" not in path:
            yield path, READ


class _Ways:
    """Follows paths as the kernel does. Each closed file or folder is given only once."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._seen: set[tuple[str, int]] = set()

    def closed(self, path: str, access: int) -> Iterator[tuple[str, Entry, int]]:
        """What other users than its owner cannot pass on the way to a path, with the access that they lack."""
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
