"""YAML whose scalars keep their text and their line.

YAML readers guess types, and turn 3.10 into 3.1, 007 into 7 and `on` into true. Here every scalar but null stays text
until the field that it fills says otherwise.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import msgspec.inspect

from imagebuilder.common.errors import BadInput, suggest
from imagebuilder.common.files import read_text
from imagebuilder.common.toml import MAX_DEPTH, KeyPath, convert, pasted_character_hint
from imagebuilder.common.yaml_lines import Lines

T = TypeVar("T")

MAX_VALUES = 200_000
MAX_CHARACTERS = 16 * 2**20
BOOLEANS = {"true": True, "false": False}
_NULLS = ("", "~", "null", "Null", "NULL")
_BOOLEAN_WORDS = {**BOOLEANS, "yes": True, "no": False, "on": True, "off": False}


class Scalar(str):
    """Text as it was typed."""

    where: str
    quoted: bool
    unfolded: str
    """With a mark for each line end that YAML made a space of, since in a command it ends a comment."""

    @classmethod
    def at(cls, text: str, where: str, quoted: bool = False, unfolded: str | None = None) -> Scalar:
        scalar = cls(text)
        scalar.where = where
        scalar.quoted = quoted
        scalar.unfolded = unfolded or text
        return scalar


def fail(value: object, message: str, hint: str | None = None) -> NoReturn:
    """Refuse a value, naming the line that it came from."""
    where = where_of(value)
    raise BadInput(f"{where}: {message}" if where else message, hint=hint)


def where_of(value: object) -> str:
    if isinstance(value, Scalar):
        return value.where
    if isinstance(value, dict | list):
        return next(filter(None, map(where_of, value)), "")
    if isinstance(value, msgspec.Struct):
        return where_of(list(msgspec.structs.astuple(value)))
    return ""


def read_yaml(path: Path, shown_as: str | None = None) -> dict[str, Any]:
    """The file's one mapping. Top-level keys that start with `x-` only hold anchors, and are left out."""
    import yaml

    name = shown_as or str(path)
    text = read_text(path)
    tree = _Tree(name, Lines(name, text))
    try:
        for event in yaml.parse(text, Loader=yaml.CSafeLoader):
            tree.take(event)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(name, text, error) from error
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, max(text.find(chr(error.character)), 0)) + 1
        raise BadInput(f"{name}:{line}: not valid YAML: {error.reason}") from error
    documents = [document for document in tree.documents if document is not None]
    if len(documents) > 1:
        raise BadInput(f"{where_of(documents[1]) or name}: a second YAML document", hint="keep one in a file")
    if documents and not isinstance(documents[0], dict):
        raise BadInput(f"{name}:1: expected `key: value` lines at the top")
    return {key: value for document in documents for key, value in document.items() if not key.startswith("x-")}


def _syntax_error(name: str, text: str, error: Any) -> BadInput:
    number = error.problem_mark.line + 1 if error.problem_mark else 1
    line = "".join(text.split("\n")[number - 1 : number])
    hint = pasted_character_hint("".join(text.split("\n")[max(number - 2, 0) : number]))
    if re.match(r" *\t", line):
        hint = "indent with spaces, not tabs"
    elif "${{" in line:
        hint = 'inside [ ] or { }, a value that holds ${{ … }} needs quotes: "${{ … }}"'
    began = error.context_mark
    context = f", {error.context} from line {began.line + 1}" if began and began.line + 1 != number else ""
    return BadInput(f"{name}:{number}: not valid YAML: {error.problem}{context}", hint=hint)


@dataclass
class _Node:
    """A value, and how large it is with its aliases written out."""

    value: Any
    anchor: str | None = None
    values: int = 1
    characters: int = 0
    depth: int = 0
    items: list[Any] = field(default_factory=list)
    scalars: list[Any] = field(default_factory=list)
    """The parser's events for those of its items that are text."""

    @property
    def open_key(self) -> object:
        """The key whose value comes next, if this is a mapping."""
        return self.items[-1] if isinstance(self.value, dict) and len(self.items) % 2 else None


