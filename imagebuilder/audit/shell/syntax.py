"""tree-sitter's syntax tree, reduced to the statements that decide what a script calls.

The grammar nests `&&`, `||`, `|` and redirections in an order that is not the shell's, so a chain is flattened and
grouped again here. Words stay tree nodes until they are expanded: most never are.
"""

from __future__ import annotations

import bisect
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import TypeAlias

import tree_sitter_bash
from tree_sitter import Language, Node, Parser, Tree

from imagebuilder.audit.findings import Place
from imagebuilder.audit.shell.hints import hints_in, may_fetch
from imagebuilder.audit.shell.templates import Template, template_of

# Substitutions are searched only in statements that could hold a call worth following.
_WORTH_FOLLOWING = (
    *("curl", "wget", "docker", "podman", "srun", "pip install", "pip3 install", "download"),
    *("git clone", " pull", " checkout ", " merge ", " rebase ", " reset "),
)
_NOTABLE_SUBSTITUTION = re.compile("|".join(_WORTH_FOLLOWING).encode())
_NOTABLE = re.compile(rb"\b(git|install|curl|wget|docker|podman|enroot|srun|patch|source|download)\b")
_DEFAULT_WITH_OPERATORS = re.compile(rb"\$\{\w+:?[-=?+](?:[^{}$\n]|\$\w|\$\{\w+\})*\}")
_OPERATORS_AS_LETTERS = bytes.maketrans(b";&|<>()", b"_______")
_REDIRECT_AFTER_HEREDOC = re.compile(rb"(<<-? ?[\"']?\w+[\"']?)((?: +\d?>&?\S+)+)(?= *[|&;])")
# The grammar silently ends the word `$A/$B/c` after its second `$`. With braces it does not.
_VARIABLE_INSIDE_A_WORD = re.compile(rb"""\$(?<=[^\s"'\\$(=]\$)([A-Za-z_]\w*|\d)(?=[^\s"'\w;&|)<>])""")
_CHAINS = frozenset({"list", "pipeline", "redirected_statement"})
_OPERATORS = frozenset({"&&", "||", "|", "|&"})
_REDIRECTS = frozenset({"file_redirect", "heredoc_redirect", "herestring_redirect"})
_GROUPS = frozenset({"program", "compound_statement", "do_group", "variable_assignments", "ERROR"})


@cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_bash.language()))


def parse_shell(data: bytes) -> Tree:
    """Parse shell with tree-sitter's Bash grammar."""
    return _parser().parse(data)


def _plainer(data: bytes) -> bytes:
    """Blank out valid shell that the grammar rejects.

    The length stays the same, so words can still be read from the original.
    """
    data = _DEFAULT_WITH_OPERATORS.sub(lambda found: found[0].translate(_OPERATORS_AS_LETTERS), data)
    return _REDIRECT_AFTER_HEREDOC.sub(lambda found: found[1] + b" " * len(found[2]), data)


