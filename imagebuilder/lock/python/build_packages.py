"""The Python packages that one component's build adds to the base."""

from __future__ import annotations

from collections.abc import Mapping

from packaging.requirements import Requirement

from imagebuilder.common.errors import Refused
from imagebuilder.common.text import canonical
from imagebuilder.lock.python.packages import Provided, Resolver
from imagebuilder.lock.python.solver import Solver
from imagebuilder.model.contradictions import BOUND_AT_BUILD
from imagebuilder.model.interpreter import requirements, satisfies
from imagebuilder.model.lock import PackagePin
from imagebuilder.tools.uv import NoSolution


def build_packages(
    resolver: Resolver,
    name: str,
    from_source: list[str],
    at_run_time: list[str],
    needed: list[Provided],
    runtime: Mapping[str, PackagePin],
    earlier: list[PackagePin],
) -> list[PackagePin]:
    """Build tools of the base stay where they are good enough, and are replaced for this build where not."""
    own = requirements(resolver.target.components[name].build_requires)
    overruled = {requirement.name for requirement in own}
    asked = [*own, *(r for r in requirements(from_source) if canonical(r.name) not in overruled)]
    asked = [requirement for requirement in asked if resolver.interpreter.applies(requirement)]
    base = resolver.base_versions()
    # A setup.py often imports torch without listing it, and must not find the base's where the image has another.
    used = {canonical(r.name) for r in (*asked, *requirements(at_run_time)) if resolver.interpreter.applies(r)}
    bound_here = [other for other in BOUND_AT_BUILD if other in runtime and (other in used or other in base)]
    asked += requirements(bound_here if from_source else [])
    usable = {other: version for other, version in base.items() if other not in BOUND_AT_BUILD or other not in runtime}
    if not needed and all(not r.extras and satisfies(usable.get(canonical(r.name)), r) for r in asked):
        return []
    with resolver.upstream.store.scratch() as scratch:
        solver = Solver(resolver.upstream, resolver.interpreter, scratch, resolver.find_links())
        settled = {item.name: resolver.provide(solver, item) for item in needed}
        solver.problem.requirements = [*(r.name if r.url else str(r) for r in asked), *settled.values()]
        for bound in set(BOUND_AT_BUILD) - settled.keys():
            if bound in runtime:
                settled[bound] = f"{bound}=={runtime[bound].version}"
            elif bound in base:
                settled[bound] = solver.fix(bound, base[bound])
        solver.problem.overrides += settled.values()
        resolver.override(solver, settled | {requirement.name: str(requirement) for requirement in own})
        for other in base.keys() - settled.keys():
            solver.offer(other, base[other])
        # The image's own versions come first where there is no earlier pin, so that both are fetched once.
        shared = [pin for pin in runtime.values() if pin.name not in base]
        bound_pins = [runtime[bound] for bound in BOUND_AT_BUILD if bound in runtime]
        solver.prefer([*shared, *earlier, *bound_pins], same_python=resolver.same_python)
        try:
            return sorted(solver.solve().values(), key=lambda pin: pin.name)
        except NoSolution as error:
            raise _explained(resolver, name, asked, error) from error


def _explained(resolver: Resolver, name: str, asked: list[Requirement], error: NoSolution) -> Refused:
    own_build = f"make it a component with `build-only = true`, and list it in the `needs` of {name}"
    if missing := resolver.not_published(error, asked):
        hint = f"{missing.hint}. To take it from its source, {own_build}"
        return Refused(f"{name} cannot be built: {missing.message}", hint=hint)
    hint = "an entry in its `build-requires` takes the place of the source's requirement of that name"
    return Refused(
        f"the build requirements of {name} conflict: {error.message}", hint=f"{hint}. If one has no wheel, {own_build}"
    )
