"""The names that one cell's expressions see, and filling those expressions in.

Only a `Scalar`, text straight from a recipe file, is ever searched for expressions. What an
expression gives, and what comes from the site or the command line, is not one.
A parameter called `typed` is a value as the recipe has it, which knows its line for an error.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from typing import Any

from imagebuilder.common.errors import suggest
from imagebuilder.common.yaml import Scalar, fail
from imagebuilder.model.plan import Text
from imagebuilder.plan.recipe.command_lines import words_of
from imagebuilder.plan.recipe.expressions import CONSTANTS, Evaluator, is_name
from imagebuilder.plan.recipe.values import (
    MAX_WORD,
    Bare,
    Invalid,
    Joined,
    as_boolean,
    as_list,
    as_number,
    as_text,
    as_whole,
    described,
    join,
)

BUILT_IN = ("arm", "files", "model", "models", "node", "nodes", "port", "results", "run", "scripts", "vllm")
MAX_CHAIN = 20
MAX_CELL_VALUES = 2_000_000
_CHARACTERS_A_VALUE = 64
# Either `$${{`, which stands for a literal `${{`, or an expression that may lack its end.
_EXPRESSION = re.compile(r"\$\$\{\{|\$\{\{(?P<source>.*?)(?P<end>\}\}|\Z)", re.DOTALL)


@contextlib.contextmanager
def blamed_on(value: object) -> Iterator[None]:
    """Turn the block's `Invalid` into a refusal that names the line of this value."""
    try:
        yield
    except Invalid as error:
        fail(value, error.message, error.hint)
    except RecursionError:
        fail(value, "the expression is nested too deeply")


def check_name(name: str, what: str) -> None:
    """Refuse a name that an expression could not use."""
    if not is_name(name):
        fail(
            name,
            f"{name!r} cannot name a {what}",
            "use letters, digits and underscores; a dash would be a minus",
        )


class Scope:
    """Fills in expressions.

    `variables` are the recipe's, which may hold expressions themselves and are worked out on first
    use. `names` are the values that are known already: the built-in ones, and those worked out.
    """

    def __init__(
        self,
        variables: dict[str, Any],
        names: dict[str, Any],
        parent: Scope | None = None,
    ) -> None:
        for name in variables:
            check_name(name, "variable")
            if name in BUILT_IN or name in CONSTANTS:
                fail(name, f"{name!r} is a built-in name", "give the variable another")
        self.variables = variables
        self.names = names
        self.parent = parent
        self.values_made = 0
        """By this scope and those below it.

        Aliases, nodes and expressions each multiply what a small file holds.
        """
        self._chain: list[str] = []  # The variables that are being worked out.
        self._evaluator = Evaluator(self._look_up)

    def with_names(self, **names: Any) -> Scope:
        """Return a scope below this one that also has these names."""
        return Scope({}, names, self)

    def _look_up(self, name: str) -> Any:
        if name in self.names:
            return self.names[name]
        if self.parent:
            return self.parent._look_up(name)
        if name in BUILT_IN:
            raise Invalid(f"{name!r} is not known here")
        if name not in self.variables:
            raise Invalid(f"unknown name {name!r}", suggest(name, {*self.variables, *self.names}))
        self.names[name] = self._work_out(name)
        return self.names[name]

    def _work_out(self, name: str) -> Any:
        chain = " → ".join([*self._chain, name])
        if name in self._chain:
            raise Invalid(f"variables go in a circle: {chain}")
        if len(self._chain) > MAX_CHAIN:
            raise Invalid(f"variables refer to each other more than {MAX_CHAIN} deep: {chain}")
        self._chain.append(name)
        value = self.value(self.variables[name])
        self._chain.pop()
        if isinstance(value, list | dict):
            join(value)  # Refuses lists that double at each step before they grow.
        return value

    def _count(self, made: Any, typed: Any) -> None:
        root = self.parent or self
        root.values_made += _size(made)
        if root.values_made > MAX_CELL_VALUES:
            fail(typed, f"written out, a cell is past the limit of {MAX_CELL_VALUES} values")

    def value(self, typed: Any) -> Any:
        """Return a value of the recipe with every expression in it filled in."""
        # A list or a mapping counts as one here, since its items are counted as they are made.
        self._count(typed if isinstance(typed, str) else None, typed)
        if isinstance(typed, dict):
            return {str(key): self.value(item) for key, item in typed.items()}
        if isinstance(typed, list):
            return [self.value(item) for item in typed]
        if not isinstance(typed, Scalar):
            return typed
        if "${{" in typed:
            with blamed_on(typed):
                return self._filled_in(typed)
        if typed.quoted:
            return str(typed)
        return Bare(typed)

    def _filled_in(self, typed: Scalar) -> Any:
        """Return text, unless `typed` is one expression and nothing else, which keeps its kind."""
        parts: list[Any] = []
        position = 0
        for found in _EXPRESSION.finditer(typed):
            if found["source"] is None:
                value = "${{"
            elif found["end"]:
                value = self._evaluator.evaluate(found["source"])
            else:
                raise Invalid("a ${{ is never closed", "write $${{ for a literal ${{")
            self._count(value, typed)
            if found.span() == (0, len(typed)):
                return value
            parts += [typed[position : found.start()], value]
            position = found.end()
        return join(*parts, typed[position:])

    def text(self, typed: Any) -> Text:
        """Return the value as text, which may hold placeholders."""
        if isinstance(typed, str) and "${{" not in typed and len(typed) <= MAX_WORD:
            self._count(typed, typed)
            return str(typed)
        with blamed_on(typed):
            return as_text(self.value(typed))

    def string(self, typed: Any) -> str:
        """Return the value as text that is known now, and so holds no placeholder."""
        text = self.text(typed)
        if not isinstance(text, str):
            fail(typed, "this cannot hold an address or a port, which are only known at launch")
        return text

    def whole(self, typed: Any, what: str, least: int = 1, most: int = 4096) -> int:
        """Return the value as a whole number in a range. `what` names it in an error."""
        with blamed_on(typed):
            number = as_whole(self.value(typed))
        if not least <= number <= most:
            fail(typed, f"{what} must be from {least} to {most}, and is {number}")
        return number

    def number(self, typed: Any, what: str, most: float = 1e9) -> float:
        """Return the value as a number from 0 to `most`. `what` names it in an error."""
        with blamed_on(typed):
            number = as_number(self.value(typed))
        if not 0 <= number <= most:
            fail(typed, f"{what} must be from 0 to {most:g}, and is {number}")
        return float(number)

    def boolean(self, typed: Any) -> bool:
        """Return the value as true or false, even if it was typed in quotes."""
        value = self.value(typed)
        if isinstance(value, str):
            value = Bare(value)
        boolean = as_boolean(value)
        if boolean is None:
            fail(typed, f"expected true or false, found {described(value)}")
        return boolean

    def words(self, command: str | list[Any]) -> list[Text]:
        """Return a command's words.

        One that gives a list becomes several, and one that gives null, none.
        """
        words: list[Text] = []
        for typed in words_of(command):
            value = self.value(typed)
            if value is not None:
                with blamed_on(typed):
                    words += map(as_text, as_list(value))
        return words


def _size(value: Any) -> int:
    """Return how many values this one counts for."""
    if isinstance(value, str):
        return 1 + len(value) // _CHARACTERS_A_VALUE
    if isinstance(value, list):
        return 1 + sum(map(_size, value))
    if isinstance(value, dict):
        return 1 + sum(map(_size, value.values()))
    if isinstance(value, Joined):
        return 1 + _size(value.parts)
    return 1
