"""Word expansion: quotes, variables, defaults, arrays and field splitting."""

from __future__ import annotations

import fnmatch
import re

from tree_sitter import Node

from imagebuilder.audit.findings import Place
from imagebuilder.audit.shell.syntax import ShellSource
from imagebuilder.audit.shell.templates import Concatenation, Parameter, Quoted, Template, quoted_template
from imagebuilder.audit.shell.variables import ARGUMENTS, Branch, Pick, Variables, look_up
from imagebuilder.audit.words import OPEN, Word, unknown

_OPTION = re.compile(r"--[\w-]+=")
_BARE = re.compile(r"\$\w+")
# Past these a value is unknown, so that a script which doubles a variable again and again stays cheap.
_MOST_CHARACTERS = 65536
_MOST_WORDS = 1024
_LONGEST_TRIMMED = 512


class Expander:
    """Expands the nodes of one source into words, for one pick of the variables' values."""

    __slots__ = ("branch", "pick", "source", "variables")

    def __init__(self, source: ShellSource, variables: Variables, branch: Branch, pick: Pick) -> None:
        self.source = source
        self.variables = variables
        self.branch = branch
        self.pick = pick

    def words(self, nodes: list[Node]) -> list[Word]:
        """Expand a command's nodes into its words."""
        words: list[Word] = []
        for node in nodes:
            if node.type != "comment":
                words += self._fields(self.source.template(node), quoted=False)
        return words[:_MOST_WORDS]

    def scalar(self, node: Node) -> Word:
        """Expand a node into one word, as on the right of an assignment."""
        return self._joined(self._fields(self.source.template(node), quoted=True), node, " ")

    def _fields(self, template: Template, *, quoted: bool) -> list[Word]:
        """Expand one template. Unless it is quoted, a variable's value is split at white space."""
        if isinstance(template, Quoted):
            return self._interpolated(template)
        if isinstance(template, Parameter):
            words = self._parameter(template)
            if quoted:
                return words
            return [word.with_text(part) for word in words for part in word.text.split()]
        if isinstance(template, Concatenation):
            return self._concatenated(template, quoted)
        return [template]

    def heredoc(self, redirect: Node) -> Word | None:
        """Return the text of a here-document."""
        parts = {child.type: child for child in redirect.children}
        if (body := parts.get("heredoc_body")) is None:
            return None
        delimiter = self.source.of(parts.get("heredoc_start", body))
        if not delimiter.replace("-", "_").isidentifier():  # A quoted delimiter turns expansion off.
            return Word(self.source.of(body), self._place(body))
        template = quoted_template(self.source, body, body.start_byte, body.end_byte)
        word = self._joined(self._interpolated(template), body, " ")
        return word._replace(place=self._place(body))

    def _place(self, node: Node) -> Place:
        return self.source.place(node.start_byte)

    def _joined(self, words: list[Word], node: Node, separator: str = "") -> Word:
        if len(words) == 1:
            return words[0]
        text = separator.join([word.text for word in words])
        if len(text) > _MOST_CHARACTERS:
            return Word(unknown(self.source.of(node)), self._place(node))
        script = None
        if any(word.script for word in words):
            script = separator.join([word.script or word.text for word in words])
        via = {step: None for word in words for step in word.via}
        return Word(text, self._place(node), tuple(via), script)

    def _interpolated(self, template: Quoted) -> list[Word]:
        """Expand the inside of double quotes, or of a here-document."""
        if len(template.parts) == 1:  # "$@" stays several words.
            return self._fields(template.parts[0], quoted=True)
        words = []
        for part in template.parts:
            if isinstance(part, Word):
                words.append(part)
            else:
                words.append(self._joined(self._fields(part, quoted=True), part.node, " "))
        return [self._joined(words, template.node)]

    def _concatenated(self, template: Concatenation, quoted: bool) -> list[Word]:
        """Expand parts that touch. A part that splits into words starts a new word at each split."""
        fields: list[list[Word]] = [[]]
        for part in template.parts:
            words = self._fields(part, quoted=quoted)
            fields[-1] += words[:1]
            fields += [[word] for word in words[1:]]
        words = [self._joined(parts, template.node) for parts in fields if parts]
        if len(fields[0]) == 2 and _OPTION.fullmatch(fields[0][0].text):  # The value of `--branch=$REF` is REF's.
            words[0] = words[0]._replace(place=fields[0][1].place)
        return words

    def _parameter(self, parameter: Parameter) -> list[Word]:
        """Expand `$NAME` or `${NAME…}`."""
        value = self._value(parameter.name, parameter.index)
        if value is not None and not parameter.operator:
            return value
        node, text, name = parameter.node, parameter.text, parameter.name
        index, operator, operand = parameter.index, parameter.operator, parameter.operand
        empty = value is None or (operator.startswith(":") and not any(word.text for word in value))
        action = operator.lstrip(":")
        if action in ("-", "=") and (empty or _handed_on(value)):
            default = self._operand(node, operand)
            return [word._replace(via=((name, self._place(node)), *word.via)) for word in default]
        if action == "+":
            if empty:
                return [Word("", self._place(node))]
            return self._operand(node, operand)
        if value is None:
            if action in ("", "?") and not operand:
                text = f"${name}"  # So `$X`, `${X}` and `${X:?}` are the same unknown.
            return [Word(unknown(text), self._place(node))]
        if operator == ":" and (name in "@*" or index == "@") and operand.isdecimal():
            start = int(operand)
            if name in "@*":  # Arguments count from 1.
                start = max(start - 1, 0)
            return value[start:]
        if action in ("-", "=", "?"):
            return value
        words = []
        for word in value:
            edited = _edited(word.text, operator, operand)
            if edited is None:
                edited = unknown(text)
            words.append(word.with_text(edited))
        return words

    def _value(self, name: str, index: str) -> list[Word] | None:
        """Return the words of a variable or an argument, or None if they are not known."""
        positional = name.isdecimal() or name in "@*"
        words = look_up(self.variables.get(ARGUMENTS if positional else name), self.branch, self.pick)
        if words is None or name == "0" or (index and index not in "@*" and not index.isdecimal()):
            return None
        if name in "@*":
            return words
        if positional:
            return words[int(name) - 1 : int(name)]
        if index not in ("@", "*"):
            words = words[int(index or 0) : int(index or 0) + 1]
        return [Word(word.text, word.place, ((name, word.place), *word.via), word.script) for word in words]

    def _operand(self, node: Node, text: str) -> list[Word]:
        """Expand what follows the operator in `${NAME:-operand}`."""
        start = node.end_byte - 1 - len(text.encode())
        children = [child for child in node.named_children if child.start_byte >= start]
        if len(children) == 1:
            return self._fields(self.source.template(children[0]), quoted=True)
        return [self._joined([self.scalar(child) for child in children], node)]


