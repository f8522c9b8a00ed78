"""A word as it is written, read from the syntax tree once.

A command is expanded for each caller and for each value of its variables, and only the variables differ.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from tree_sitter import Node

from imagebuilder.audit.findings import Place
from imagebuilder.audit.words import Word, unknown

if TYPE_CHECKING:
    from imagebuilder.audit.shell.syntax import ShellSource

_PLAIN = frozenset({"word", "number", "test_operator", "extglob_pattern", "regex", "variable_name"})
_PARAMETERS = frozenset({"simple_expansion", "expansion"})
_SUBSTITUTIONS = frozenset({"command_substitution", "process_substitution", "arithmetic_expansion"})
_CONTENTS = frozenset({"string_content", "heredoc_content"})
_PARAMETER = re.compile(r"(?s)\$\{?(\w+|[@*])(?:\[([^\]]*)\])?(:?[-=+?]|##?|%%?|//?|,,|\^\^|:)?(.*?)\}?")
_LONG_NUMBER = re.compile(r"\d{99}")
_ESCAPE = re.compile(r"(?s)\\(.)")
_ESCAPE_IN_QUOTES = re.compile(r'\\([$`"\\])')


@dataclass(slots=True)
class Parameter:
    """`$NAME` or `${NAME[index]:-operand}`."""

    node: Node
    text: str
    name: str
    index: str
    operator: str
    operand: str


@dataclass(slots=True)
class Quoted:
    """The inside of double quotes, or of a here-document."""

    node: Node
    parts: list[Template]


@dataclass(slots=True)
class Concatenation:
    """Parts that touch."""

    node: Node
    parts: list[Template]


Template: TypeAlias = Word | Parameter | Quoted | Concatenation
"""What no variable can change is a word already."""


def template_of(source: ShellSource, node: Node) -> Template:
    """Read one word of the source."""
    kind = node.type
    if kind == "string":
        return quoted_template(source, node, node.start_byte + 1, node.end_byte - 1)
    if kind == "command_name" and node.child_count == 1:
        return template_of(source, node.children[0])
    if kind in ("concatenation", "command_name"):
        return Concatenation(node, [template_of(source, child) for child in node.children])
    if kind in _PARAMETERS:
        return _parameter(source, node)
    text = source.of(node)
    place = source.place(node.start_byte)
    if kind in _SUBSTITUTIONS or ("$" in text and kind in _PLAIN and "$" in text.replace("\\$", "")):
        text = unknown(text)
    elif kind in ("raw_string", "ansi_c_string"):
        script = source.with_continuations(node.start_byte + 1, node.end_byte - 1)
        return Word(text[text.index("'") + 1 : -1], place, (), script)
    elif "\\" in text:
        text = _ESCAPE.sub(r"\1", text.replace("\\\n", ""))
    return Word(text, place)


def quoted_template(source: ShellSource, node: Node, start: int, end: int) -> Quoted:
    """Read the part of a node that is inside double quotes, or a here-document's body."""
    place = source.place(node.start_byte)
    parts: list[Template] = []
    for child in node.named_children:
        if child.type in _CONTENTS:
            continue
        # The grammar counts white space before a `$` as part of the expansion.
        child_end = child.end_byte
        child_start = child_end - len(source.data[child.start_byte : child_end].lstrip(b" \t\n\\"))
        if start < child_start:
            parts.append(_literal(source, start, child_start, place))
        parts.append(template_of(source, child))
        start = child_end
    if start < end:
        parts.append(_literal(source, start, end, place))
    return Quoted(node, parts)


def _literal(source: ShellSource, start: int, end: int, place: Place) -> Word:
    text = source.with_continuations(start, end) or source.data[start:end].decode(errors="replace")
    if "\\" not in text:
        return Word(text, place)
    script = _ESCAPE_IN_QUOTES.sub(r"\1", text)
    return Word(script.replace("\\\n", ""), place, (), script)


def _parameter(source: ShellSource, node: Node) -> Parameter | Word:
    text = source.of(node).lstrip(" \t\n\\")
    match = _PARAMETER.fullmatch(text)
    if not match or _LONG_NUMBER.search(text):
        return Word(unknown(text), source.place(node.start_byte))
    return Parameter(node, text, *match.groups(""))