class _Tree:
    """Builds from parser events, so that a limit is met before the rest is even read."""

    def __init__(self, name: str, lines: Lines) -> None:
        self.name = name
        self.lines = lines
        self.documents: list[Any] = []
        self.open: list[_Node] = []
        self.anchors: dict[str, _Node] = {}

    def take(self, event: Any) -> None:
        kind = type(event).__name__
        where = f"{self.name}:{event.start_mark.line + 1}"
        tag = getattr(event, "tag", None)
        if tag and not (kind == "ScalarEvent" and tag == "tag:yaml.org,2002:str"):
            raise BadInput(
                f"{where}: the YAML tag {tag!r} is not supported", hint="put text that starts with ! in quotes"
            )
        if kind in ("MappingStartEvent", "SequenceStartEvent"):
            self.open.append(_Node({} if kind == "MappingStartEvent" else [], event.anchor))
            self._check_depth(0, where)
        elif kind in ("MappingEndEvent", "SequenceEndEvent"):
            node = self.open.pop()
            if kind == "SequenceEndEvent" and self.open:
                self.lines.check_list(node.scalars, self.open[-1].open_key)
            node.value = _mapping(node.items, where) if kind == "MappingEndEvent" else node.items
            self._add(node, where)
        elif kind == "ScalarEvent":
            quoted = bool(event.style or tag)
            if "\0" in event.value or (not event.value.isascii() and re.search("[\ud800-\udfff]", event.value)):
                raise BadInput(f"{where}: the text holds a character that no command can be given")
            if self.open:
                self._check_not_left_out(event)
                self.open[-1].scalars.append(event)
            scalar = Scalar.at(event.value, where, quoted, self.lines.unfolded(event))
            self._add(_Node(scalar, event.anchor, characters=len(event.value)), where)
        elif kind == "AliasEvent":
            if event.anchor not in self.anchors:
                hint = "an anchor comes before its aliases, in the same file; put text that starts with * in quotes"
                raise BadInput(f"{where}: no finished anchor &{event.anchor}", hint=hint)
            self._add(self.anchors[event.anchor], where)

    def _check_not_left_out(self, event: Any) -> None:
        parent = self.open[-1]
        if not event.value and not event.style and parent.scalars and parent.open_key == parent.scalars[-1].value:
            section = self.open[-2].open_key if len(self.open) > 1 else None
            self.lines.check_empty_value(parent.scalars[-1], section)

    def _add(self, node: _Node, where: str) -> None:
        if node.anchor:
            self.anchors[node.anchor] = node
        parent = self.open[-1] if self.open else None
        is_key = parent and isinstance(parent.value, dict) and len(parent.items) % 2 == 0
        is_null = not is_key and isinstance(node.value, Scalar) and not node.value.quoted and node.value in _NULLS
        (parent.items if parent else self.documents).append(None if is_null else node.value)
        if parent:
            self._check_depth(node.depth, where)
            parent.values += node.values
            parent.characters += node.characters
            parent.depth = max(parent.depth, node.depth + 1)
            if parent.values > MAX_VALUES or parent.characters > MAX_CHARACTERS:
                limit = f"{MAX_VALUES} values or {MAX_CHARACTERS // 2**20} MiB"
                raise BadInput(f"{where}: with its aliases written out, the file is past the limit of {limit}")

    def _check_depth(self, below: int, where: str) -> None:
        if len(self.open) + below > MAX_DEPTH:
            raise BadInput(f"{where}: values are nested deeper than the limit of {MAX_DEPTH}")


def _mapping(items: list[Any], where: str) -> dict[str, Any]:
    own: dict[str, Any] = {}
    for key, value in zip(items[::2], items[1::2], strict=True):
        if not isinstance(key, Scalar):
            raise BadInput(f"{where}: a key must be text", hint="an expression is written ${{ … }}, with the $")
        if key in own:
            first = next(other for other in own if other == key)
            fail(key, f"the key {key!r} is given twice, first at {where_of(first)}")
        own[key] = value
    sources = own.pop("<<", [])
    merged: dict[str, Any] = {}
    for source in sources if isinstance(sources, list) else [sources]:
        if not isinstance(source, dict):
            raise BadInput(f"{where_of(source) or where}: `<<` takes a mapping, or a list of them")
        merged |= {key: value for key, value in source.items() if key not in merged}
    return merged | own


def overlay(below: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    """Mappings merge, null removes what was there, and any other value replaces it."""
    merged = dict(below)
    for key, value in above.items():
        if isinstance(below.get(key), dict) and isinstance(value, dict):
            merged[key] = overlay(below[key], value)
        elif value is None and key in below:
            del merged[key]
        else:
            merged[key] = value
    return merged


def count_values(value: Any) -> int:
    if isinstance(value, dict):
        return 1 + len(value) + sum(map(count_values, value.values()))
    return 1 + sum(map(count_values, value)) if isinstance(value, list) else 1


def as_struct(data: dict[str, Any], kind: type[T], name: str) -> T:
    """Check a mapping against a struct type. Fields that take text get the very `Scalar`s."""

    def locate(keys: KeyPath) -> str:
        where, value = f"{name}:1", data
        for key in keys:
            typed = next((other for other in value if other == key), None) if isinstance(value, dict) else None
            value = value[key]  # type: ignore[index]
            where = (isinstance(value, Scalar) and value.where) or where_of(typed) or where_of(value) or where
        return where

    return convert(_typed(data, _type_info(kind), None), kind, locate)


_TYPE_INFO: dict[type, msgspec.inspect.Type] = {}


def _type_info(kind: type) -> msgspec.inspect.Type:
    return _TYPE_INFO.get(kind) or _TYPE_INFO.setdefault(kind, msgspec.inspect.type_info(kind))


def _typed(value: Any, info: msgspec.inspect.Type, key: object) -> Any:
    types = msgspec.inspect
    options = _options(info)
    for option in options:
        if isinstance(option, types.StructType) and isinstance(value, dict):
            fields = {field.encode_name: field.type for field in option.fields}
            for name in value:
                if name not in fields:
                    fail(name, f"unknown key {name!r}" + f" in {key}" * isinstance(key, str), suggest(name, fields))
            return {str(name): _typed(item, fields[name], name) for name, item in value.items() if item is not None}
        if isinstance(option, types.DictType) and isinstance(value, dict):
            return {name: _typed(item, option.value_type, name) for name, item in value.items()}
        if isinstance(option, types.ListType) and isinstance(value, list):
            return [_typed(item, option.item_type, key) for item in value]
        if isinstance(option, types.BoolType) and isinstance(value, str):
            return _BOOLEAN_WORDS.get(value.lower(), value)
        if isinstance(option, types.IntType) and isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,18}", value):
            return int(value)
        if isinstance(option, types.LiteralType) and isinstance(value, str):
            return value.strip().lower()
    if len(options) == 1 and isinstance(options[0], types.StrType) and not isinstance(value, str):
        found = "nothing" if value is None else "a list" if isinstance(value, list) else "a mapping"
        fail(key, f"expected text, found {found}", "put JSON, and any text that YAML would read otherwise, in 'quotes'")
    return value


def _options(info: msgspec.inspect.Type) -> list[msgspec.inspect.Type]:
    if isinstance(info, msgspec.inspect.Metadata):
        return _options(info.type)
    if isinstance(info, msgspec.inspect.UnionType):
        return [option for member in info.types for option in _options(member)]
    return [info]
