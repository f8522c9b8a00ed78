"""Loads a file as the dynamic loader would: its libraries, their symbol versions, then their symbols."""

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
    """One reason why a file will not load."""

    kind: Literal["unreadable", "library", "stub", "version", "symbol"]
    path: str
    """The file that has the need."""
    names: tuple[str, ...]
    provider: str = ""
    """For a version, the library that lacks it."""


class Import(NamedTuple):
    """A symbol that a file needs from another."""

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
        """Return the process once `load` is in it. `globally` stands for RTLD_GLOBAL."""
        scope = list(self.global_scope)
        drivers = set(self.drivers)
        if globally:
            scope += load.libraries
            drivers |= load.drivers
        return LoadedProcess(self.program, load.by_name, scope, drivers)


@dataclass
class Load:
    """What loading one file brought in, and what went wrong."""

    libraries: list[Library]
    """The file, then all that it links, breadth first."""
    by_name: dict[str, Library]
    drivers: set[str] = field(default_factory=set)
    problems: list[LoadProblem] = field(default_factory=list)


class Loader:
    """A model of the dynamic loader, for one image."""

    def __init__(self, search: LibrarySearch, is_driver: Callable[[str], bool]) -> None:
        self.search = search
        self._is_driver = is_driver
        self._bindings: dict[str, tuple[set[str], list[Import]]] = {}
        self._definers: dict[tuple[str, str], str] = {}
        """By a symbol's name and version: the path of a library that was seen to define it."""

    def link(self, root: Library, process: LoadedProcess, fallback: Fallback, also: Iterable[str] = ()) -> Load:
        """Find the libraries of `root`, and check their symbol versions.

        `fallback` is asked for what the search does not find. The libraries in `also` are loaded first.
        """
        load = Load([root], dict(process.by_name))
        load.by_name.setdefault(root.facts.soname, root)
        seen = {root.path}
        for library in load.libraries:  # The list grows as libraries are found.
            if library.facts.unreadable:
                load.problems.append(LoadProblem("unreadable", library.path, (library.facts.unreadable,)))
                continue
            names = list(library.facts.needed)
            if library is root:
                names = [*also, *names]
            for found in self._find_needed(load, library, names, fallback):
                if found.path not in seen:
                    seen.add(found.path)
                    load.libraries.append(found)
        return load

    def _find_needed(self, load: Load, needer: Library, names: list[str], fallback: Fallback) -> list[Library]:
        """Return the libraries of these names, and note in `load` what is wrong."""
        libraries = []
        missing = []
        for name in names:
            if self._is_driver(name):
                self._add_driver(load, name, needer)
                continue
            found = load.by_name.get(name) or self.search.find(name, needer) or fallback(name, needer)
            if found is None:
                missing.append(name)
                continue
            load.by_name[name] = found
            load.by_name.setdefault(found.facts.soname, found)
            load.problems += _missing_versions(needer, name, found)
            libraries.append(found)
        if missing:
            load.problems.append(LoadProblem("library", needer.path, tuple(sorted(missing))))
        return libraries

    def _add_driver(self, load: Load, name: str, needer: Library) -> None:
        load.drivers.add(name)
        found = self.search.find(name, needer)
        if found and posixpath.basename(posixpath.dirname(found.path)) == "stubs":
            load.problems.append(LoadProblem("stub", needer.path, (name,), found.path))

    def undefined(self, load: Load, process: LoadedProcess) -> Iterator[tuple[Library, list[Import]]]:
        """Yield each library that has symbols which nothing in its scope defines, with those symbols."""
        scope = {library.path: library for library in (*load.libraries, *process.global_scope)}
        drivers = load.drivers | process.drivers
        for library in load.libraries:
            rest = self._bind(library, scope, load.by_name)
            undefined = [symbol for symbol in rest if not _is_from_a_driver(symbol, drivers)]
            if undefined:
                yield library, undefined

    def _bind(self, library: Library, scope: dict[str, Library], by_name: dict[str, Library]) -> list[Import]:
        """Return the library's imports that nothing in the scope defines."""
        # Hundreds of modules link the same large libraries, whose bindings hold wherever
        # their providers are present.
        if library.path in self._bindings:
            providers, pending = self._bindings[library.path]
            if providers <= scope.keys():
                return unbound(pending, scope.values())
        linked = (by_name[name] for name in library.facts.needed if name in by_name)
        candidates = {found.path: found for found in (*linked, *scope.values())}
        providers = set()
        pending = []
        # Most modules import the same few hundred symbols, of Python and libc.
        for name, version, lazy in library.facts.imports():
            definer = self._definers.get((name, version), "")
            if definer in candidates:
                providers.add(definer)
            else:
                pending.append(Import(symbol_key(name.encode("latin-1")), name, version, lazy))
        for candidate in candidates.values():
            rest = unbound(pending, [candidate])
            for bound in set(pending).difference(rest):
                providers.add(candidate.path)
                self._definers[bound.name, bound.version] = candidate.path
            pending = rest
            if not pending:
                break
        self._bindings[library.path] = providers, pending
        return pending


def unbound(imports: list[Import], libraries: Iterable[Library]) -> list[Import]:
    """Return the imports that none of these libraries defines."""
    for library in libraries:
        if not imports:
            break
        exports = library.facts.exports_key
        imports = [item for item in imports if not exports(item.key, item.version)]
    return imports


def _is_from_a_driver(symbol: Import, drivers: set[str]) -> bool:
    return any(driver_defines(name, symbol.name) for name in drivers)


def _missing_versions(library: Library, name: str, provider: Library) -> list[LoadProblem]:
    offered = provider.facts.defined_versions
    if not offered:
        return []  # The loader accepts a library that has no versions at all.
    needed = library.facts.needed_versions.get(name, ())
    missing = tuple(version for version in needed if version not in offered)
    if not missing:
        return []
    return [LoadProblem("version", library.path, missing, provider.path)]
