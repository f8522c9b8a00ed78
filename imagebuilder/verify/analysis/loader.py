"""Loading a file as the dynamic loader would: its libraries, then their symbol versions, then their symbols."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from imagebuilder.image.binary.facts import symbol_key
from imagebuilder.verify.analysis.drivers import driver_defines
from imagebuilder.verify.analysis.library_search import Library, LibrarySearch

Fallback = Callable[[str, Library], "Library | None"]


class LoadProblem(NamedTuple):
    kind: Literal["unreadable", "library", "stub", "version", "symbol"]
    path: str
    """The file that has the need."""
    names: tuple[str, ...]
    provider: str = ""
    """For a version, the library that lacks it."""


class Import(NamedTuple):
    key: int
    name: str
    version: str
    lazy: bool


@dataclass
class LoadedProcess:
    """What is loaded before the file in question."""

    program: Library | None = None
    by_name: dict[str, Library] = field(default_factory=dict)
    global_scope: list[Library] = field(default_factory=list)
    drivers: set[str] = field(default_factory=set)

    def after(self, load: Load, *, globally: bool) -> LoadedProcess:
        scope = [*self.global_scope, *(load.libraries if globally else ())]
        return LoadedProcess(self.program, load.by_name, scope, self.drivers | (load.drivers if globally else set()))


@dataclass
class Load:
    libraries: list[Library]
    """The file, then all that it links, breadth first."""
    by_name: dict[str, Library]
    drivers: set[str] = field(default_factory=set)
    problems: list[LoadProblem] = field(default_factory=list)


class Loader:
    def __init__(self, search: LibrarySearch, is_driver: Callable[[str], bool]) -> None:
        self.search = search
        self._is_driver = is_driver
        self._bindings: dict[str, tuple[set[str], list[Import]]] = {}

    def link(self, root: Library, process: LoadedProcess, fallback: Fallback, also: Iterable[str] = ()) -> Load:
        """Finds the libraries and checks their versions. `fallback` is asked for what the search does not find."""
        load = Load([root], dict(process.by_name))
        load.by_name.setdefault(root.facts.soname, root)
        seen = {root.path}
        for library in load.libraries:
            if library.facts.unreadable:
                load.problems.append(LoadProblem("unreadable", library.path, (library.facts.unreadable,)))
                continue
            missing = []
            for name in (*(also if library is root else ()), *library.facts.needed):
                if self._is_driver(name):
                    self._add_driver(load, name, library)
                elif found := load.by_name.get(name) or self.search.find(name, library) or fallback(name, library):
                    load.by_name[name] = found
                    load.by_name.setdefault(found.facts.soname, found)
                    load.problems += _missing_versions(library, name, found)
                    if found.path not in seen:
                        seen.add(found.path)
                        load.libraries.append(found)
                else:
                    missing.append(name)
            if missing:
                load.problems.append(LoadProblem("library", library.path, tuple(sorted(missing))))
        return load

    def _add_driver(self, load: Load, name: str, needer: Library) -> None:
        load.drivers.add(name)
        found = self.search.find(name, needer)
        if found and posixpath.basename(posixpath.dirname(found.path)) == "stubs":
            load.problems.append(LoadProblem("stub", needer.path, (name,), found.path))

    def undefined(self, load: Load, process: LoadedProcess) -> Iterator[tuple[Library, list[Import]]]:
        """Each library's symbols that nothing in its scope defines."""
        scope = {library.path: library for library in (*load.libraries, *process.global_scope)}
        drivers = load.drivers | process.drivers
        for library in load.libraries:
            rest = self._bind(library, scope, load.by_name)
            if rest := [item for item in rest if not any(driver_defines(name, item.name) for name in drivers)]:
                yield library, rest

    def _bind(self, library: Library, scope: dict[str, Library], by_name: dict[str, Library]) -> list[Import]:
        # Hundreds of modules link the same large libraries, whose bindings hold wherever their providers are present.
        if (known := self._bindings.get(library.path)) and known[0] <= scope.keys():
            return unbound(known[1], scope.values())
        pending = [Import(symbol_key(item[0].encode("latin-1")), *item) for item in library.facts.imports()]
        linked = (by_name[name] for name in library.facts.needed if name in by_name)
        providers = set()
        for provider in {found.path: found for found in (*linked, *scope.values())}.values():
            if len(rest := unbound(pending, [provider])) < len(pending):
                providers.add(provider.path)
            if not (pending := rest):
                break
        self._bindings[library.path] = providers, pending
        return pending


def unbound(imports: list[Import], libraries: Iterable[Library]) -> list[Import]:
    for library in libraries:
        if not imports:
            break
        exports = library.facts.exports_key
        imports = [item for item in imports if not exports(item.key, item.version)]
    return imports


def _missing_versions(library: Library, name: str, provider: Library) -> list[LoadProblem]:
    # The loader accepts a library that has no versions at all.
    offered = provider.facts.defined_versions
    missing = tuple(v for v in library.facts.needed_versions.get(name, ()) if offered and v not in offered)
    return [LoadProblem("version", library.path, missing, provider.path)] if missing else []
