"""Making a new lock from a target and its earlier lock.

The steps are: pin the base and the sources, read the base, pin the crates, resolve the Python
packages, and pin the system packages. A step whose upstream is out of reach becomes a pending part.
"""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator

from imagebuilder.common.errors import BadInput, ImagebuilderError, NotFound, Unavailable
from imagebuilder.fetch.upstream import UpstreamOrShared
from imagebuilder.image.base import LockedBase
from imagebuilder.image.image import Image
from imagebuilder.image.index.published import borrow_base_index
from imagebuilder.image.places import Places
from imagebuilder.lock.base_pin import pin_base, swapped_base
from imagebuilder.lock.debs import pin_debs
from imagebuilder.lock.moves import BASE, SYSTEM, Moves
from imagebuilder.lock.python.pins import PythonPinner, pin_base_components
from imagebuilder.lock.source_pins import SourcePinner
from imagebuilder.lock.unused_settings import refuse_unused_settings
from imagebuilder.model.contradictions import consistent, in_base, in_debs, stated_settings
from imagebuilder.model.image_ref import ImageRef
from imagebuilder.model.lock import FORMAT, BasePin, BuildPin, DebPin, Lock
from imagebuilder.model.pending import PendingPart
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
    """Return a new lock for the target, without writing it.

    A pin of `earlier` stays, unless an edit of the target, `moves` or another pin makes it move.
    """
    if moves is None:
        moves = Moves()
    borrow_base_index(Places(workspace, project), earlier, project.lock_path(name))
    resolution = _Resolution(workspace, project, name, target, earlier, moves, allow_pending)
    return resolution.run(base_image)


