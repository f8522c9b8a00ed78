"""Shell variables, with every value that a conditional can leave in them.

A value stays unevaluated until a call needs it.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache
from typing import TypeAlias

from imagebuilder.audit.shell.hints import hints_in
from imagebuilder.audit.words import Word

ARGUMENTS = "@"
"""The name under which $1, $2 and so on are kept."""
# Of the values that a variable may have, only the weightiest count. `X=""` waits to be filled in.
# An option that overrides a default is like an environment variable that does: we check the default.
PLACEHOLDER, FROM_OPTION, ORDINARY = range(3)
MOST_ALTERNATIVES = 32
_ALWAYS = -1  # The cache key of a value that is the same for every pick.
_MENTION = re.compile(r"\$\{?([A-Za-z_]\w*|[1-9@*])")

# The arms that enclose a statement: which conditional, which arm, and how many arms it has if one must be taken.
Branch: TypeAlias = tuple[tuple[int, int, int], ...]
Variables: TypeAlias = "dict[str, AssignedValue]"


def exclusive(one: Branch, other: Branch) -> bool:
    """Return whether no run of the script reaches both branches."""
    for mine, theirs in zip(one, other, strict=False):
        if mine != theirs:
            return mine[0] == theirs[0]
    return False


class Pick:
    """Which of their possible values variables take, and how many there were to pick from."""

    __slots__ = ("count", "index")

    def __init__(self, index: int = 0) -> None:
        self.index = index
        self.count = 1

    def among(self, count: int) -> int:
        """Return which of `count` alternatives to take, and remember that there were so many."""
        self.count = max(self.count, count)
        return self.index % count


class AssignedValue:
    """One assignment. A scalar is a list of one word."""

    __slots__ = ("_compute", "_hints", "_values", "appends", "branch", "previous", "seen", "text", "weight")

    def __init__(
        self,
        compute: Callable[[Pick], list[Word]],
        text: str,
        seen: Variables,
        branch: Branch = (),
        previous: AssignedValue | None = None,
    ) -> None:
        """`text` is how it is written, and `seen` the variables that this mentions."""
        self._compute = compute
        self._values: dict[int, tuple[list[Word], int]] = {}
        self._hints: int | None = None
        self.text = text
        self.seen = seen
        self.branch = branch
        self.previous = previous
        self.weight = ORDINARY
        self.appends = False

    def value(self, pick: Pick) -> list[Word]:
        """Return the words for this pick, computing them only once."""
        known = self._values.get(_ALWAYS) or self._values.get(pick.index)
        if known is None:
            inner = Pick(pick.index)
            known = (self._compute(inner), inner.count)
            if inner.count == 1:
                self._values[_ALWAYS] = known
            else:
                self._values[pick.index] = known
        words, alternatives = known
        pick.among(alternatives)
        return words

    @property
    def hints(self) -> int:
        """What the value could be about, with any earlier value that may survive."""
        if self._hints is None:
            self._hints = hints_of(self.text, self.seen)
            if self.previous and (self.branch or self.appends):
                self._hints |= self.previous.hints
        return self._hints


def hints_of(text: str, variables: Variables) -> int:
    """Return the hints in this text and in everything that it can expand to."""
    hints = hints_in(text)
    for binding in captured(variables, text).values():
        hints |= binding.hints
    return hints


def constant(words: list[Word]) -> AssignedValue:
    """Return a value that is already expanded."""
    return AssignedValue(lambda _: words, " ".join(word.text for word in words), {})


def look_up(binding: AssignedValue | None, branch: Branch, pick: Pick) -> list[Word] | None:
    """Return the value that a use in this branch sees, or None if nothing in the files sets it."""
    if binding is None:
        return None
    if not binding.branch:
        return binding.value(pick)
    possible = _reaching(binding, branch)
    if not possible:
        return None
    if len(possible) > 1:
        weight = max(each.weight for each in possible)
        possible = [each for each in possible if each.weight == weight]
    # The list is newest first, and the first pick is the oldest.
    return possible[-1 - pick.among(len(possible))].value(pick)


def _reaching(binding: AssignedValue | None, branch: Branch) -> list[AssignedValue]:
    """Return the assignments whose value can reach this branch, newest first."""
    possible: list[AssignedValue] = []
    assigned_arms: dict[int, set[int]] = {}
    while binding is not None and len(possible) <= MOST_ALTERNATIVES:
        where = binding.branch
        # What one arm appends is taken as always appended: the longest list is the one worth checking.
        if possible and possible[-1].appends and not exclusive(where, possible[-1].branch):
            break
        if where == branch[: len(where)]:  # It surely happened, so it hides all earlier ones.
            possible.append(binding)
            break
        if not exclusive(where, branch):
            possible.append(binding)
            conditional, arm, arms = where[-1]
            assigned_arms.setdefault(conditional, set()).add(arm)
            # Once every arm has assigned, nothing earlier survives either.
            if len(assigned_arms[conditional]) == arms and where[:-1] == branch[: len(where) - 1]:
                break
        binding = binding.previous
    return possible


@lru_cache(maxsize=8192)
def mentions(text: str) -> frozenset[str]:
    """Return the names of the variables in this text, with ARGUMENTS for any positional one."""
    names = set()
    for name in _MENTION.findall(text):
        if name[0].isalpha() or name[0] == "_":
            names.add(name)
        else:
            names.add(ARGUMENTS)
    return frozenset(names)


def captured(variables: Variables, text: str) -> Variables:
    """Return the variables that this text can see now, for expanding it later."""
    if "$" not in text:
        return {}
    return {name: variables[name] for name in variables.keys() & mentions(text)}
