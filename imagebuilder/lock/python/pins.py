"""Filling in a lock's Python parts: wheels, dependencies, build packages, and what leaves the base."""

from __future__ import annotations

from collections.abc import Mapping

from packaging.requirements import Requirement

from imagebuilder.common.errors import BadInput, Refused, suggest
from imagebuilder.common.text import canonical
from imagebuilder.compose.base_patches import patch_base_package
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.image.base import LockedBase
from imagebuilder.lock.moves import Moves
from imagebuilder.lock.python import published
from imagebuilder.lock.python.build_packages import build_packages
from imagebuilder.lock.python.packages import Provided, Resolver
from imagebuilder.lock.python.source_facts import SourceFacts
from imagebuilder.model.interpreter import Interpreter, requirements, same_version, valid_version
from imagebuilder.model.lock import ComponentPin, Lock, PackagePin
from imagebuilder.model.target import Target
from imagebuilder.tools.parallel import each


def pin_base_components(upstream: Upstream, target: Target, lock: Lock, base: LockedBase) -> None:
    """Give each `from-base` component the version that the base has, and the hashes of its patched files."""
    installed = base.python.distributions if base.python else {}
    for name, pin in lock.components.items():
        component = target.components[name]
        if pin.kind != "base" or component.distribution is False:
            continue
        if not pin.distribution:
            pin.distribution = name
        if pin.distribution not in installed:
            hint = f"{suggest(pin.distribution, installed)[:200]} (`distribution` gives its name in the base)"
            raise Refused(
                f"{name} is `from-base`, and the base has no distribution {pin.distribution}",
                hint=hint,
            )
        pin.version = installed[pin.distribution].version
        if component.version and not same_version(component.version, pin.version):
            raise Refused(f"the base has another {name}: expected {component.version}, found {pin.version}")
        if pin.patches:
            pin.patched_files = patch_base_package(upstream.store, base, name, pin)


