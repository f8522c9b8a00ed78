"""The values of `[env]` and `build-args`, read as a Dockerfile reads a row of ENV lines.

A lock sorts its keys, so it holds a table's order beside it. Most tables mean the same in any order and name
variables only as `${NAME}`. Those have no order in the lock, and there every other character stands for itself.
"""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from imagebuilder.common.errors import BadInput

IN_ENV = re.compile(r"\$\{(\w+)\}")
IN_BUILD_ARGS = re.compile(r"\$\{(GPU_ARCH)\}")
"""What a table with no order can refer to."""

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
# $ORIGIN is the dynamic loader's own word, and no variable.
_TOKEN = re.compile(
    rf"(?P<literal>\$\$|\$ORIGIN\b)|\\(?P<escaped>\$)|\$(?P<bare>{_NAME})"
    rf"|\$\{{(?P<braced>{_NAME})(?:\}}|(?P<operator>:?[-+?]))|(?P<malformed>\$\{{)|(?P<end>\}})"
)
_MAX_DEPTH = 20
_MAX_LENGTH = 128 * 2**10  # Linux starts no program with a longer variable.
_AS_TEXT = "for a dollar sign that stays, write '\\$' in single quotes"


class BadVariable(BadInput):
    """A value that cannot be read. `variable` is its key in the table."""

    variable = ""


class VariableReference(NamedTuple):
    """A `$NAME` or `${NAME…}` in a value."""

    name: str
    operator: str = ""
    word: tuple[str | VariableReference, ...] = ()
    """What follows the operator in `${NAME:-word}`."""


Part = str | VariableReference


def order_to_lock(table: Mapping[str, str], unordered: re.Pattern[str]) -> list[str]:
    """Return the table's keys in order, or none if it means the same in any order."""
    changed: set[str] = set()
    for name, text in table.items():
        try:
            parts = _parse(text)
        except BadVariable:
            return list(table)
        if parts != _parse_unordered(text, unordered) or changed & set(_names(parts)):
            return list(table)
        if parts != (VariableReference(name),):
            changed.add(name)
    return []


def names_in(text: str) -> set[str]:
    """Return the variables that a value refers to, or none if it cannot be read."""
    try:
        return set(_names(_parse(text)))
    except BadVariable:
        return set()


def adds_to(name: str, text: str) -> bool:
    """Return whether a value reads that variable with no default."""
    return name in _needed(_parse(text), {})


def expand(
    table: Mapping[str, str], order: Sequence[str], unordered: re.Pattern[str], given: Mapping[str, str]
) -> dict[str, str]:
    """Return the values of a locked table. `given` has the variables that are set before it."""
    if order:
        return expand_in_order({name: table[name] for name in order}, given)
    return {name: _value(_parse_unordered(text, unordered), given) for name, text in table.items()}


def expand_in_order(table: Mapping[str, str], given: Mapping[str, str]) -> dict[str, str]:
    """Return a table's values, each of which sees `given` and the keys above it.

    A value's own name may be unset, as when a path is added to.
    """
    known = dict(given)
    for name, text in table.items():
        try:
            parts = _parse(text)
            for needed in _needed(parts, known):
                if needed != name and needed not in known:
                    raise _unknown(needed, known, table)
            known[name] = _value(parts, known)
            if len(known[name]) > _MAX_LENGTH:
                raise BadVariable(f"is longer than the limit of {_MAX_LENGTH // 2**10} KiB")
        except BadVariable as error:
            named = BadVariable(f"{name} {error.message}", hint=error.hint)
            named.variable = name
            raise named from None
    return {name: known[name] for name in table}


def _unknown(name: str, known: Mapping[str, str], table: Mapping[str, str]) -> BadVariable:
    if name in table:
        return BadVariable(f"uses ${name}, which is set only further down", hint=f"move {name} above it")
    nearest = difflib.get_close_matches(name, known, n=1, cutoff=0.8)
    remedy = f"set it above, or write ${{{name}:-default}};"
    if nearest:
        remedy = f"did you mean ${nearest[0]}?"
    return BadVariable(f"uses ${name}, which neither the base nor a line above sets", hint=f"{remedy} {_AS_TEXT}")


