"""`${{ … }}`: arithmetic and choices over a cell's variables.

Python's parser reads an expression, but Python never runs it.
"""

from __future__ import annotations

import ast
import functools
import keyword
import operator
import re
from collections.abc import Callable
from typing import Any

from imagebuilder.common.errors import suggest
from imagebuilder.model.plan import Placeholder
from imagebuilder.plan.recipe.values import (
    NUMBER,
    Invalid,
    as_boolean,
    as_number,
    as_whole,
    described,
    is_true,
    join,
    separated,
)

MAX_EXPRESSION = 400
MAX_RANGE = 16384
MAX_NUMBER = 2**80
CONSTANTS = {"true": True, "false": False, "null": None}
_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_ORDERS: dict[type, Callable[[Any, Any], bool]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def _range(first: Any, last: Any) -> list[int]:
    if as_whole(last) - as_whole(first) > MAX_RANGE:
        raise Invalid(f"a range holds at most {MAX_RANGE} numbers")
    return list(range(as_whole(first), as_whole(last)))


def _join(values: Any, separator: Any) -> Any:
    if not isinstance(values, list) or not isinstance(separator, str):
        raise Invalid("join takes a list and a separator")
    return separated(values, separator)


# Each with the number of arguments that it takes.
_FUNCTIONS: dict[str, tuple[int, Callable[..., Any]]] = {
    "min": (2, lambda a, b: min(as_number(a), as_number(b))),
    "max": (2, lambda a, b: max(as_number(a), as_number(b))),
    "int": (1, lambda value: int(as_number(value))),
    "str": (1, join),
    "range": (2, _range),
    "join": (2, _join),
}


def is_name(text: str) -> bool:
    """Return whether an expression can use this text as a name."""
    return bool(re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,59}", text)) and not keyword.iskeyword(text)


@functools.lru_cache(maxsize=4096)
def _parse(source: str) -> ast.expr:
    if len(source) > MAX_EXPRESSION:
        raise Invalid(
            f"the expression is longer than the limit of {MAX_EXPRESSION} characters",
            "name parts in `vars`",
        )
    try:
        return ast.parse(source.strip().replace("\n", " "), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise Invalid(
            f"cannot read the expression {source.strip()!r}",
            "write $${{ for a literal ${{",
        ) from error


class Evaluator:
    """Works out expressions. `look_up` gives the value of a name."""

    def __init__(self, look_up: Callable[[str], Any]) -> None:
        self.look_up = look_up

    def evaluate(self, source: str) -> Any:
        """Return the value of the text between `${{` and `}}`."""
        return self._value(_parse(source))

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=int() | float() as number) if abs(number) > MAX_NUMBER:
                raise Invalid("the number is too large")
            case ast.Constant(value=str() as text) if not text.isprintable():
                raise Invalid("text in an expression must be printable")
            case ast.Constant(value=str() | int() | float() | None):
                return node.value
            case ast.Name(id=name) if name in CONSTANTS:
                return CONSTANTS[name]
            case ast.Name(id=name):
                return self.look_up(name)
            case ast.List(elts=items):
                return [self._value(item) for item in items]
            case ast.Attribute(value=owner, attr=name):
                return self._member(owner, name)
            case ast.Subscript(value=owner, slice=index):
                return self._member(owner, self._value(index))
            case ast.IfExp(test=test, body=then, orelse=otherwise):
                if is_true(self._value(test)):
                    return self._value(then)
                return self._value(otherwise)
            case ast.BoolOp(op=ast.Or(), values=operands):
                return self._first_or_last(operands, whose_truth_is=True)
            case ast.BoolOp(op=ast.And(), values=operands):
                return self._first_or_last(operands, whose_truth_is=False)
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return not is_true(self._value(operand))
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -as_number(self._value(operand))
            case ast.BinOp(left=left, op=sign, right=right) if type(sign) in _ARITHMETIC:
                return _calculate(self._value(left), sign, self._value(right))
            case ast.Compare(left=left, ops=[ast.Eq()], comparators=[right]):
                return _equal(self._value(left), self._value(right))
            case ast.Compare(left=left, ops=[ast.NotEq()], comparators=[right]):
                return not _equal(self._value(left), self._value(right))
            case ast.Compare(left=left, ops=[order], comparators=[right]) if type(order) in _ORDERS:
                return _ORDERS[type(order)](as_number(self._value(left)), as_number(self._value(right)))
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
                return self._call(name, arguments)
        known = "names, + - * / // %, comparisons, and, or, not, `A if B else C`"
        raise Invalid(
            f"an expression cannot hold {ast.unparse(node)!r}",
            f"it takes {known}, {', '.join(_FUNCTIONS)}",
        )

    def _first_or_last(self, operands: list[ast.expr], *, whose_truth_is: bool) -> Any:
        """Return the first value with that truth, or else the last, as Python's `and` and `or` do."""
        for operand in operands:
            value = self._value(operand)
            if is_true(value) == whose_truth_is:
                break
        return value

    def _call(self, name: str, arguments: list[ast.expr]) -> Any:
        if name not in _FUNCTIONS:
            raise Invalid(f"unknown function {name!r}", suggest(name, _FUNCTIONS))
        count, function = _FUNCTIONS[name]
        if len(arguments) != count:
            noun = "argument" if count == 1 else "arguments"
            raise Invalid(f"{name} takes {count} {noun}, and is given {len(arguments)}")
        return function(*map(self._value, arguments))

    def _member(self, owner_node: ast.expr, key: Any) -> Any:
        """Return `owner.key` or `owner[key]`."""
        owner = self._value(owner_node)
        if isinstance(owner, list):
            if not 0 <= as_whole(key) < len(owner):
                raise Invalid(f"{ast.unparse(owner_node)} has {len(owner)} entries, counted from 0, and no [{key}]")
            return owner[as_whole(key)]
        if not isinstance(owner, dict):
            raise Invalid(f"{ast.unparse(owner_node)} is {described(owner)}, which has no parts")
        name = join(key)
        if not isinstance(name, str) or name not in owner:
            raise Invalid(
                f"{ast.unparse(owner_node)} has no {described(name)}",
                suggest(str(name), owner),
            )
        return owner[name]


def _calculate(left: Any, sign: ast.operator, right: Any) -> Any:
    # A port's number is not known yet, so the sum stays a placeholder.
    if isinstance(left, Placeholder) and left.kind == "port" and isinstance(sign, ast.Add):
        return Placeholder("port", port=left.port, offset=left.offset + as_whole(right))
    try:
        result = _ARITHMETIC[type(sign)](as_number(left), as_number(right))
    except ZeroDivisionError:
        raise Invalid("a division by zero") from None
    if abs(result) > MAX_NUMBER:
        raise Invalid("the number is too large")
    return result


def _equal(left: Any, right: Any) -> bool:
    """Compare as booleans or numbers if one side is one.

    Text is compared with text letter by letter, so 3.10 is not '3.1'.
    """
    if isinstance(left, bool) or isinstance(right, bool):
        return as_boolean(left) == as_boolean(right)
    if isinstance(left, int | float) or isinstance(right, int | float):
        return bool(_number_if_possible(left) == _number_if_possible(right))
    return bool(left == right)


def _number_if_possible(value: Any) -> Any:
    if isinstance(value, str) and NUMBER.fullmatch(value):
        return as_number(value)
    return value