class ShellSource:
    """Some shell text, and the lines of the file that it stands on.

    `line_at` gives the line of a character where counting newlines would not, as in
    a Dockerfile's joined lines.
    """

    def __init__(self, path: str, text: str, first_line: int = 1, line_at: Callable[[int], int] | None = None) -> None:
        self.path = path
        self.text = text
        self._written = text.encode(errors="replace") + b"\n"
        self.data = _VARIABLE_INSIDE_A_WORD.sub(rb"${\1}", self._written)
        self.hints = hints_in(text)
        self.may_substitute = ("(" in text or "`" in text) and any(map(text.__contains__, _WORTH_FOLLOWING))
        self._first_line = first_line
        self._line_at = line_at
        self._templates: dict[int, Template] = {}

    @cached_property
    def root(self) -> Node:
        """The syntax tree."""
        root = parse_shell(self.data).root_node
        if root.has_error and (plainer := _plainer(self.data)) != self.data:
            return parse_shell(plainer).root_node
        return root

    @cached_property
    def statements(self) -> list[Statement]:
        """The statements at the top level."""
        return to_statements(self, self.root.named_children)

    @cached_property
    def compares_hashes(self) -> bool:
        """Whether a test in it could be what pins a clone or a download."""
        return b"rev-parse" in self.data or b"sha256sum" in self.data or b"sha512sum" in self.data

    @cached_property
    def _line_ends(self) -> list[int]:
        return [end.start() for end in re.finditer(b"\n", self.data)]

    @cached_property
    def _braced(self) -> list[int]:
        """Where `data` has two braces more than what was written."""
        found = _VARIABLE_INSIDE_A_WORD.finditer(self._written)
        return [variable.start() + 2 * index for index, variable in enumerate(found)]

    def place(self, offset: int) -> Place:
        """Return the file and line of a byte offset into `data`."""
        if self._line_at is None:
            return Place(self.path, self._first_line + bisect.bisect_left(self._line_ends, offset))
        offset -= 2 * bisect.bisect_left(self._braced, offset)
        if not self.text.isascii():
            offset = len(self._written[:offset].decode(errors="ignore"))
        return Place(self.path, self._line_at(offset))

    def of(self, node: Node) -> str:
        """Return the text of a node."""
        return self.data[node.start_byte : node.end_byte].decode(errors="replace")

    def template(self, node: Node) -> Template:
        """Return a word as it is written."""
        template = self._templates.get(node.id)
        if template is None:
            template = self._templates[node.id] = template_of(self, node)
        return template

    @cached_property
    def first_error(self) -> Place | None:
        """Where the parser first had to guess, if anything that we look for comes after it."""
        node = self.root
        if not node.has_error:
            return None
        while inner := next((child for child in node.children if child.has_error), None):
            node = inner
        line_start = self.data.rfind(b"\n", 0, node.start_byte) + 1
        if not _NOTABLE.search(self.data, line_start):
            return None
        return self.place(node.start_byte)

    def with_continuations(self, start: int, end: int) -> str | None:
        """Return part of a Dockerfile's joined line with the file's line breaks, or None if it has none."""
        if self._line_at is None:
            return None
        line = self.place(start).line
        if not line or line == self.place(end).line or b"\n" in self.data[start:end]:
            return None
        parts = []
        for word in re.finditer(rb"\s*\S+\s*", self.data[start:end]):
            breaks = self.place(start + word.start()).line - line
            parts.append("\\\n" * breaks + word[0].decode(errors="replace"))
            line += breaks
        return "".join(parts)


@dataclass(slots=True)
class Command:
    """A simple command, with the statements inside its substitutions."""

    name: str
    """As written. `[` stands for a test, and the empty name for a bare redirection or substitution."""
    node: Node
    redirects: list[Node]
    substitutions: list[Statement]


@dataclass(slots=True)
class Assignment:
    """`NAME=value`, or a declaration such as `local NAME`."""

    name: str
    node: Node
    text: str
    local: bool


@dataclass(slots=True)
class Pipeline:
    """Statements joined by `|`."""

    stages: list[Statement]


@dataclass(slots=True)
class Chain:
    """Statements joined by `&&` and `||`."""

    links: list[tuple[str, Statement]]
    """Each statement with the `&&` or `||` before it."""


@dataclass(slots=True)
class Block:
    """Statements that are walked in order: braces, a subshell or a `while` loop."""

    body: list[Statement]
    subshell: bool = False


@dataclass(slots=True)
class Choice:
    """An `if` or a `case`: each arm's condition and body."""

    arms: list[tuple[list[Statement], list[Statement]]]
    exhaustive: bool
    node: Node


@dataclass(slots=True)
class Loop:
    """`for NAME in …`."""

    variable: str
    node: Node
    body: list[Statement]


@dataclass(eq=False)
class Function:
    """A function's definition. Its body is read only if it is called."""

    name: str
    source: ShellSource = field(repr=False)
    node: Node

    @cached_property
    def text(self) -> str:
        """The whole definition as written."""
        return self.source.of(self.node)

    @cached_property
    def may_fetch(self) -> bool:
        """Whether its own text may fetch something."""
        return may_fetch(self.text)

    @cached_property
    def body(self) -> list[Statement]:
        """Its statements."""
        return to_statements(self.source, self.node.children_by_field_name("body"))


Statement: TypeAlias = Command | Assignment | Pipeline | Chain | Block | Choice | Loop | Function


def to_statements(source: ShellSource, nodes: list[Node]) -> list[Statement]:
    """Turn tree nodes into statements, leaving out those that call nothing."""
    return [statement for node in nodes if (statement := _statement(source, node)) is not None]


