"""Following requirements from what a target asks for to all that this brings."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import msgspec
from packaging.requirements import Requirement

from imagebuilder.common.text import canonical
from imagebuilder.model.interpreter import Interpreter, requirements


class Requirer(NamedTuple):
    """A distribution, with its requirements as its metadata has them."""

    version: str | None
    requires: list[str]


class Ask(msgspec.Struct, frozen=True):
    """One requirement for a package."""

    requirement: str
    chain: tuple[str, ...]
    """Who has the requirement, who asked for that one, and so on up to a key of the target."""


class RequirementGraph:
    """The requirements that hold among some distributions, with extras and markers taken into account."""

    def __init__(self, interpreter: Interpreter, distributions: Mapping[str, Requirer]) -> None:
        self._interpreter = interpreter
        self._distributions = distributions
        self._visited: set[tuple[str, str]] = set()
        self.asks: dict[str, list[Ask]] = collections.defaultdict(list)

    def follow(self, roots: Iterable[tuple[str, str]]) -> None:
        """Add all that follows from some requirements, each given with its origin.

        The search is breadth first, so each chain is a shortest one.
        """
        waiting: collections.deque[tuple[Requirement, tuple[str, ...]]] = collections.deque()
        for line, origin in roots:
            waiting += [(each, (origin,)) for each in requirements([line]) if self._interpreter.applies(each)]
        while waiting:
            requirement, chain = waiting.popleft()
            self.asks[canonical(requirement.name)].append(Ask(_without_marker(requirement), chain))
            waiting += self._brought_by(requirement, chain)

    def _brought_by(
        self, requirement: Requirement, chain: tuple[str, ...]
    ) -> Iterator[tuple[Requirement, tuple[str, ...]]]:
        name = canonical(requirement.name)
        distribution = self._distributions.get(name)
        if distribution is None:
            return
        for extra in ("", *sorted(map(canonical, requirement.extras))):
            if (name, extra) in self._visited:
                continue
            self._visited.add((name, extra))
            label = _label(name, extra, distribution.version)
            for needed in requirements(distribution.requires):
                is_for_all = bool(extra) and self._interpreter.applies(needed)
                if self._interpreter.applies(needed, extra) and not is_for_all:
                    yield needed, (label, *chain)


def _label(name: str, extra: str, version: str | None) -> str:
    if extra:
        name += f"[{extra}]"
    return f"{name} {version or ''}".rstrip()


def _without_marker(requirement: Requirement) -> str:
    """Return a requirement without its marker, which holds, and without its URL, which may carry a login."""
    extras = ""
    if requirement.extras:
        extras = f"[{','.join(sorted(requirement.extras))}]"
    return f"{requirement.name}{extras}{requirement.specifier}"
