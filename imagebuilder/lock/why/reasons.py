"""Saying why an image, or one of its builds, has a package."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import msgspec

from imagebuilder.common.errors import Refused, suggest
from imagebuilder.common.text import canonical
from imagebuilder.fetch.upstream import UpstreamOrShared
from imagebuilder.image.base import LockedBase
from imagebuilder.image.index.published import borrow_base_index
from imagebuilder.image.places import Places
from imagebuilder.lock.moves import Moves
from imagebuilder.lock.python.published import stored_wheel
from imagebuilder.lock.python.source_facts import SourceFacts
from imagebuilder.lock.source_pins import SourcePinner
from imagebuilder.lock.why.graph import Ask, RequirementGraph, Requirer
from imagebuilder.model.freshness import usable_lock
from imagebuilder.model.interpreter import Interpreter
from imagebuilder.model.lock import BuildPin, Lock, PackagePin, ProjectFile
from imagebuilder.model.project import Project
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.parallel import each

_THE_BASE = "the base"


class Reason(msgspec.Struct, kw_only=True):
    """One place that has the package or is kept from having it, and those who ask for it there."""

    name: str
    version: str | None
    place: str
    asks: list[Ask] = []
    overruled: str | None = None
    """What the target puts in place of these requirements, with its reason."""


def why(workspace: Workspace, project: Project, name: str, package: str) -> list[Reason]:
    """Return the reasons for a component, a Python package or a system package. Refuse one that nothing asks for."""
    asker = _Asker(workspace, project, name)
    reasons = list(asker.reasons(package))
    if not reasons:
        raise Refused(f"nothing in {name} asks for {package!r}", hint=suggest(canonical(package), asker.names())[:400])
    return reasons


class _Asker:
    """Reads who requires what from the locked wheels, the sources and the base."""

    def __init__(self, workspace: Workspace, project: Project, name: str) -> None:
        self._target = project.target(name)
        self._lock = usable_lock(project, name, self._target)
        self._upstream = UpstreamOrShared(workspace, project.root, self._target)
        self._sources = SourcePinner(self._upstream, project, self._target, Moves())
        borrow_base_index(Places(workspace, project), self._lock, project.lock_path(name))
        self._base = LockedBase(workspace, self._lock.base, self._lock.platform)

    def names(self) -> set[str]:
        """Return the names that the image has."""
        return {*self._lock.components, *self._in_image, *(deb.name for deb in self._lock.debs)}

    def reasons(self, typed: str) -> Iterator[Reason]:
        """Yield the reasons in the image, then those in each build."""
        name = canonical(typed)
        component = self._lock.components.get(name)
        if component and (component.build_only or not component.distribution):
            yield self._as_component(name)
        if component and component.distribution:
            name = component.distribution
        if self._lock.base.python:
            yield from self._in_the_image(name)
        yield from _as_system_package(typed, self._lock, "a system package of the image", "apt")
        for built, pin in self._lock.components.items():
            if pin.build:
                yield from self._in_a_build(name, built, pin.build)
                key = f"components.{built}.build-apt"
                yield from _as_system_package(typed, pin.build, f"a system package of the build of {built}", key)

    def _as_component(self, name: str) -> Reason:
        asks = [Ask(name, (f"components.{name}",))]
        for other, component in self._target.components.items():
            if name in component.needs:
                asks.append(Ask(name, (f"components.{other}.needs",)))
        return Reason(name=name, version=self._lock.components[name].version, place="a component", asks=asks)

    def _in_the_image(self, name: str) -> Iterator[Reason]:
        graph = self._graph(self._in_image, self._image_roots())
        # What only the base holds comes second, so that a chain ends in the target wherever one can.
        graph.follow((kept, _THE_BASE) for kept in self._from_base)
        asks = graph.asks[name]
        if name in self._in_image:
            version, place = self._in_image[name].version, "in the image"
        elif asks or name in self._lock.remove:
            version, place = None, "not in the image"
        else:
            return
        yield Reason(name=name, version=version, place=place, asks=asks, overruled=self._overruled(name))

    def _image_roots(self) -> Iterator[tuple[str, str]]:
        for name, pin in self._lock.installed().items():
            component = self._target.components[name]
            if pin.distribution:
                yield component.wheel or component.sdist or pin.distribution, f"components.{name}"
        yield from ((line, "packages") for line in self._target.packages)

    def _overruled(self, name: str) -> str | None:
        if change := self._target.dependencies.get(name):
            if change.use is None:
                return f"dependencies.{name} omits it: {change.reason}"
            return f"dependencies.{name} uses {change.use}: {change.reason}"
        for other, component in self._target.components.items():
            if name in component.replaces:
                return f"components.{other} replaces it"
        if name in self._target.remove:
            return "`remove` takes it out of the base"
        return None

    def _in_a_build(self, name: str, built: str, build: BuildPin) -> Iterator[Reason]:
        if all(pin.name != name for pin in build.packages):
            return
        facts = self._facts(built)
        packages = self._wheels(build.packages)
        lines = [*facts.build_requires, *facts.likely_build_requires]
        asks = self._graph(packages, ((line, f"the source of {built}") for line in lines)).asks[name]
        # pip is always there, and so is a torch that the source needs only to run.
        asks = asks or [Ask(name, (f"the build of {built}",))]
        yield Reason(name=name, version=packages[name].version, place=f"in the build of {built}", asks=asks)

    def _graph(self, distributions: dict[str, Requirer], roots: Iterable[tuple[str, str]]) -> RequirementGraph:
        assert self._lock.base.python
        graph = RequirementGraph(Interpreter(self._lock.base.python, self._lock.platform), distributions)
        graph.follow(roots)
        return graph

    @cached_property
    def _from_base(self) -> dict[str, Requirer]:
        if self._base.python is None:
            return {}
        staying = (each for each in self._base.python.distributions.values() if each.name not in self._lock.remove)
        return {each.name: Requirer(each.version, each.metadata.requires) for each in staying}

    @cached_property
    def _in_image(self) -> dict[str, Requirer]:
        distributions = self._from_base | self._wheels(self._lock.packages)
        for name, pin in self._lock.installed().items():
            if pin.wheel:
                distributions[pin.wheel.name] = self._wheel(pin.wheel, pin.patches)
            elif pin.build and pin.distribution:
                distributions[pin.distribution] = Requirer(pin.version, self._facts(name).requires or [])
        return distributions

    def _wheels(self, pins: list[PackagePin]) -> dict[str, Requirer]:
        return dict(zip((pin.name for pin in pins), each(self._wheel, pins, workers=4), strict=True))

    def _wheel(self, pin: PackagePin, patches: Sequence[ProjectFile] = ()) -> Requirer:
        return Requirer(pin.version, stored_wheel(self._upstream, pin, patches).metadata().requires)

    def _facts(self, name: str) -> SourceFacts:
        if name not in self._sources.facts:
            locked = self._lock.components[name]
            self._sources.look_up(name, self._sources.initial_pin(name, locked), locked)
        return self._sources.facts[name]


def _as_system_package(name: str, owner: Lock | BuildPin, place: str, key: str) -> Iterator[Reason]:
    """Yield the reason for a .deb. The lock does not say which of the asked packages needs which other."""
    for deb in owner.debs:
        if deb.name != name.lower():
            continue
        asks = [Ask(line, (key,)) for line in owner.apt if line.partition("=")[0] == deb.name]
        asks = asks or [Ask(deb.name, (f"one of {', '.join(owner.apt)}", key))]
        yield Reason(name=deb.name, version=deb.version, place=place, asks=asks)