def _statement(source: ShellSource, node: Node) -> Statement | None:
    kind = node.type
    if kind == "comment":
        return None
    if kind == "command":
        name = node.child_by_field_name("name")
        written = source.of(name) if name else ""
        return Command(written, node, [], _substitutions(source, node))
    if kind == "variable_assignment":
        return _assignment(source, node, local=False)
    if kind in _CHAINS:
        return _chain(source, node)
    if kind == "test_command":
        return Command("[", node, [], _substitutions(source, node))
    if kind == "declaration_command":
        return _declaration(source, node)
    if kind == "if_statement":
        return _if(source, node)
    if kind == "case_statement":
        items = [item for item in node.named_children[1:] if item.type == "case_item"]
        exhaustive = any(source.data.startswith(b"*)", item.start_byte) for item in items)
        return Choice([([], to_statements(source, item.named_children)) for item in items], exhaustive, node)
    if kind in _GROUPS or kind in ("subshell", "negated_command", "while_statement", "c_style_for_statement"):
        return Block(to_statements(source, node.named_children), subshell=kind == "subshell")
    if kind == "for_statement":
        if variable := node.child_by_field_name("variable"):
            body = to_statements(source, node.children_by_field_name("body"))
            return Loop(source.of(variable), node, body)
    elif kind == "function_definition":
        name = node.child_by_field_name("name")
        if name:
            return Function(source.of(name), source, node)
    return None


def _declaration(source: ShellSource, node: Node) -> Statement:
    """Read `export`, `local` and their kin. A bare name matters only where it makes a local."""
    keyword, *parts = node.children
    local = keyword.type in ("local", "declare", "typeset")
    declared = []
    for part in parts:
        if part.type == "variable_assignment" or (local and part.type == "variable_name"):
            declared.append(_assignment(source, part, local=local))
    if len(declared) == 1:
        return declared[0]
    return Block(declared)


def _assignment(source: ShellSource, node: Node, *, local: bool) -> Statement:
    text = source.of(node)
    assignment = Assignment(text.partition("=")[0].rstrip("+"), node, text, local)
    if "(" not in text and "`" not in text:
        return assignment
    if inner := _substitutions(source, node):
        return Block([Command("", node, [], inner), assignment])
    return assignment


def _substitutions(source: ShellSource, node: Node) -> list[Statement]:
    """Return the statements inside the node's `$(…)`, if they could matter."""
    if not source.may_substitute:
        return []
    text = source.data[node.start_byte : node.end_byte]
    if not (b"(" in text or b"`" in text) or not _NOTABLE_SUBSTITUTION.search(text):
        return []
    found: list[Statement] = []
    for child in node.named_children:
        if child.type in ("command_substitution", "process_substitution"):
            found.append(Block(to_statements(source, child.named_children), subshell=True))
        else:
            found += _substitutions(source, child)
    return found


def _if(source: ShellSource, node: Node) -> Choice:
    arms: list[tuple[list[Statement], list[Statement]]] = []
    clauses = [node]
    for clause in clauses:  # The list grows as `elif` and `else` are met.
        condition: list[Statement] = []
        body: list[Statement] = []
        for child in clause.children:
            kind = child.type
            if kind == "then":
                condition = body
                body = []
            elif kind in ("elif_clause", "else_clause"):
                clauses.append(child)
            elif child.is_named:
                body += to_statements(source, [child])
        arms.append((condition, body))
    return Choice(arms, clauses[-1].type == "else_clause", node)


def _flattened(node: Node) -> Iterator[tuple[str, Node]]:
    """Yield the operators, redirections and statements of a chain, in written order."""
    pending = [node]
    while pending:
        node = pending.pop()
        kind = node.type
        if kind in _CHAINS:
            pending += reversed(node.children)
            continue
        yield kind, node
        if kind == "heredoc_redirect":  # The rest of the line hangs under it.
            pending += reversed(node.children[2:])


def _chain(source: ShellSource, node: Node) -> Statement:
    """Group a chain as the shell does: pipes bind more tightly than `&&` and `||`."""
    groups: list[tuple[str, list[Statement]]] = [("&&", [])]
    for kind, part in _flattened(node):
        stages = groups[-1][1]
        if kind in _OPERATORS:
            if kind in ("&&", "||"):
                groups.append((kind, []))
        elif kind in _REDIRECTS:
            if stages and isinstance(stages[-1], Command):
                stages[-1].redirects.append(part)
        elif (statement := _statement(source, part)) is not None:
            stages.append(statement)
    if len(groups) == 1:
        return _piped(groups[0][1])
    return Chain([(operator, _piped(stages)) for operator, stages in groups])


def _piped(stages: list[Statement]) -> Statement:
    if len(stages) == 1:
        return stages[0]
    return Pipeline(stages)
