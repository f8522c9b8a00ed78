"""From a parsed file to typed structs, with errors that name the line."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args, get_origin

import msgspec
import msgspec.inspect

from imagebuilder.common.errors import BadInput, suggest
from imagebuilder.common.files import read_text

MAX_DEPTH = 40
# What other tools call these keys.
_ELSEWHERE = {"ref": ("branch", "tag", "rev"), "git": ("repo", "repository"), "base": ("image", "from")}
T = TypeVar("T")
KeyPath = Sequence[str | int]
Locate = Callable[[KeyPath], str]
"""Gives `file:line` for a path of keys."""


class Table(msgspec.Struct, rename="kebab", omit_defaults=True, forbid_unknown_fields=True):
    """A table of one of our file formats."""


class TomlFile:
    def __init__(self, path: Path, text: str | None = None) -> None:
        import tomli

        self.path = path
        self.text = read_text(path) if text is None else text
        try:
            self.data: dict[str, Any] = tomli.loads(self.text)
        except tomli.TOMLDecodeError as error:
            raise self._syntax_error(str(error)) from error
        except RecursionError:
            raise self._too_deep() from None
        except ValueError as error:  # a number with more digits than Python reads
            raise BadInput(f"{path}: not valid TOML: a number is too long") from error
        level: list[Any] = [self.data]
        for _ in range(MAX_DEPTH):
            inner = (value.values() if isinstance(value, dict) else value for value in level)
            level = [item for items in inner for item in items if isinstance(item, (dict, list))]
        if level:
            raise self._too_deep()

    def _too_deep(self) -> BadInput:
        return BadInput(f"{self.path}: values are nested deeper than the limit of {MAX_DEPTH}")

    def _syntax_error(self, problem: str) -> BadInput:
        found = re.search(r"at line (\d+)", problem)
        number = int(found[1]) if found else self.text.count("\n") + 1
        line = "".join(self.text.split("\n")[number - 1 : number]).strip()
        if re.match(r"Cannot (overwrite a value|declare .* twice)|Duplicate", problem):
            key = line.partition("=")[0].strip() if "{" not in line else "a key"
            return BadInput(f"{self.path}:{number}: not valid TOML: {key} is given twice", hint="keep one of them")
        bare = re.fullmatch(r"([\w.-]+) *= *[^\s\"'\[{].*", line)
        hint = pasted_character_hint(line) or (f'text needs quotes, as in {bare[1]} = "…"' if bare else None)
        return BadInput(f"{self.path}:{number}: not valid TOML: {problem}", hint=hint)

    def find(self, keys: KeyPath) -> tuple[int, int]:
        """How many of the keys appear, in order, and the line of the last one. TOML parsers keep no positions."""
        position = found = 0
        for key in keys:
            if isinstance(key, str):
                name = rf"(?:^|[\[.{{,])[ \t]*[\"']?({re.escape(key)})[\"']?[ \t]*[\].=]"
                match = re.compile(name, re.MULTILINE | re.IGNORECASE).search(self.text, position)
                if not match:
                    break
                position = match.end(1)
            found += 1
        return found, self.text.count("\n", 0, position) + 1

    def locate(self, keys: KeyPath) -> str:
        return f"{self.path}:{self.find(keys)[1]}"


def pasted_character_hint(line: str) -> str | None:
    """Web pages and word processors put in characters that only look like spaces and quotes."""
    found = re.search("[\u00a0\u200b\u2018\u2019\u201c\u201d]", line)
    return f"the line holds U+{ord(found[0]):04X}; type a plain space or quote in its place" if found else None


def convert(data: object, kind: type[T], locate: Locate) -> T:
    """Check plain data against a struct type."""
    try:
        return msgspec.convert(data, kind)
    except msgspec.ValidationError:
        raise _explain(data, msgspec.inspect.type_info(kind), kind, (), locate) from None


def _explain(data: Any, info: msgspec.inspect.Type, kind: Any, keys: KeyPath, locate: Locate) -> BadInput:
    """Descend to the deepest value at fault, because msgspec's own path leaves out the keys of mappings."""
    while isinstance(info, msgspec.inspect.Metadata):
        info = info.type
    if isinstance(info, msgspec.inspect.UnionType):
        info = next((option for option in info.types if isinstance(option, msgspec.inspect.StructType)), info)
    if isinstance(info, msgspec.inspect.StructType) and isinstance(data, dict) and info.forbid_unknown_fields:
        known = [field.encode_name for field in info.fields]
        for key in (key for key in data if key not in known):
            where = f" in {_dotted(keys)}" if keys else ""
            meant = next((ours for ours, theirs in _ELSEWHERE.items() if key in theirs and ours in known), str(key))
            return BadInput(f"{locate([*keys, key])}: unknown key {key!r}{where}", hint=suggest(meant, known))
    for key, value, child_kind in _children(data, info, kind):
        if _problem(value, child_kind):
            return _explain(value, msgspec.inspect.type_info(child_kind), child_kind, [*keys, key], locate)
    problem = str(_problem(data, kind)).replace("`object`", "a table").replace("Object missing", "missing")
    unquoted = isinstance(data, int | float) and "`str" in problem
    return BadInput(
        f"{locate(keys)}: {_dotted(keys) or 'the file'}: {problem[0].lower()}{problem[1:]}",
        hint="put the value in quotes, so that every character is kept" if unquoted else None,
    )


def _children(data: Any, info: msgspec.inspect.Type, kind: Any) -> list[tuple[Any, Any, Any]]:
    if get_origin(kind) is Annotated:
        return _children(data, info, get_args(kind)[0])
    arguments = get_args(kind)
    if isinstance(info, msgspec.inspect.UnionType):
        options = (_children(data, msgspec.inspect.type_info(option), option) for option in arguments)
        return next(filter(None, options), [])
    if isinstance(info, msgspec.inspect.StructType) and isinstance(data, dict):
        fields = msgspec.structs.fields(info.cls)
        return [(f.encode_name, data[f.encode_name], f.type) for f in fields if f.encode_name in data]
    if isinstance(info, msgspec.inspect.DictType) and isinstance(data, dict) and len(arguments) == 2:
        return [(key, value, arguments[1]) for key, value in data.items()]
    if isinstance(info, msgspec.inspect.ListType) and isinstance(data, list) and len(arguments) == 1:
        return [(index, value, arguments[0]) for index, value in enumerate(data)]
    return []


def _problem(data: object, kind: Any) -> msgspec.ValidationError | None:
    try:
        msgspec.convert(data, kind)
    except msgspec.ValidationError as error:
        return error
    return None


def _dotted(keys: KeyPath) -> str:
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys).lstrip(".")


def merge(below: dict[str, Any], above: dict[str, Any], *, join_lists: bool = False) -> dict[str, Any]:
    """`extends`: tables merge, and any other value replaces. With `join_lists`, top-level lists add up."""
    merged = dict(below)
    for key, value in above.items():
        inherited = below.get(key)
        if isinstance(inherited, dict) and isinstance(value, dict):
            merged[key] = merge(inherited, value)
        elif join_lists and isinstance(inherited, list) and isinstance(value, list):
            known = set(map(_comparable, inherited))
            merged[key] = inherited + [item for item in value if _comparable(item) not in known]
        else:
            merged[key] = value
    return merged


def _comparable(value: object) -> bytes:
    return msgspec.json.encode(value, order="sorted")
