"""Asking upstream about each pin of a lock."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import msgspec
from packaging.requirements import Requirement
from packaging.version import Version

from imagebuilder.common.digests import short
from imagebuilder.common.errors import ImagebuilderError, NotFound
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.lock.base_pin import find_base
from imagebuilder.lock.moves import BASE
from imagebuilder.lock.outdated.commits import newer_commit
from imagebuilder.lock.outdated.newer import Newer
from imagebuilder.lock.python import published
from imagebuilder.model.freshness import usable_lock
from imagebuilder.model.image_ref import ImageRef
from imagebuilder.model.interpreter import Interpreter, requirements, satisfies
from imagebuilder.model.lock import PackagePin, SourcePin
from imagebuilder.model.project import Project
from imagebuilder.model.target import Source
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.parallel import each

_Question = Callable[[], Newer | None]


class Survey(msgspec.Struct):
    """The pins that are behind, and the errors for those that could not be looked up."""

    newer: list[Newer]
    failures: list[ImagebuilderError]


def survey(workspace: Workspace, project: Project, name: str, *, dependencies: bool) -> Survey:
    """Look up the base, the components and the target's `packages`. `dependencies` adds all other wheels."""
    surveyor = _Surveyor(workspace, project, name)
    with workspace.progress.task(f"looking up the pins of {name}"):
        answers = each(_answer, surveyor.questions(dependencies))
    newer = [answer for answer in answers if isinstance(answer, Newer)]
    return Survey(newer, [answer for answer in answers if isinstance(answer, ImagebuilderError)])


def _answer(question: _Question) -> Newer | ImagebuilderError | None:
    """Return an error in place of raising it, so that one upstream that is down hides no other's news."""
    try:
        return question()
    except ImagebuilderError as error:
        return error


class _Surveyor:
    """Knows what to ask about each kind of pin."""

    def __init__(self, workspace: Workspace, project: Project, name: str) -> None:
        self._target = project.target(name)
        self._lock = usable_lock(project, name, self._target)
        self._upstream = Upstream(workspace, project.root, self._target)

    def questions(self, dependencies: bool) -> Iterator[_Question]:
        """Yield a look-up for each pin that has an upstream to ask."""
        yield self._base
        for name, pin in self._lock.components.items():
            yield partial(self._component, name)
            for key, source in self._target.components[name].inputs.items():
                assert pin.build
                yield partial(self._source, f"{name} (input {key})", source, pin.build.inputs[key])
        uses = [name + change.use for name, change in self._target.dependencies.items() if change.use]
        asked = {each.name: each for each in requirements([*uses, *self._target.packages])}
        for package in [*self._lock.packages, *self._exact_pins_that_the_base_meets()]:
            if dependencies or package.name in asked:
                yield partial(self._published, package.name, package, asked.get(package.name))

    def _exact_pins_that_the_base_meets(self) -> Iterator[PackagePin]:
        """The lock lists only what is added to the base, so these have no pin there."""
        lock = self._lock
        if lock.base.python is None:
            return
        pinned = lock.pinned_distributions()
        for asked in filter(Interpreter(lock.base.python, lock.platform).applies, requirements(self._target.packages)):
            exact = [each.version for each in asked.specifier if each.operator == "==" and "*" not in each.version]
            if exact and asked.name not in pinned:
                yield PackagePin(name=asked.name, version=exact[0])

    def _base(self) -> Newer | None:
        """Compare the base with what its tag names today."""
        written = self._lock.base.reference
        tagged, at, _ = written.partition("@")
        if at and ImageRef(written).reference().tag is None:
            return None
        image = find_base(self._upstream.workspace, tagged, self._lock.platform, or_engines_copy=False)
        if image.id == self._lock.base.id:
            return None
        return Newer(name=BASE, locked=short(str(self._lock.base.id)), newest=short(image.id), allowed=not at)

    def _component(self, name: str) -> Newer | None:
        component = self._target.components[name]
        pin = self._lock.components[name]
        if package := pin.wheel or pin.sdist:
            newer = self._published(name, package, Requirement(str(component.wheel or component.sdist)))
        else:
            newer = self._source(name, component, pin)
        if newer:
            newer.allowed &= not component.sha256
            newer.hold = component.hold
        return newer

    def _source(self, what: str, source: Source, pin: SourcePin) -> Newer | None:
        if pin.git is None:
            return None  # An address names one file, and no list of later ones.
        return newer_commit(self._upstream, what, source, pin.git)

    def _published(self, what: str, pin: PackagePin, asked: Requirement | None) -> Newer | None:
        """Compare a wheel or an sdist with the newest release that the image could install."""
        locked = Version(str(pin.version))
        interpreter = None
        is_wheel = pin.filename is None or pin.filename.endswith(".whl")
        if is_wheel and self._lock.base.python:
            interpreter = Interpreter(self._lock.base.python, self._lock.platform)
        with self._upstream.asking(what):
            offers = published.offers_for(self._upstream, pin, Requirement(pin.name), interpreter)
        if not offers:
            raise NotFound(f"{what}: {pin.find_links or 'the index'} no longer offers {pin.name}")
        # Who has taken a pre-release wants to hear of the next one.
        current = [version for version, link in offers if not link.yanked]
        newest = max((each for each in current if locked.is_prerelease or not each.is_prerelease), default=locked)
        if newest <= locked:
            return None
        allowed = asked is None or satisfies(str(newest), asked)
        return Newer(name=what, locked=str(locked), newest=str(newest), allowed=allowed)