def _handed_on(value: list[Word] | None) -> bool:
    """Return whether the value is just a variable of the caller's, so that a default says more."""
    return value is not None and len(value) == 1 and not value[0].known and bool(_BARE.fullmatch(value[0].shown))


def _edited(value: str, operator: str, operand: str) -> str | None:
    """Apply `${NAME%.git}` or one of its kin. Return None where the result is not certain."""
    operand_is_plain = not any(special in operand for special in "$\\\"'`")
    if OPEN in value or not operand_is_plain or len(value) > _LONGEST_TRIMMED:
        return None
    if operator == ",,":
        return value.lower()
    if operator == "^^":
        return value.upper()
    if operator[0] in "#%":
        return _trimmed(value, operator, operand)
    if operator[0] == "/":
        return _replaced(value, operator, operand)
    return _substring(value, operand)


def _trimmed(value: str, operator: str, pattern: str) -> str:
    """Remove a matching prefix (`#`) or suffix (`%`): the shortest, or if doubled the longest."""
    lengths = range(len(value) + 1)
    if len(operator) == 2:
        lengths = lengths[::-1]
    for length in lengths:
        if operator[0] == "#":
            removed, kept = value[:length], value[length:]
        else:
            cut = len(value) - length
            kept, removed = value[:cut], value[cut:]
        if fnmatch.fnmatchcase(removed, pattern):
            return kept
    return value


def _replaced(value: str, operator: str, operand: str) -> str | None:
    old, _, new = operand.partition("/")
    if not re.fullmatch(r"[^*?\[#%]+", old):  # Patterns are not followed.
        return None
    if operator == "//":
        return value.replace(old, new)
    return value.replace(old, new, 1)


def _substring(value: str, operand: str) -> str | None:
    bounds = re.fullmatch(r"(\d+)(?::(\d+))?", operand)
    if not bounds:
        return None
    start, length = bounds.groups()
    rest = value[int(start) :]
    if length:
        return rest[: int(length)]
    return rest
