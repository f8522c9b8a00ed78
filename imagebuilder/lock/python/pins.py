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
    held = base.python.distributions if base.python else {}
    for name, pin in lock.components.items():
        component = target.components[name]
        if pin.kind != "base" or component.distribution is False:
            continue
        pin.distribution = pin.distribution or name
        if pin.distribution not in held:
            hint = f"{suggest(pin.distribution, held)[:200]} (`distribution` gives its name in the base)"
            raise Refused(f"{name} is `from-base`, and the base has no distribution {pin.distribution}", hint=hint)
        pin.version = held[pin.distribution].version
        if component.version and not same_version(component.version, pin.version):
            raise Refused(f"the base has another {name}: expected {component.version}, found {pin.version}")
        if pin.patches:
            pin.patched_files = patch_base_package(upstream.store, base, name, pin)


class PythonPinner:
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
        self._upstream, self._target, self._lock, self._earlier = upstream, target, lock, earlier
        self._facts, self._moves = facts, moves
        self._interpreter = Interpreter(base.python.layout, lock.platform)
        same_python = earlier is not None and (earlier.base.python, earlier.platform) == (
            lock.base.python,
            lock.platform,
        )
        self._resolver = Resolver(upstream, target, self._interpreter, base.python.distributions, same_python)

    def pin(self) -> None:
        lock, components = self._lock, self._target.components
        self._refuse_twins()
        chosen = [name for name, pin in lock.components.items() if pin.wheel and self._is_chosen_by_us(name)]
        each(self._choose, chosen, workers=4)
        resolved = [name for name, pin in lock.components.items() if pin.wheel and name not in chosen]
        resolved.sort(key=lambda name: bool(getattr(lock.components[name].wheel, "filename", None)))
        provided = [
            self._provided(n) for n, pin in lock.installed().items() if pin.kind != "base" and n not in resolved
        ]
        kept = self._not_moving(lock.packages) + [wheel for n in resolved if (wheel := lock.components[n].wheel)]
        wheels = [str(components[name].wheel) for name in resolved]
        pins = self._resolver.runtime(list(filter(None, provided)), wheels, kept)
        for name in resolved:
            pin, requirement = lock.components[name], Requirement(str(components[name].wheel))
            if requirement.name not in pins:
                raise BadInput(
                    f"the marker in {requirement} leaves {name} out on {lock.platform}", hint="drop the marker"
                )
            was_new = not (pin.wheel and pin.wheel.filename)
            pin.wheel = pins.pop(requirement.name)
            pin.version = pin.wheel.version
            if was_new and (report := self._resolver.held_back(requirement, pin.wheel)):
                self._upstream.workspace.progress.warn(report)
        lock.packages = sorted(pins.values(), key=lambda pin: pin.name)
        self._list_removals()
        runtime = pins | {pin.wheel.name: pin.wheel for pin in lock.installed().values() if pin.wheel}
        each(lambda name: self._pin_build(name, runtime), lock.components, workers=4)

    def _is_chosen_by_us(self, name: str) -> bool:
        """The resolver knows nothing of hashes and patches, and would mix a page's wheels with the index's."""
        component = self._target.components[name]
        return bool(component.find_links or component.sha256 or component.patches or component.build_only)

    def _choose(self, name: str) -> None:
        pin = self._lock.components[name]
        assert pin.wheel
        if self._interpreter.rank(pin.wheel.filename or "") is None:
            pin.wheel = published.choose(self._upstream, name, self._target.components[name], self._interpreter)
        pin.wheel = published.with_contents(self._upstream, pin.wheel, pin.patches)
        pin.version = pin.wheel.version

    def _provided(self, name: str) -> Provided | None:
        pin = self._lock.components[name]
        if pin.wheel:
            requires = published.stored_wheel(self._upstream, pin.wheel, pin.patches).metadata().requires
            extras = Requirement(str(self._target.components[name].wheel)).extras
            return Provided(pin.wheel.name, pin.version, requires, tuple(extras))
        if pin.build and pin.distribution:
            if pin.version and not valid_version(pin.version):
                raise BadInput(
                    f"{name} would be built as {pin.version!r}, which is no Python version", hint="set `version`"
                )
            sdist = self._target.components[name].sdist
            extras = Requirement(sdist).extras if sdist else set()
            return Provided(pin.distribution, pin.version, self._facts[name].requires or [], tuple(extras))
        return None

    def _not_moving(self, pins: list[PackagePin]) -> list[PackagePin]:
        return [pin for pin in pins if not self._moves.includes(pin.name, self._target)]

    def _pin_build(self, name: str, runtime: Mapping[str, PackagePin]) -> None:
        pin = self._lock.components[name]
        if pin.build is None:
            return
        facts = self._facts[name]
        from_source = [*facts.build_requires, "pip"] if facts.is_python and pin.distribution else []
        needs = self._lock.all_needs(name)
        if any(canonical(r.name) == "torch" for r in requirements([*from_source, *(facts.requires or [])])):
            self._require_built_torch(name, needs)
        needed = list(filter(None, map(self._provided, needs)))
        earlier = self._not_moving(pin.build.packages)

        def resolved(asked: list[str]) -> list[PackagePin]:
            return build_packages(self._resolver, name, asked, facts.requires or [], needed, runtime, earlier)

        likely = facts.likely_build_requires if from_source else []
        try:
            pin.build.packages = resolved([*from_source, *likely])
        except Refused as error:
            if not likely:
                raise
            pin.build.packages = resolved(from_source)
            warning = f"{name} is locked without {', '.join(likely)}, which it may need"
            self._upstream.workspace.progress.warn(f"{warning}: {error.message}")

    def _require_built_torch(self, name: str, needs: list[str]) -> None:
        for other, pin in self._lock.installed().items():
            if pin.build and pin.distribution == "torch" and other not in (name, *needs):
                raise BadInput(f"{name} uses torch, which {other} builds", hint=f'give it needs = ["{other}"]')

    def _refuse_twins(self) -> None:
        owners: dict[str, str] = {}
        for name, pin in self._lock.installed().items():
            if pin.distribution and owners.setdefault(pin.distribution, name) != name:
                raise BadInput(f"{owners[pin.distribution]} and {name} are both the distribution {pin.distribution}")

    def _list_removals(self) -> None:
        lock, base = self._lock, self._resolver.base
        added = {pin.distribution for pin in lock.installed().values() if pin.kind != "base"}
        leaving = {*added, *(p.name for p in lock.packages), *self._target.remove, *self._resolver.stood_in_for()}
        lock.remove = sorted(base.keys() & leaving)
        for name in sorted(set(self._target.remove) - base.keys()):
            self._upstream.workspace.progress.warn(f"`remove` names {name}, which the base does not have")
        for name, pin in lock.components.items():
            if _stays_in_base(pin) and pin.distribution in lock.remove:
                raise BadInput(f"{name} is `from-base`, and the target also replaces or removes {pin.distribution}")


def _stays_in_base(pin: ComponentPin) -> bool:
    return pin.kind == "base" and pin.distribution is not None