class PythonPinner:
    """Fills in the Python parts of one lock, whose base and sources are pinned already."""

    def __init__(
        self,
        upstream: Upstream,
        target: Target,
        lock: Lock,
        earlier: Lock | None,
        base: LockedBase,
        facts: Mapping[str, SourceFacts],
        moves: Moves,
    ) -> None:
        assert base.python
        self._upstream = upstream
        self._target = target
        self._lock = lock
        self._facts = facts
        self._moves = moves
        self._interpreter = Interpreter(base.python.layout, lock.platform)
        same_python = (
            earlier is not None and earlier.base.python == lock.base.python and earlier.platform == lock.platform
        )
        self._resolver = Resolver(upstream, target, self._interpreter, base.python.distributions, same_python)

    def pin(self) -> None:
        """Pin the wheel components, the image's other packages, and the packages of each build."""
        lock = self._lock
        self._refuse_twins()
        wheel_components = [name for name, pin in lock.components.items() if pin.wheel]
        chosen_by_us = [name for name in wheel_components if self._is_chosen_by_us(name)]
        each(self._choose, chosen_by_us, workers=4)

        packages = self._resolve_image([name for name in wheel_components if name not in chosen_by_us])
        lock.packages = sorted(packages.values(), key=lambda pin: pin.name)
        self._list_removals()

        runtime = packages | {pin.wheel.name: pin.wheel for pin in lock.installed().values() if pin.wheel}
        each(lambda name: self._pin_build(name, runtime), lock.components, workers=4)

    def _resolve_image(self, components: list[str]) -> dict[str, PackagePin]:
        """Have the resolver pick the wheels of these components, and return the other wheels that it adds."""
        lock = self._lock
        # The resolver serves the first first,
        # so a new or updated component gets its newest version.
        components = sorted(components, key=lambda name: _has_chosen_wheel(lock.components[name]))
        others = [name for name, pin in lock.installed().items() if pin.kind != "base" and name not in components]
        provided = self._provided_by(others)

        earlier = self._not_moving(lock.packages)
        for name in components:
            wheel = lock.components[name].wheel
            assert wheel
            earlier.append(wheel)
        wanted = [str(self._target.components[name].wheel) for name in components]
        pins = self._resolver.runtime(provided, wanted, earlier)
        for name in components:
            self._take_wheel(name, pins)
        return pins

    def _take_wheel(self, name: str, pins: dict[str, PackagePin]) -> None:
        """Move a component's wheel out of the resolver's solution, and into the component's pin."""
        pin = self._lock.components[name]
        requirement = Requirement(str(self._target.components[name].wheel))
        if requirement.name not in pins:
            message = f"the marker in {requirement} leaves {name} out on {self._lock.platform}"
            raise BadInput(message, hint="drop the marker")
        is_new = not _has_chosen_wheel(pin)
        pin.wheel = pins.pop(requirement.name)
        pin.version = pin.wheel.version
        if is_new:
            warning = self._resolver.held_back(requirement, pin.wheel)
            if warning:
                self._upstream.workspace.progress.warn(warning)

    def _is_chosen_by_us(self, name: str) -> bool:
        """Return whether a component's wheel is chosen without the resolver.

        The resolver knows nothing of hashes and patches, and would mix a page's wheels with the index's.
        """
        component = self._target.components[name]
        return bool(component.find_links or component.sha256 or component.patches or component.build_only)

    def _choose(self, name: str) -> None:
        pin = self._lock.components[name]
        assert pin.wheel
        if self._interpreter.rank(pin.wheel.filename or "") is None:
            pin.wheel = published.choose(self._upstream, name, self._target.components[name], self._interpreter)
        pin.wheel = published.with_contents(self._upstream, pin.wheel, pin.patches)
        pin.version = pin.wheel.version

    def _provided_by(self, names: list[str]) -> list[Provided]:
        """Return the distributions that these components supply."""
        provided = []
        for name in names:
            pin = self._lock.components[name]
            component = self._target.components[name]
            if pin.wheel:
                requires = published.stored_wheel(self._upstream, pin.wheel, pin.patches).metadata().requires
                provided.append(Provided(pin.wheel.name, pin.version, requires, _extras(component.wheel)))
            elif pin.build and pin.distribution:
                if pin.version and not valid_version(pin.version):
                    message = f"{name} would be built as {pin.version!r}, which is no Python version"
                    raise BadInput(message, hint="set `version`")
                requires = self._facts[name].requires or []
                provided.append(Provided(pin.distribution, pin.version, requires, _extras(component.sdist)))
        return provided

    def _not_moving(self, pins: list[PackagePin]) -> list[PackagePin]:
        return [pin for pin in pins if not self._moves.includes(pin.name, self._target)]

    def _pin_build(self, name: str, runtime: Mapping[str, PackagePin]) -> None:
        pin = self._lock.components[name]
        if pin.build is None:
            return
        facts = self._facts[name]
        at_run_time = facts.requires or []
        certain: list[str] = []
        likely: list[str] = []
        if facts.is_python and pin.distribution:
            certain = [*facts.build_requires, "pip"]
            likely = facts.likely_build_requires

        needs = self._lock.all_needs(name)
        if any(canonical(used.name) == "torch" for used in requirements([*certain, *at_run_time])):
            self._require_built_torch(name, needs)
        needed = self._provided_by(needs)
        earlier = self._not_moving(pin.build.packages)

        def resolve(asked: list[str]) -> list[PackagePin]:
            return build_packages(self._resolver, name, asked, at_run_time, needed, runtime, earlier)

        try:
            pin.build.packages = resolve([*certain, *likely])
        except Refused as error:
            if not likely:
                raise
            pin.build.packages = resolve(certain)
            warning = f"{name} is locked without {', '.join(likely)}, which it may need"
            self._upstream.workspace.progress.warn(f"{warning}: {error.message}")

    def _require_built_torch(self, name: str, needs: list[str]) -> None:
        """Refuse a build that would not get the torch which another component builds for the image."""
        for other, pin in self._lock.installed().items():
            if pin.build and pin.distribution == "torch" and other not in (name, *needs):
                raise BadInput(
                    f"{name} uses torch, which {other} builds",
                    hint=f'give it needs = ["{other}"]',
                )

    def _refuse_twins(self) -> None:
        """Refuse two components that are one distribution."""
        owners: dict[str, str] = {}
        for name, pin in self._lock.installed().items():
            if not pin.distribution:
                continue
            owner = owners.setdefault(pin.distribution, name)
            if owner != name:
                raise BadInput(f"{owner} and {name} are both the distribution {pin.distribution}")

    def _list_removals(self) -> None:
        """List the distributions of the base that the image replaces or removes."""
        lock = self._lock
        base = self._resolver.base
        leaving = {pin.distribution for pin in lock.installed().values() if pin.kind != "base"}
        leaving.update(package.name for package in lock.packages)
        leaving.update(self._target.remove, self._resolver.stood_in_for())
        lock.remove = sorted(base.keys() & leaving)
        for name in sorted(set(self._target.remove) - base.keys()):
            self._upstream.workspace.progress.warn(f"`remove` names {name}, which the base does not have")
        for name, pin in lock.components.items():
            if pin.kind == "base" and pin.distribution in lock.remove:
                raise BadInput(f"{name} is `from-base`, and the target also replaces or removes {pin.distribution}")


def _has_chosen_wheel(pin: ComponentPin) -> bool:
    return bool(pin.wheel and pin.wheel.filename)


def _extras(requirement: str | None) -> tuple[str, ...]:
    if not requirement:
        return ()
    return tuple(Requirement(requirement).extras)
