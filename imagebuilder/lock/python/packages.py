"""The Python packages of the image, resolved against the base."""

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

NEVER = "sys_platform == 'never'"


class Provided(NamedTuple):
    """A distribution that a component supplies, whatever the resolver would have liked."""

    name: str
    version: str | None
    requires: list[str]
    extras: tuple[str, ...] = ()


@dataclass
class Resolver:
    upstream: Upstream
    target: Target
    interpreter: Interpreter
    base: Mapping[str, Distribution]
    same_python: bool
    """As when the earlier pins were made."""

    def base_versions(self) -> dict[str, str]:
        return {n: d.version for n, d in self.base.items() if NAME.fullmatch(n) and valid_version(d.version)}

    def find_links(self) -> list[str]:
        return [without_credentials(c.find_links) for c in self.target.components.values() if c.find_links]

    def stood_in_for(self) -> set[str]:
        return {name for component in self.target.components.values() for name in component.replaces}

    def provide(self, solver: Solver, provided: Provided) -> str:
        line = solver.fix(provided.name, provided.version or "0", requirements(provided.requires), provided.extras)
        if provided.version is None:
            solver.problem.overrides.append(line)  # others' limits on it are checked once it is built
        return line

    def override(self, solver: Solver, settled: Mapping[str, str]) -> None:
        """`settled` has the line that asks for each distribution whose version is not up to its dependents."""
        for name in sorted({*self.target.dependencies, *self.stood_in_for()}):
            change = self.target.dependencies.get(name)
            wanted = f"{name}{change.use}" if change and change.use is not None else f"{name}; {NEVER}"
            solver.problem.overrides.append(settled.get(name, wanted))

    def runtime(self, provided: list[Provided], wheels: list[str], earlier: list[PackagePin]) -> dict[str, PackagePin]:
        """`wheels` are the requirements of the components that the resolver picks; it serves the first first."""
        asked = [r for r in requirements([*wheels, *self.target.packages]) if self.interpreter.applies(r)]
        overridden = [Requirement(n + c.use) for n, c in self.target.dependencies.items() if c.use is not None]
        base = self.base_versions()
        replaced = {r.name for r in (*asked, *overridden) if not satisfies(base.get(r.name), r)}
        replaced |= {item.name for item in provided} | {Requirement(line).name for line in wheels}
        gone = {*self.target.remove, *self.stood_in_for()}
        staying = {name: version for name, version in base.items() if name not in replaced | gone}
        if not (provided or asked or replaced & base.keys()):
            return {}
        with self.upstream.store.scratch() as scratch:
            solver = Solver(self.upstream, self.interpreter, scratch, self.find_links())
            settled = {r.name: str(r) for r in asked}
            settled |= {item.name: self.provide(solver, item) for item in provided}
            settled |= {n: solver.fix(n, v, self._standing_requirements(n, gone)) for n, v in staying.items()}
            needed_again = [str(r) for r in overridden if r.name in base and r.name not in settled]
            solver.problem.requirements = list(dict.fromkeys([*map(str, asked), *settled.values(), *needed_again]))
            self.override(solver, settled)
            solver.prefer(earlier, same_python=self.same_python)
            try:
                pins = solver.solve()
            except NoSolution as error:
                raise self.not_published(error, asked) or _explained(error, staying) from error
        for name in pins.keys() & set(self.target.remove) - replaced:
            hint = f'add [dependencies.{name}] with omit = true and a reason, or take it out of "remove"'
            raise Refused(f"the target removes {name}, and a package that it adds requires it", hint=hint)
        return pins

    def not_published(self, error: NoSolution, asked: list[Requirement]) -> Refused | None:
        """A slip in a name or a version is no conflict, though the resolver words it as one."""
        for wanted in asked:
            if error.starts_from_missing(wanted.name):
                with contextlib.suppress(Unavailable), self.upstream.asking(wanted.name):
                    offers = usable(self.upstream.index.offers(wanted.name), wanted.name, self.interpreter)
                    if not matching(offers, wanted):
                        message, hint = no_match("the index", wanted, offers, self.interpreter)
                        return Refused(message, hint=hint)
        return None

    def _standing_requirements(self, name: str, gone: set[str]) -> Iterator[Requirement]:
        """Those that the base meets, so that they bind what replaces a part of it; and its extras, for who asks."""
        for requirement in requirements(self.base[name].metadata.requires):
            other = self.base.get(canonical(requirement.name))
            if "extra" in str(requirement.marker or "") and not self.interpreter.applies(requirement):
                yield requirement
            elif other and other.name not in gone and valid_version(other.version):
                met = self.interpreter.applies(requirement) and satisfies(other.version, requirement)
                if met:
                    yield Requirement(f"{other.name}{requirement.specifier}")

    def held_back(self, requirement: Requirement, pin: PackagePin) -> str | None:
        """A conflict can pass as an old version, which people should hear of."""
        if not is_range(str(requirement)):
            return None
        try:
            with self.upstream.asking(pin.name):
                offers = matching(usable(self.upstream.index.offers(pin.name), pin.name, self.interpreter), requirement)
        except Unavailable:
            return None
        if not offers or same_version(str(offers[-1][0]), pin.version):
            return None
        newest = offers[-1][0]
        return f'{pin.name} is held back at {pin.version}; ask for "{pin.name}=={newest}" to see what stands in the way'


def _explained(error: NoSolution, staying: Mapping[str, str]) -> Refused:
    text = error.message
    involved = [name for name in staying if error.mentions(name)]
    hint = "to overrule a requirement, add [dependencies.NAME] with `use` or `omit`, and a reason"
    if involved:
        text += f"\nThe base has {', '.join(f'{name} {staying[name]}' for name in involved)}."
        hint = f"the base's packages stay unless the target replaces them by name in `packages`; {hint}"
    if error.lacks_wheels():
        hint = 'a package with no wheel can be built: add it as a component with sdist = "NAME==VERSION"'
    return Refused(f"the Python requirements conflict: {text}", hint=hint)
