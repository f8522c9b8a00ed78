"""From a target and its earlier lock to a new lock."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator

from imagebuilder.common.errors import BadInput, ImagebuilderError, NotFound, Unavailable
from imagebuilder.fetch.upstream import UpstreamOrShared
from imagebuilder.image.base import LockedBase, registry_reference
from imagebuilder.image.image import Image
from imagebuilder.lock.base_pin import pin_base, swapped_base
from imagebuilder.lock.debs import pin_debs
from imagebuilder.lock.moves import BASE, SYSTEM, Moves
from imagebuilder.lock.python.pins import PythonPinner, pin_base_components
from imagebuilder.lock.source_pins import SourcePinner
from imagebuilder.lock.unused_settings import refuse_slips
from imagebuilder.model.contradictions import consistent, in_base, in_debs, stated_settings
from imagebuilder.model.lock import FORMAT, BasePin, BuildPin, Lock
from imagebuilder.model.project import Project
from imagebuilder.model.target import Target, target_checksum
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.parallel import each_to_the_end


def resolve(
    workspace: Workspace,
    project: Project,
    name: str,
    target: Target,
    earlier: Lock | None,
    moves: Moves | None = None,
    *,
    allow_pending: bool = False,
    base_image: Image | None = None,
) -> Lock:
    """Writes no lock file. A pin of `earlier` stays unless the target's edit or `moves` asks, or another forces it."""
    resolution = _Resolution(workspace, project, name, target, earlier, moves or Moves(), allow_pending)
    return resolution.run(base_image)


class _Resolution:
    def __init__(
        self,
        workspace: Workspace,
        project: Project,
        name: str,
        target: Target,
        earlier: Lock | None,
        moves: Moves,
        allow_pending: bool,
    ) -> None:
        self.upstream = UpstreamOrShared(workspace, project.root, target)
        self.target, self.earlier, self.moves, self.allow_pending = target, earlier, moves, allow_pending
        self.sources = SourcePinner(self.upstream, project, target, moves)
        self.failures: dict[str, Unavailable] = {}
        self.base: LockedBase | None = None
        self.before = earlier.components if earlier else {}
        settings = stated_settings(target)
        keeps_base = (
            earlier
            and earlier.platform == settings["platform"]
            and not any(in_base(target.base, earlier.base))
            and not swapped_base(workspace, earlier)
        )
        names = sorted(target.components)
        drafts = each_to_the_end(lambda n: self.sources.draft(n, self.before.get(n)), names, workers=1)
        self.lock = Lock(
            format=FORMAT,
            target=name,
            target_checksum=target_checksum(target),
            **settings,
            base=copy.copy(earlier.base)
            if earlier and keeps_base and not moves.includes(BASE, target)
            else BasePin(reference=target.base),
            components=dict(zip(names, drafts, strict=True)),
            packages=consistent(earlier.packages) if earlier else [],
        )

    def run(self, base_image: Image | None) -> Lock:
        # Sources come first and together: one message names all that is out of reach, before the base is read.
        each_to_the_end(lambda part: self._look_up(part, base_image), [BASE, *self.lock.components], workers=6)
        self._stop_on_failures()
        if self.base:
            with self._or_pending("the base's Python"):
                refuse_slips(self.upstream, self.sources.project, self.target, self.lock, self.base)
                self.lock.base.python = self.base.python.layout if self.base.python else None
                pin_base_components(self.upstream, self.target, self.lock, self.base)
        each_to_the_end(self._complete_source, sorted(self.sources.facts), workers=4)
        if self._has_python_parts():
            with self._or_pending("Python packages"):
                self._pin_python()
        self._pin_debs("system packages", self.lock, self.earlier)
        for name, pin in self.lock.components.items():
            if pin.build:
                before = self.before[name].build if name in self.before else None
                self._pin_debs(f"system packages to build {name}", pin.build, before)
        self._stop_on_failures()
        self.lock.pending = sorted(self.failures)
        return self.lock

    def _look_up(self, part: str, base_image: Image | None) -> None:
        workspace, lock = self.upstream.workspace, self.lock
        if part != BASE:
            with self._or_pending(f"the source of {part}"):
                try:
                    self.sources.look_up(part, lock.components[part], self.before.get(part))
                except ImagebuilderError as error:
                    error.component = part
                    raise
        elif lock.base.id:
            self.base = LockedBase(workspace, lock.base, lock.platform)
        else:
            given = registry_reference(self.target.base).digest
            with self._or_pending("the base's layers" if given else "the base's digest and layers"):
                self.base = pin_base(workspace, self.target.base, lock.platform, base_image)
                lock.base = self.base.pin

    def _complete_source(self, name: str) -> None:
        """The parts of it that depend on the base."""
        pin, earlier = self.lock.components[name], self.before.get(name)
        try:
            with self._or_pending(f"the source of {name}"):
                if self.lock.base.python:
                    self.sources.fit_to_python(name, pin, earlier, self.lock.base.python.version)
            with self._or_pending(f"the crates of {name}"):
                self.sources.look_up_rust(name, pin, earlier, self.lock.platform, self.base)
        except ImagebuilderError as error:
            error.component = name
            raise

    def _has_python_parts(self) -> bool:
        target = self.target
        if target.packages or target.remove or target.dependencies:
            return True
        pins = self.lock.components
        unread = [name for name, pin in pins.items() if pin.build and name not in self.sources.facts]
        if unread or any(
            pin.kind != "base"
            and (pin.distribution or target.components[n].build_requires or target.components[n].replaces)
            for n, pin in pins.items()
        ):
            return True
        self.lock.packages = []
        for pin in pins.values():
            if pin.build:
                pin.build.packages = []
        return False

    def _pin_python(self) -> None:
        if self.failures or self.base is None:
            raise Unavailable("they follow from the other pending parts")
        if self.base.python is None:
            raise BadInput(
                f"the target has Python packages, and the base {self.target.base} has no python3 on its PATH",
                hint="choose a base with Python",
            )
        with self.upstream.workspace.progress.task("resolving Python packages"):
            PythonPinner(
                self.upstream, self.target, self.lock, self.earlier, self.base, self.sources.facts, self.moves
            ).pin()

    def _pin_debs(self, what: str, holder: Lock | BuildPin, before: Lock | BuildPin | None) -> None:
        earlier = before.debs if before and not self.moves.includes(SYSTEM, self.target) else None
        settled = (
            self.base
            and self.earlier
            and self.earlier.base.id == self.lock.base.id
            and what not in self.earlier.pending
            and not any(in_debs("", holder.apt, earlier or []))
        )
        if not holder.apt or (before and earlier is not None and settled and before.apt == holder.apt):
            holder.debs = (earlier or []) if holder.apt else []
            return
        with self._or_pending(what):
            if self.base is None:
                raise Unavailable("they follow from the base")
            holder.debs = pin_debs(self.upstream, self.base, what, holder.apt, earlier or [])

    @contextlib.contextmanager
    def _or_pending(self, part: str) -> Iterator[None]:
        try:
            yield
        except Unavailable as error:
            self.failures[part] = error

    def _stop_on_failures(self) -> None:
        errors = [self.failures[part] for part in sorted(self.failures)]
        if self.allow_pending or not errors:
            return
        if len(errors) == 1:
            raise errors[0]
        kind = NotFound if all(isinstance(error, NotFound) for error in errors) else Unavailable
        lines = "".join(f"\n  {error.message}" for error in errors)
        hints = "\n      ".join(dict.fromkeys(error.hint for error in errors if error.hint))
        raise kind(f"{self.lock.target} needs {len(errors)} things that are out of reach:{lines}", hint=hints)
