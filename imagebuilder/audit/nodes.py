"""YAML as nodes: every value keeps its line, and `1.10` stays the text that it is."""

from __future__ import annotations

import yaml

from imagebuilder.audit.findings import Place
from imagebuilder.audit.words import Word
from imagebuilder.common.errors import BadInput

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_DEEPEST = 200


def compose(text: str, path: str) -> list[yaml.Node]:
    _refuse_deep_nesting(text, path)
    try:
        return list(yaml.compose_all(text, Loader=_LOADER))
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
        raise BadInput(f"{path}:{mark.line + 1 if mark else 1}: not valid YAML: {problem}") from error


def _refuse_deep_nesting(text: str, path: str) -> None:
    """libyaml's composer recurses in C, where going too deep ends the process."""
    if text.count("[") + text.count("{") < _DEEPEST and not any(run * _DEEPEST in text for run in ("  ", "- ", "? ")):
        return
    depth = 0
    try:
        for event in yaml.parse(text, Loader=_LOADER):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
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
            pair = self.pairs.get(key)
            self._children[key] = Value(self.path, pair[1] if pair else None)
        return self._children[key]

    @property
    def pairs(self) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        if self._pairs is None:
            self._pairs = _pairs(self.node, set())
        return self._pairs

    @property
    def items(self) -> list[Value]:
        return [Value(self.path, item) for item in self.node.value] if isinstance(self.node, yaml.SequenceNode) else []

    @property
    def text(self) -> str:
        node = self.node
        return str(node.value) if isinstance(node, yaml.ScalarNode) and (node.style or node.value not in _NULLS) else ""

    @property
    def place(self) -> Place:
        return Place(self.path, self.node.start_mark.line + 1 if self.node else 1)

    @property
    def word(self) -> Word:
        return Word(self.text, self.place)


def _pairs(node: yaml.Node | None, merged: set[int]) -> dict[str, tuple[yaml.Node, yaml.Node]]:
    if not isinstance(node, yaml.MappingNode) or id(node) in merged:
        return {}
    merged.add(id(node))
    pairs: dict[str, tuple[yaml.Node, yaml.Node]] = {
        key.value: (key, value) for key, value in node.value if isinstance(key, yaml.ScalarNode)
    }
    if merge := pairs.pop("<<", None):
        for parent in merge[1].value if isinstance(merge[1], yaml.SequenceNode) else [merge[1]]:
            pairs = _pairs(parent, merged) | pairs
    return pairs