def _parse_unordered(text: str, reference: re.Pattern[str]) -> tuple[Part, ...]:
    parts: list[Part] = []
    for index, found in enumerate(reference.split(text)):
        if index % 2:  # `split` gives texts and names by turns.
            parts.append(VariableReference(found))
        elif found:
            parts.append(found)
    return tuple(parts)


def _parse(text: str) -> tuple[Part, ...]:
    """Split a value into references and the texts between them, of which no two are neighbours."""
    parts: list[Part] = []
    # Each `${NAME:-` whose `}` is still to come, with the parts in front of it.
    unclosed: list[tuple[VariableReference, list[Part]]] = []
    letters: list[str] = []

    def end_text() -> None:
        if joined := "".join(letters):
            parts.append(joined)
        letters.clear()

    position = 0
    for token in _TOKEN.finditer(text):
        letters.append(text[position : token.start()])
        position = token.end()
        if token["malformed"] or len(unclosed) > _MAX_DEPTH:
            hint = f"write $NAME, ${{NAME}}, ${{NAME:-default}} or ${{NAME:+text}}; {_AS_TEXT}"
            raise BadVariable("has a ${…} that cannot be read", hint=hint)
        if token["literal"] or token["escaped"] or (token["end"] and not unclosed):
            letters.append(token["escaped"] or token[0])
            continue
        end_text()
        if token["operator"]:
            unclosed.append((VariableReference(token["braced"], token["operator"]), parts))
            parts = []
        elif token["end"]:
            reference, outer = unclosed.pop()
            outer.append(reference._replace(word=tuple(parts)))
            parts = outer
        else:
            parts.append(VariableReference(token["bare"] or token["braced"]))
    if unclosed:
        raise BadVariable(f"does not close ${{{unclosed[-1][0].name}", hint="add the }")
    letters.append(text[position:])
    end_text()
    return tuple(parts)


def _names(parts: Sequence[Part]) -> Iterator[str]:
    for part in parts:
        if isinstance(part, VariableReference):
            yield part.name
            yield from _names(part.word)


def _needed(parts: Sequence[Part], known: Mapping[str, str]) -> Iterator[str]:
    """Yield the names that are read with no default."""
    for part in parts:
        if isinstance(part, str):
            continue
        if not part.operator:
            yield part.name
        elif _takes_word(part, known):
            yield from _needed(part.word, known)


def _takes_word(reference: VariableReference, known: Mapping[str, str]) -> bool:
    """Return whether the word after the operator stands in for the variable, as in a shell."""
    is_set = reference.name in known
    if reference.operator.startswith(":"):
        is_set = bool(known.get(reference.name))
    if reference.operator.endswith("+"):
        return is_set
    return not is_set


def _value(parts: Sequence[Part], known: Mapping[str, str]) -> str:
    """Return a value with its references replaced.

    An empty element of a search path means the working directory, so an unset variable takes its
    colon along.
    """
    elements: list[list[Part]] = [[]]
    for part in parts:
        if isinstance(part, VariableReference):
            elements[-1].append(part)
        else:
            first, *others = part.split(":")
            elements[-1].append(first)
            elements += [[other] for other in others]
    kept = []
    for element in elements:
        text = _joined(element, known)
        if text or not any(isinstance(part, VariableReference) and not part.operator for part in element):
            kept.append(text)
    return ":".join(kept)


def _joined(parts: Sequence[Part], known: Mapping[str, str]) -> str:
    return "".join(_substituted(part, known) for part in parts)


def _substituted(part: Part, known: Mapping[str, str]) -> str:
    if isinstance(part, str):
        return part
    if not part.operator or not _takes_word(part, known):
        return known.get(part.name, "")
    word = _joined(part.word, known)
    if part.operator.endswith("?"):
        raise BadVariable(f"needs ${part.name}: {word or 'it is not set'}")
    return word
