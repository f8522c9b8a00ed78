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
    """Return the wheels to install for a component's build.

    The base's tools stay where they are good enough, and are replaced for this build where not.
    `from_source` and `at_run_time` are the source's requirements for its build and its use, `needed`
    are the components that it `needs`, and `runtime` has the wheels of the image.
    """
    from_target = requirements(resolver.target.components[name].build_requires)
    asked = _asked(resolver, from_target, from_source)
    base = resolver.base_versions()
    # The image's own torch and its like, which the build must use in place of the base's.
    bound = [other for other in BOUND_AT_BUILD if other in runtime]
    if from_source:
        # A setup.py often imports torch without listing it.
        used = _names_that_apply(resolver, [*asked, *requirements(at_run_time)])
        asked += requirements([other for other in bound if other in used or other in base])
    usable = {other: version for other, version in base.items() if other not in bound}
    if not needed and all(_is_met_by(usable, requirement) for requirement in asked):
        return []

    with resolver.upstream.store.scratch() as scratch:
        solver = Solver(resolver.upstream, resolver.interpreter, scratch, resolver.find_links())
        settled = {item.name: resolver.provide(solver, item) for item in needed}
        solver.problem.requirements = [*map(_for_the_index, asked), *settled.values()]
        for other in set(BOUND_AT_BUILD) - settled.keys():
            if other in runtime:
                settled[other] = f"{other}=={runtime[other].version}"
            elif other in base:
                settled[other] = solver.fix(other, base[other])
        solver.problem.overrides += settled.values()
        resolver.override(solver, settled | {each.name: str(each) for each in from_target})
        for other in base.keys() - settled.keys():
            solver.offer(other, base[other], resolver.extras_requirements(other))

        # Of several pins for a name the last counts. Where there is no earlier one, the build takes
        # the image's version, so that it is fetched once for both.
        of_image = [pin for pin in runtime.values() if pin.name not in base]
        bound_pins = [runtime[other] for other in bound]
        solver.prefer([*of_image, *earlier, *bound_pins], same_python=resolver.same_python)
        try:
            return sorted(solver.solve().values(), key=lambda pin: pin.name)
        except NoSolution as error:
            raise _explained(resolver, name, asked, error) from error


def _asked(
    resolver: Resolver,
    from_target: list[Requirement],
    from_source: list[str],
) -> list[Requirement]:
    """Return the build requirements that apply.

    The target's replace the source's of the same name.
    """
    overruled = {requirement.name for requirement in from_target}
    kept = [each for each in requirements(from_source) if canonical(each.name) not in overruled]
    return [each for each in (*from_target, *kept) if resolver.interpreter.applies(each)]


def _names_that_apply(resolver: Resolver, listed: list[Requirement]) -> set[str]:
    return {canonical(each.name) for each in listed if resolver.interpreter.applies(each)}


def _is_met_by(versions: Mapping[str, str], requirement: Requirement) -> bool:
    if requirement.extras:
        return False  # Only the resolver can tell what an extra needs.
    return satisfies(versions.get(canonical(requirement.name)), requirement)


def _for_the_index(requirement: Requirement) -> str:
    """Return the line for the resolver, which is to follow no URL that a source names."""
    if requirement.url:
        return requirement.name
    return str(requirement)


def _explained(
    resolver: Resolver,
    name: str,
    asked: list[Requirement],
    error: NoSolution,
) -> Refused:
    own_build = f"make it a component with `build-only = true`, and list it in the `needs` of {name}"
    missing = resolver.not_published(error, asked)
    if missing:
        hint = f"{missing.hint}. To take it from its source, {own_build}"
        return Refused(f"{name} cannot be built: {missing.message}", hint=hint)
    hint = "an entry in its `build-requires` takes the place of the source's requirement of that name"
    return Refused(
        f"the build requirements of {name} conflict: {error.message}",
        hint=f"{hint}. If one has no wheel, {own_build}",
    )