class _Resolution:
    """A lock in the making. It starts with what needs no look-up, and each step fills in a part."""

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
        self.target = target
        self.earlier = earlier
        self.earlier_components = earlier.components if earlier else {}
        self.moves = moves
        self.allow_pending = allow_pending
        self.sources = SourcePinner(self.upstream, project, target, moves)
        self.failures: dict[str, Unavailable] = {}  # By the part's entry in `pending`.
        self.base: LockedBase | None = None
        self.lock = self._initial_lock(name)

    def run(self, base_image: Image | None) -> Lock:
        """Complete the lock and return it."""
        # Sources come first and together, so that one message names all that is out of reach
        # before the base is read.
        parts = [BASE, *self.lock.components]
        each_to_the_end(lambda part: self._look_up(part, base_image), parts, workers=6)
        self._stop_on_failures()

        if self.base:
            self._read_base(self.base)
        each_to_the_end(self._complete_source, sorted(self.sources.facts), workers=4)
        if self._has_python_parts():
            with self._or_pending(PendingPart.PYTHON_PACKAGES):
                self._pin_python()
        else:
            self._drop_python_packages()
        self._pin_system_packages()
        self._stop_on_failures()

        self.lock.pending = sorted(self.failures)
        return self.lock

    def _initial_lock(self, name: str) -> Lock:
        settings = stated_settings(self.target)
        base = self._initial_base(settings["platform"])
        names = sorted(self.target.components)
        pins = each_to_the_end(
            lambda name: self.sources.initial_pin(name, self.earlier_components.get(name)),
            names,
            workers=1,
        )
        lock = Lock(
            format=FORMAT,
            target=name,
            target_checksum=target_checksum(self.target),
            **settings,
            base=base,
            components=dict(zip(names, pins, strict=True)),
        )
        if self.earlier:
            lock.packages = consistent(self.earlier.packages)
        return lock

    def _initial_base(self, platform: str) -> BasePin:
        """Return the earlier pin of the base if it may stay, or else an empty one."""
        earlier = self.earlier
        if (
            earlier
            and earlier.platform == platform
            and not any(in_base(self.target.base, earlier.base))
            and not swapped_base(self.upstream.workspace, earlier)
            and not self.moves.includes(BASE, self.target)
        ):
            return copy.copy(earlier.base)
        return BasePin(reference=self.target.base)

    def _look_up(self, part: str, base_image: Image | None) -> None:
        if part == BASE:
            self._look_up_base(base_image)
            return
        with self._or_pending(PendingPart.SOURCE, part), _attributed_to(part):
            self.sources.look_up(part, self.lock.components[part], self.earlier_components.get(part))

    def _look_up_base(self, base_image: Image | None) -> None:
        workspace = self.upstream.workspace
        if self.lock.base.id:
            self.base = LockedBase(workspace, self.lock.base, self.lock.platform)
            return
        unknown = PendingPart.BASE
        if ImageRef(self.target.base).reference().digest:
            unknown = PendingPart.BASE_LAYERS
        with self._or_pending(unknown):
            self.base = pin_base(workspace, self.target.base, self.lock.platform, base_image)
            self.lock.base = self.base.pin

    def _read_base(self, base: LockedBase) -> None:
        """Check the target against the base's files, and pin its Python and `from-base` components."""
        with self._or_pending(PendingPart.BASE_PYTHON):
            refuse_unused_settings(self.upstream, self.sources.project, self.target, self.lock, base)
            self.lock.base.python = base.python.layout if base.python else None
            pin_base_components(self.upstream, self.target, self.lock, base)

    def _complete_source(self, name: str) -> None:
        """Pin the parts of a component's source that depend on the base."""
        pin = self.lock.components[name]
        earlier = self.earlier_components.get(name)
        with _attributed_to(name):
            with self._or_pending(PendingPart.SOURCE, name):
                if self.lock.base.python:
                    self.sources.fit_to_python(name, pin, earlier, self.lock.base.python.version)
            with self._or_pending(PendingPart.CRATES, name):
                self.sources.look_up_rust(name, pin, earlier, self.lock.platform, self.base)

    def _has_python_parts(self) -> bool:
        if self.target.packages or self.target.remove or self.target.dependencies:
            return True
        for name, pin in self.lock.components.items():
            if pin.build and name not in self.sources.facts:
                return True  # Its source is pending, and may turn out to be a Python project.
            component = self.target.components[name]
            if pin.kind != "base" and (pin.distribution or component.build_requires or component.replaces):
                return True
        return False

    def _drop_python_packages(self) -> None:
        """Drop the packages that were carried over from the earlier lock."""
        self.lock.packages = []
        for pin in self.lock.components.values():
            if pin.build:
                pin.build.packages = []

    def _pin_python(self) -> None:
        if self.failures or self.base is None:
            raise Unavailable("they follow from the other pending parts")
        if self.base.python is None:
            raise BadInput(
                f"the target has Python packages, and the base {self.target.base} has no python3 on its PATH",
                hint="choose a base with Python",
            )
        with self.upstream.workspace.progress.task("resolving Python packages"):
            pinner = PythonPinner(
                self.upstream, self.target, self.lock, self.earlier, self.base, self.sources.facts, self.moves
            )
            pinner.pin()

    def _pin_system_packages(self) -> None:
        """Pin the .deb files of the image, and those of each build."""
        self._pin_debs(self.lock, self.earlier, PendingPart.SYSTEM_PACKAGES)
        earlier_builds = {name: pin.build for name, pin in self.earlier_components.items()}
        for name, pin in self.lock.components.items():
            if pin.build:
                self._pin_debs(pin.build, earlier_builds.get(name), PendingPart.BUILD_SYSTEM_PACKAGES, name)

    def _pin_debs(
        self,
        owner: Lock | BuildPin,
        earlier: Lock | BuildPin | None,
        part: PendingPart,
        component: str = "",
    ) -> None:
        if not owner.apt:
            owner.debs = []
            return
        what = part.entry(component)
        preferred: list[DebPin] = []
        if earlier and not self.moves.includes(SYSTEM, self.target):
            preferred = earlier.debs
            still_fit = earlier.apt == owner.apt and not any(in_debs("", owner.apt, preferred))
            if still_fit and self._was_pinned_on_this_base(what):
                owner.debs = preferred
                return
        with self._or_pending(part, component):
            if self.base is None:
                raise Unavailable("they follow from the base")
            owner.debs = pin_debs(self.upstream, self.base, what, owner.apt, preferred)

    def _was_pinned_on_this_base(self, entry: str) -> bool:
        if self.base is None or self.earlier is None:
            return False
        return self.earlier.base.id == self.lock.base.id and entry not in self.earlier.pending

    @contextlib.contextmanager
    def _or_pending(self, part: PendingPart, component: str = "") -> Iterator[None]:
        """Note the part as pending if something that the block needs is out of reach."""
        try:
            yield
        except Unavailable as error:
            self.failures[part.entry(component)] = error

    def _stop_on_failures(self) -> None:
        """Raise one error for all that was out of reach so far, unless pending parts are allowed."""
        errors = [self.failures[entry] for entry in sorted(self.failures)]
        if self.allow_pending or not errors:
            return
        if len(errors) == 1:
            raise errors[0]
        lines = "".join(f"\n  {error.message}" for error in errors)
        message = f"{self.lock.target} needs {len(errors)} things that are out of reach:{lines}"
        hints = "\n      ".join(dict.fromkeys(error.hint for error in errors if error.hint))
        if all(isinstance(error, NotFound) for error in errors):
            raise NotFound(message, hint=hints)
        raise Unavailable(message, hint=hints)


@contextlib.contextmanager
def _attributed_to(component: str) -> Iterator[None]:
    """Mark the block's errors as this component's."""
    try:
        yield
    except ImagebuilderError as error:
        error.component = component
        raise
