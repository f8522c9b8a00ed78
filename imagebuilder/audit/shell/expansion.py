"""Word expansion: quotes, variables, defaults, arrays and field splitting."""

from __future__ import annotations

import fnmatch
import re

from tree_sitter import Node

from imagebuilder.audit.findings import Place
from imagebuilder.audit.shell.syntax import ShellSource
from imagebuilder.audit.shell.variables import ARGUMENTS, Branch, Pick, Variables, look_up
from imagebuilder.audit.words import OPEN, Word, unknown

_PLAIN = frozenset({"word", "number", "test_operator", "extglob_pattern", "regex", "variable_name"})
_PARAMETERS = frozenset({"simple_expansion", "expansion"})
_SUBSTITUTIONS = frozenset({"command_substitution", "process_substitution", "arithmetic_expansion"})
_PARAMETER = re.compile(r"(?s)(?!.*\d{99})\$\{?(\w+|[@*])(?:\[([^\]]*)\])?(:?[-=+?]|##?|%%?|//?|,,|\^\^|:)?(.*?)\}?")
_OPTION = re.compile(r"--[\w-]+=")
_BARE = re.compile(r"\$\w+")
_ESCAPE = re.compile(r"(?s)\\(.)")
_ESCAPE_IN_QUOTES = re.compile(r'\\([$`"\\])')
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
        return [word for node in nodes if node.type != "comment" for word in self.fields(node)][:_MOST_WORDS]

    def scalar(self, node: Node) -> Word:
        """Expand a node into one word, as on the right of an assignment."""
        return self._joined(self.fields(node, quoted=True), node, " ")

    def fields(self, node: Node, *, quoted: bool = False) -> list[Word]:
        """Expand one node. Unless it is quoted, a variable's value is split at white space."""
        kind = node.type
        if kind == "command_name":
            return self.words(node.children)
        if kind == "string":
            return self._interpolated(node, node.start_byte + 1, node.end_byte - 1)
        if kind == "concatenation":
            return self._concatenated(node, quoted)
        if kind in _PARAMETERS:
            words = self._parameter(node)
            if quoted:
                return words
            return [word.with_text(part) for word in words for part in word.text.split()]
        text = self.source.of(node)
        if kind in _SUBSTITUTIONS or (kind in _PLAIN and "$" in text.replace("\\$", "")):
            text = unknown(text)
        elif kind in ("raw_string", "ansi_c_string"):
            script = self.source.with_continuations(node.start_byte + 1, node.end_byte - 1)
            return [Word(text[text.index("'") + 1 : -1], self._place(node), (), script)]
        elif "\\" in text:
            text = _ESCAPE.sub(r"\1", text.replace("\\\n", ""))
        return [Word(text, self._place(node))]

    def heredoc(self, redirect: Node) -> Word | None:
        """Return the text of a here-document."""
        parts = {child.type: child for child in redirect.children}
        if (body := parts.get("heredoc_body")) is None:
            return None
        delimiter = self.source.of(parts.get("heredoc_start", body))
        if not delimiter.replace("-", "_").isidentifier():  # A quoted delimiter turns expansion off.
            return Word(self.source.of(body), self._place(body))
        word = self._joined(self._interpolated(body, body.start_byte, body.end_byte), body, " ")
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

    def _interpolated(self, node: Node, start: int, end: int) -> list[Word]:
        """Expand the inside of double quotes, or of a here-document."""
        inner = [child for child in node.named_children if child.type not in ("string_content", "heredoc_content")]
        parts: list[Word] = []
        for child in inner:
            # The grammar counts white space before a `$` as part of the expansion.
            text = self.source.data[child.start_byte : child.end_byte]
            parts += self._literal(node, start, child.end_byte - len(text.lstrip(b" \t\n\\")))
            words = self.fields(child, quoted=True)
            start = child.end_byte
            if len(inner) == 1 and not parts and start == end:  # "$@" stays several words.
                return words
            parts.append(self._joined(words, child, " "))
        return [self._joined(parts + self._literal(node, start, end), node)]

    def _literal(self, node: Node, start: int, end: int) -> list[Word]:
        if start >= end:
            return []
        text = self.source.with_continuations(start, end) or self.source.data[start:end].decode(errors="replace")
        if "\\" not in text:
            return [Word(text, self._place(node))]
        script = _ESCAPE_IN_QUOTES.sub(r"\1", text)
        return [Word(script.replace("\\\n", ""), self._place(node), (), script)]

    def _concatenated(self, node: Node, quoted: bool) -> list[Word]:
        """Expand parts that touch. A part that splits into words starts a new word at each split."""
        fields: list[list[Word]] = [[]]
        for child in node.children:
            words = self.fields(child, quoted=quoted)
            fields[-1] += words[:1]
            fields += [[word] for word in words[1:]]
        words = [self._joined(parts, node) for parts in fields if parts]
        if len(fields[0]) == 2 and _OPTION.fullmatch(fields[0][0].text):  # The value of `--branch=$REF` is REF's.
            words[0] = words[0]._replace(place=fields[0][1].place)
        return words

    def _parameter(self, node: Node) -> list[Word]:
        """Expand `$NAME` or `${NAME…}`."""
        text = self.source.of(node).lstrip(" \t\n\\")
        match = _PARAMETER.fullmatch(text)
        if not match:
            return [Word(unknown(text), self._place(node))]
        name, index, operator, operand = match.groups("")
        value = self._value(name, index)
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
        if not operator or action in ("-", "=", "?"):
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
            return self.fields(children[0], quoted=True)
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
