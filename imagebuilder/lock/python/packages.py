"""Resolving the Python packages of the image against its base."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from packaging.requirements import Requirement

from imagebuilder.common.credentials import without_credentials
from imagebuilder.common.errors import Refused, Unavailable
from imagebuilder.common.text import NAME, canonical
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.image.contents.distributions import Distribution
from imagebuilder.lock.moves import is_range
from imagebuilder.lock.python.published import matching, no_match, usable
from imagebuilder.lock.python.solver import Solver
from imagebuilder.model.interpreter import Interpreter, requirements, same_version, satisfies, valid_version
from imagebuilder.model.lock import PackagePin
from imagebuilder.model.target import Target
from imagebuilder.tools.uv import NoSolution

# An override with this marker takes a requirement away.
NEVER = "sys_platform == 'never'"


class Provided(NamedTuple):
    """A distribution that a component supplies, whatever the resolver would have liked."""

    name: str
    version: str | None
    requires: list[str]
    extras: tuple[str, ...] = ()


@dataclass
class Resolver:
    """What the resolutions of one target share: the image's, and that of each build."""

    upstream: Upstream
    target: Target
    interpreter: Interpreter
    base: Mapping[str, Distribution]
    same_python: bool
    """Whether the Python and the platform are those that the earlier pins were made for."""

    def base_versions(self) -> dict[str, str]:
        """Return the versions of the base's distributions, except those that uv could not read."""
        versions = {}
        for name, distribution in self.base.items():
            if NAME.fullmatch(name) and valid_version(distribution.version):
                versions[name] = distribution.version
        return versions

    def find_links(self) -> list[str]:
        """Return the pages that the target's components take their files from."""
        pages = (component.find_links for component in self.target.components.values())
        return [without_credentials(page) for page in pages if page]

    def stood_in_for(self) -> set[str]:
        """Return the distributions that a component `replaces`."""
        return {name for component in self.target.components.values() for name in component.replaces}

    def provide(self, solver: Solver, provided: Provided) -> str:
        """Add a component's distribution to the problem, and return the line that asks for it."""
        line = solver.fix(provided.name, provided.version or "0", requirements(provided.requires), provided.extras)
        if provided.version is None:
            solver.problem.overrides.append(line)  # others' limits on it are checked once it is built
        return line

    def override(self, solver: Solver, settled: Mapping[str, str]) -> None:
        """Apply the target's `[dependencies]` and `replaces`, which overrule what packages require.

        `settled` has the line that asks for each distribution whose version is decided already.
        """
        for name in sorted({*self.target.dependencies, *self.stood_in_for()}):
            change = self.target.dependencies.get(name)
            if name in settled:
                line = settled[name]
            elif change and change.use is not None:
                line = f"{name}{change.use}"
            else:
                line = f"{name}; {NEVER}"
            solver.problem.overrides.append(line)

    def runtime(
        self,
        provided: list[Provided],
        wheels: list[str],
        earlier: list[PackagePin],
    ) -> dict[str, PackagePin]:
        """Return the wheels that the image adds to its base.

        `wheels` are the requirements of the components that the resolver picks. It serves the first first.
        """
        asked = [each for each in requirements([*wheels, *self.target.packages]) if self.interpreter.applies(each)]
        overridden = self._overridden()
        base = self.base_versions()

        # A package of the base stays, unless the target replaces it by name or takes it out.
        replaced = {each.name for each in (*asked, *overridden) if not satisfies(base.get(each.name), each)}
        replaced.update(item.name for item in provided)
        replaced.update(Requirement(line).name for line in wheels)
        gone = {*self.target.remove, *self.stood_in_for()}
        leaving = replaced | gone
        staying = {name: version for name, version in base.items() if name not in leaving}
        if not (provided or asked or replaced & base.keys()):
            return {}

        with self.upstream.store.scratch() as scratch:
            solver = Solver(self.upstream, self.interpreter, scratch, self.find_links())
            settled = {each.name: str(each) for each in asked}
            for item in provided:
                settled[item.name] = self.provide(solver, item)
            for name, version in staying.items():
                settled[name] = solver.fix(name, version, self._standing_requirements(name, gone))
            # An override asks for nothing by itself,
            # so the base's package would go with none in its place.
            needed_again = [str(each) for each in overridden if each.name in base and each.name not in settled]
            lines = [*map(str, asked), *settled.values(), *needed_again]
            solver.problem.requirements = list(dict.fromkeys(lines))
            self.override(solver, settled)
            solver.prefer(earlier, same_python=self.same_python)
            try:
                pins = solver.solve()
            except NoSolution as error:
                refusal = self.not_published(error, asked) or _explained(error, staying)
                raise refusal from error

        removed = set(self.target.remove) - replaced
        _refuse_brought_back(removed & pins.keys())
        return pins

    def _overridden(self) -> list[Requirement]:
        changes = self.target.dependencies.items()
        return [Requirement(name + change.use) for name, change in changes if change.use is not None]

    def not_published(self, error: NoSolution, asked: list[Requirement]) -> Refused | None:
        """Return a plainer error if the conflict is only a name or a version that the index lacks."""
        for wanted in asked:
            if not error.starts_from_missing(wanted.name):
                continue
            with contextlib.suppress(Unavailable), self.upstream.asking(wanted.name):
                offers = usable(self.upstream.index.offers(wanted.name), wanted.name, self.interpreter)
                if not matching(offers, wanted):
                    message, hint = no_match("the index", wanted, offers, self.interpreter)
                    return Refused(message, hint=hint)
        return None

    def _standing_requirements(self, name: str, gone: set[str]) -> Iterator[Requirement]:
        """Yield the requirements of a package of the base that the resolver must respect.

        Those that the base meets bind whatever replaces a part of it. Those of its extras are for
        whoever asks for one. Any other is unmet in the base already, and is left so.
        """
        for requirement in requirements(self.base[name].metadata.requires):
            other = self.base.get(canonical(requirement.name))
            if self._is_of_an_extra(requirement):
                yield requirement
            elif other and other.name not in gone and valid_version(other.version):
                is_met = self.interpreter.applies(requirement) and satisfies(other.version, requirement)
                if is_met:
                    yield Requirement(f"{other.name}{requirement.specifier}")

    def extras_requirements(self, name: str) -> list[Requirement]:
        """Return what the extras of a package of the base require."""
        return list(filter(self._is_of_an_extra, requirements(self.base[name].metadata.requires)))

    def _is_of_an_extra(self, requirement: Requirement) -> bool:
        return "extra" in str(requirement.marker or "") and not self.interpreter.applies(requirement)

    def held_back(self, requirement: Requirement, pin: PackagePin) -> str | None:
        """Return a warning if a newer version matches.

        A conflict can pass unseen as an old version.
        """
        if not is_range(str(requirement)):
            return None
        try:
            with self.upstream.asking(pin.name):
                offers = usable(self.upstream.index.offers(pin.name), pin.name, self.interpreter)
        except Unavailable:
            return None
        matches = matching(offers, requirement)
        if not matches:
            return None
        newest, _ = matches[-1]
        if same_version(str(newest), pin.version):
            return None
        return f'{pin.name} is held back at {pin.version}; ask for "{pin.name}=={newest}" to see what stands in the way'


def _refuse_brought_back(names: set[str]) -> None:
    if names:
        name = min(names)
        hint = f'add [dependencies.{name}] with omit = true and a reason, or take it out of "remove"'
        raise Refused(
            f"the target removes {name}, and a package that it adds requires it",
            hint=hint,
        )


def _explained(error: NoSolution, staying: Mapping[str, str]) -> Refused:
    """Return uv's account of a conflict, with the base's part in it and a way out."""
    text = error.message
    involved = [name for name in staying if error.mentions(name)]
    hint = "to overrule a requirement, add [dependencies.NAME] with `use` or `omit`, and a reason"
    if involved:
        text += f"\nThe base has {', '.join(f'{name} {staying[name]}' for name in involved)}."
        hint = f"the base's packages stay unless the target replaces them by name in `packages`; {hint}"
    if error.lacks_wheels():
        hint = 'a package with no wheel can be built: add it as a component with sdist = "NAME==VERSION"'
    return Refused(f"the Python requirements conflict: {text}", hint=hint)
