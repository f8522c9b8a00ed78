"""YAML as nodes: every value keeps its line, and `1.10` stays the text that it is."""

from __future__ import annotations

import yaml

from imagebuilder.audit.findings import Place
from imagebuilder.audit.words import Word
from imagebuilder.common.errors import BadInput

_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_DEEPEST = 200


def compose(text: str, path: str) -> list[yaml.Node]:
    """Parse YAML into one node for each document."""
    _refuse_deep_nesting(text, path)
    try:
        return list(yaml.compose_all(text, Loader=yaml.CBaseLoader))
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
        line = mark.line + 1 if mark else 1
        raise BadInput(f"{path}:{line}: not valid YAML: {problem}") from error


def _refuse_deep_nesting(text: str, path: str) -> None:
    """Refuse deep nesting: libyaml's composer recurses in C, where going too deep ends the process."""
    many_brackets = text.count("[") + text.count("{") >= _DEEPEST
    deep_indent = any(run * _DEEPEST in text for run in ("  ", "- ", "? "))
    if not many_brackets and not deep_indent:
        return
    depth = 0
    try:
        for event in yaml.parse(text, Loader=yaml.CBaseLoader):
            if isinstance(event, yaml.CollectionStartEvent):
                depth += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                depth -= 1
            if depth > _DEEPEST:
                raise BadInput(f"{path}: values are nested more than {_DEEPEST} deep")
    except yaml.YAMLError:
        return  # Composing meets the same error, and reports it.


class Value:
    """A node, or the absence of one: asking for what is not there gives another absent value."""

    __slots__ = ("_children", "_pairs", "node", "path")

    def __init__(self, path: str, node: yaml.Node | None) -> None:
        self.path = path
        self.node = node
        self._children: dict[str, Value] = {}
        self._pairs: dict[str, tuple[yaml.Node, yaml.Node]] | None = None

    def __bool__(self) -> bool:
        return self.node is not None

    def __getitem__(self, key: str) -> Value:
        if key not in self._children:
            _, node = self.pairs.get(key, (None, None))
            self._children[key] = Value(self.path, node)
        return self._children[key]

    @property
    def pairs(self) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """A mapping's key and value nodes by key, with `<<` merged in. Empty for anything else."""
        if self._pairs is None:
            self._pairs = _pairs(self.node, set())
        return self._pairs

    @property
    def items(self) -> list[Value]:
        """A list's items. Empty for anything else."""
        if not isinstance(self.node, yaml.SequenceNode):
            return []
        return [Value(self.path, item) for item in self.node.value]

    @property
    def text(self) -> str:
        """A scalar's text. Empty for null and for anything else."""
        node = self.node
        if not isinstance(node, yaml.ScalarNode):
            return ""
        if not node.style and node.value in _NULLS:
            return ""
        return str(node.value)

    @property
    def place(self) -> Place:
        """Where it starts, or the file's first line if it is absent."""
        if self.node is None:
            return Place(self.path, 1)
        return Place(self.path, self.node.start_mark.line + 1)

    @property
    def word(self) -> Word:
        """The text with its place."""
        return Word(self.text, self.place)


def _pairs(node: yaml.Node | None, merged: set[int]) -> dict[str, tuple[yaml.Node, yaml.Node]]:
    if not isinstance(node, yaml.MappingNode) or id(node) in merged:
        return {}
    merged.add(id(node))
    pairs: dict[str, tuple[yaml.Node, yaml.Node]] = {
        key.value: (key, value) for key, value in node.value if isinstance(key, yaml.ScalarNode)
    }
    if merge := pairs.pop("<<", None):
        _, merged_in = merge
        parents = [merged_in]
        if isinstance(merged_in, yaml.SequenceNode):
            parents = merged_in.value
        for parent in parents:
            pairs = _pairs(parent, merged) | pairs
    return pairs
