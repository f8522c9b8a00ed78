"""Reading YAML so that its scalars keep their text and their line.

YAML readers guess types, and turn 3.10 into 3.1, 007 into 7 and `on` into true. Here every scalar
but null stays text until the field that it fills says otherwise.
"""

from __future__ import annotations

import functools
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
        """Make a scalar that stands at `where`, which is `file:line`."""
        scalar = cls(text)
        scalar.where = where
        scalar.quoted = quoted
        scalar.unfolded = unfolded or text
        return scalar


def fail(value: object, message: str, hint: str | None = None) -> NoReturn:
    """Refuse a value, naming the line that it came from."""
    if where := where_of(value):
        message = f"{where}: {message}"
    raise BadInput(message, hint=hint)


def where_of(value: object) -> str:
    """Return `file:line` of the first scalar in a value, or "" if it came from no file."""
    if isinstance(value, Scalar):
        return value.where
    if isinstance(value, dict | list):
        return next(filter(None, map(where_of, value)), "")
    if isinstance(value, msgspec.Struct):
        return where_of(list(msgspec.structs.astuple(value)))
    return ""


def read_yaml(path: Path, shown_as: str | None = None) -> dict[str, Any]:
    """Return the file's one mapping.

    Top-level keys that start with `x-` only hold anchors, and are left out.
    """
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
    if not documents:
        return {}
    if not isinstance(documents[0], dict):
        raise BadInput(f"{name}:1: expected `key: value` lines at the top")
    return {key: value for key, value in documents[0].items() if not key.startswith("x-")}


def _syntax_error(name: str, text: str, error: Any) -> BadInput:
    number = 1
    if error.problem_mark:
        number = error.problem_mark.line + 1
    message = f"{name}:{number}: not valid YAML: {error.problem}"
    began = error.context_mark
    if began and began.line + 1 != number:
        message += f", {error.context} from line {began.line + 1}"
    return BadInput(message, hint=_syntax_hint(text.split("\n"), number))


def _syntax_hint(lines: list[str], number: int) -> str | None:
    line = "".join(lines[number - 1 : number])
    if re.match(r" *\t", line):
        return "indent with spaces, not tabs"
    if "${{" in line:
        return 'inside [ ] or { }, a value that holds ${{ … }} needs quotes: "${{ … }}"'
    with_line_before = "".join(lines[max(number - 2, 0) : number])
    return pasted_character_hint(with_line_before)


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
        if isinstance(self.value, dict) and len(self.items) % 2:
            return self.items[-1]
        return None

    @property
    def expects_key(self) -> bool:
        """Whether this is a mapping whose next item is a key."""
        return isinstance(self.value, dict) and len(self.items) % 2 == 0


class _Tree:
    """Builds the documents from the parser's events, so that a limit is met before the rest is read."""

    def __init__(self, name: str, lines: Lines) -> None:
        self.name = name
        self.lines = lines
        self.documents: list[Any] = []
        self.open: list[_Node] = []
        self.anchors: dict[str, _Node] = {}

    def take(self, event: Any) -> None:
        """Add the parser's next event."""
        kind = type(event).__name__
        where = f"{self.name}:{event.start_mark.line + 1}"
        tag = getattr(event, "tag", None)
        if tag and not (kind == "ScalarEvent" and tag == "tag:yaml.org,2002:str"):
            hint = "put text that starts with ! in quotes"
            raise BadInput(f"{where}: the YAML tag {tag!r} is not supported", hint=hint)
        if kind == "ScalarEvent":
            self._add_scalar(event, where)
        elif kind == "AliasEvent":
            self._add_alias(event.anchor, where)
        elif kind == "MappingStartEvent":
            self._start(_Node({}, event.anchor), where)
        elif kind == "SequenceStartEvent":
            self._start(_Node([], event.anchor), where)
        elif kind == "MappingEndEvent":
            self._end_mapping(where)
        elif kind == "SequenceEndEvent":
            self._end_list(where)

    def _start(self, node: _Node, where: str) -> None:
        self.open.append(node)
        self._check_depth(0, where)

    def _end_mapping(self, where: str) -> None:
        node = self.open.pop()
        node.value = _mapping(node.items, where)
        self._add(node, where)

    def _end_list(self, where: str) -> None:
        node = self.open.pop()
        if self.open:
            self.lines.check_list(node.scalars, self.open[-1].open_key)
        node.value = node.items
        self._add(node, where)

    def _add_scalar(self, event: Any, where: str) -> None:
        text = event.value
        has_surrogate = not text.isascii() and re.search("[\ud800-\udfff]", text)
        if "\0" in text or has_surrogate:
            raise BadInput(f"{where}: the text holds a character that no command can be given")
        if self.open:
            self._check_not_left_out(event)
            self.open[-1].scalars.append(event)
        quoted = bool(event.style or event.tag)
        scalar = Scalar.at(text, where, quoted, self.lines.unfolded(event))
        self._add(_Node(scalar, event.anchor, characters=len(text)), where)

    def _add_alias(self, anchor: str, where: str) -> None:
        if anchor not in self.anchors:
            hint = "an anchor comes before its aliases, in the same file; put text that starts with * in quotes"
            raise BadInput(f"{where}: no finished anchor &{anchor}", hint=hint)
        self._add(self.anchors[anchor], where)

    def _check_not_left_out(self, event: Any) -> None:
        """Have `Lines` look at a key that has nothing after it."""
        parent = self.open[-1]
        if event.value or event.style or not parent.scalars:
            return
        key = parent.scalars[-1]
        if parent.open_key != key.value:
            return
        section = None
        if len(self.open) > 1:
            section = self.open[-2].open_key
        self.lines.check_empty_value(key, section)

    def _add(self, node: _Node, where: str) -> None:
        if node.anchor:
            self.anchors[node.anchor] = node
        if not self.open:
            self.documents.append(_with_null(node.value))
            return
        parent = self.open[-1]
        if parent.expects_key:
            parent.items.append(node.value)
        else:
            parent.items.append(_with_null(node.value))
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


def _with_null(value: Any) -> Any:
    """Return None for a scalar that spells null, and any other value as it is."""
    if isinstance(value, Scalar) and not value.quoted and value in _NULLS:
        return None
    return value


def _mapping(items: list[Any], where: str) -> dict[str, Any]:
    """Make a mapping of alternating keys and values, with what its `<<` key merges in."""
    own: dict[str, Any] = {}
    for key, value in zip(items[::2], items[1::2], strict=True):
        if not isinstance(key, Scalar):
            raise BadInput(f"{where}: a key must be text", hint="an expression is written ${{ … }}, with the $")
        if key in own:
            first = next(other for other in own if other == key)
            fail(key, f"the key {key!r} is given twice, first at {where_of(first)}")
        own[key] = value
    sources = own.pop("<<", [])
    if not isinstance(sources, list):
        sources = [sources]
    merged: dict[str, Any] = {}
    for source in sources:
        if not isinstance(source, dict):
            raise BadInput(f"{where_of(source) or where}: `<<` takes a mapping, or a list of them")
        merged |= {key: value for key, value in source.items() if key not in merged}
    return merged | own


def overlay(below: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    """Lay one mapping over another: mappings merge, null removes, and other values replace."""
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
    """Return how many keys, scalars, lists and mappings a value consists of."""
    if isinstance(value, dict):
        return 1 + len(value) + sum(map(count_values, value.values()))
    if isinstance(value, list):
        return 1 + sum(map(count_values, value))
    return 1


def as_struct(data: dict[str, Any], kind: type[T], name: str) -> T:
    """Check a mapping against a struct type. Fields that take text get the very `Scalar`s."""
    struct: type = kind
    typed = _typed(data, _type_info(struct), None)
    return convert(typed, kind, functools.partial(_locate, data, name))


def _locate(value: Any, name: str, keys: KeyPath) -> str:
    """Return `file:line` for a path of keys, or for as much of the path as came from a file."""
    where = f"{name}:1"
    for key in keys:
        written_key = None
        if isinstance(value, dict):
            # The mapping's own key is a Scalar, which knows its line.
            written_key = next((other for other in value if other == key), None)
        value = value[key]
        if isinstance(value, Scalar) and value.where:
            where = value.where
        else:
            where = where_of(written_key) or where_of(value) or where
    return where


@functools.cache
def _type_info(kind: type) -> msgspec.inspect.Type:
    return msgspec.inspect.type_info(kind)


def _typed(value: Any, info: msgspec.inspect.Type, key: object) -> Any:
    """Turn scalars into booleans and numbers where the type asks for those. `key` is for errors."""
    types = msgspec.inspect
    options = _options(info)
    for option in options:
        if isinstance(option, types.StructType) and isinstance(value, dict):
            return _typed_fields(value, option, key)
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
    takes_only_text = len(options) == 1 and isinstance(options[0], types.StrType)
    if takes_only_text and not isinstance(value, str):
        hint = "put JSON, and any text that YAML would read otherwise, in 'quotes'"
        fail(key, f"expected text, found {_described(value)}", hint)
    return value


def _typed_fields(value: dict[str, Any], struct: msgspec.inspect.StructType, key: object) -> dict[str, Any]:
    """Type the fields of a struct. One that is null is left out, and so gets its default."""
    fields = {field.encode_name: field.type for field in struct.fields}
    for name in value:
        if name not in fields:
            message = f"unknown key {name!r}"
            if isinstance(key, str):
                message += f" in {key}"
            fail(name, message, suggest(name, fields))
    return {str(name): _typed(item, fields[name], name) for name, item in value.items() if item is not None}


def _described(value: object) -> str:
    if value is None:
        return "nothing"
    if isinstance(value, list):
        return "a list"
    return "a mapping"


def _options(info: msgspec.inspect.Type) -> list[msgspec.inspect.Type]:
    """Return the types that a value may have, with unions and `Annotated` taken apart."""
    if isinstance(info, msgspec.inspect.Metadata):
        return _options(info.type)
    if isinstance(info, msgspec.inspect.UnionType):
        return [option for member in info.types for option in _options(member)]
    return [info]
