"""Reading TOML, and turning any parsed file into typed structs, with errors that name the line."""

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
    """A parsed TOML file that can tell on which line a key stands."""

    def __init__(self, path: Path, text: str | None = None) -> None:
        import tomli

        self.path = path
        if text is None:
            text = read_text(path)
        self.text = text
        try:
            self.data: dict[str, Any] = tomli.loads(self.text)
        except tomli.TOMLDecodeError as error:
            raise self._syntax_error(str(error)) from error
        except RecursionError:
            raise self._too_deep() from None
        except ValueError as error:  # a number with more digits than Python reads
            raise BadInput(f"{path}: not valid TOML: a number is too long") from error
        if _is_too_deep(self.data):
            raise self._too_deep()

    def _too_deep(self) -> BadInput:
        return BadInput(f"{self.path}: values are nested deeper than the limit of {MAX_DEPTH}")

    def _syntax_error(self, problem: str) -> BadInput:
        """Put tomli's message in our own words, with a hint for the usual slips."""
        number = self.text.count("\n") + 1  # tomli names no line for an error at the very end.
        if found := re.search(r"at line (\d+)", problem):
            number = int(found[1])
        line = "".join(self.text.split("\n")[number - 1 : number]).strip()
        start = f"{self.path}:{number}: not valid TOML"
        if re.match(r"Cannot (overwrite a value|declare .* twice)|Duplicate", problem):
            key = line.partition("=")[0].strip()
            if "{" in line:
                key = "a key"
            return BadInput(f"{start}: {key} is given twice", hint="keep one of them")
        return BadInput(f"{start}: {problem}", hint=pasted_character_hint(line) or _quotes_hint(line))

    def find(self, keys: KeyPath) -> tuple[int, int]:
        """Return how many of the keys appear, in order, and the line of the last that does.

        This searches the text, as TOML parsers keep no positions.
        """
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
        """Return `file:line` for a path of keys."""
        return f"{self.path}:{self.find(keys)[1]}"


def _is_too_deep(data: dict[str, Any]) -> bool:
    level: list[Any] = [data]
    for _ in range(MAX_DEPTH):
        below: list[Any] = []
        for container in level:
            items = container.values() if isinstance(container, dict) else container
            below += [item for item in items if isinstance(item, (dict, list))]
        level = below
    return bool(level)


def _quotes_hint(line: str) -> str | None:
    unquoted = re.fullmatch(r"([\w.-]+) *= *[^\s\"'\[{].*", line)
    if not unquoted:
        return None
    return f'text needs quotes, as in {unquoted[1]} = "…"'


def pasted_character_hint(line: str) -> str | None:
    """Point out a character that only looks like a space or a quote, as web pages have them."""
    found = re.search("[\u00a0\u200b\u2018\u2019\u201c\u201d]", line)
    if not found:
        return None
    return f"the line holds U+{ord(found[0]):04X}; type a plain space or quote in its place"


def convert(data: object, kind: type[T], locate: Locate) -> T:
    """Check plain data against a struct type."""
    try:
        return msgspec.convert(data, kind)
    except msgspec.ValidationError:
        raise _explain(data, msgspec.inspect.type_info(kind), kind, (), locate) from None


def _explain(data: Any, info: msgspec.inspect.Type, kind: Any, keys: KeyPath, locate: Locate) -> BadInput:
    """Return the error for the deepest value at fault.

    We descend ourselves, because msgspec's own path leaves out the keys of mappings.
    """
    info = _unwrapped(info)
    if isinstance(info, msgspec.inspect.StructType) and isinstance(data, dict) and info.forbid_unknown_fields:
        known = [field.encode_name for field in info.fields]
        for key in data:
            if key not in known:
                return _unknown_key(key, known, keys, locate)
    for key, value, child_kind in _children(data, info, kind):
        if _problem(value, child_kind):
            return _explain(value, msgspec.inspect.type_info(child_kind), child_kind, [*keys, key], locate)
    return _wrong_value(data, kind, keys, locate)


def _unwrapped(info: msgspec.inspect.Type) -> msgspec.inspect.Type:
    """Return the type inside `Annotated`, and of a union its struct if it has one."""
    while isinstance(info, msgspec.inspect.Metadata):
        info = info.type
    if isinstance(info, msgspec.inspect.UnionType):
        for option in info.types:
            if isinstance(option, msgspec.inspect.StructType):
                return option
    return info


def _unknown_key(key: Any, known: list[str], keys: KeyPath, locate: Locate) -> BadInput:
    message = f"{locate([*keys, key])}: unknown key {key!r}"
    if keys:
        message += f" in {_dotted(keys)}"
    for ours, theirs in _ELSEWHERE.items():
        if key in theirs and ours in known:
            return BadInput(message, hint=suggest(ours, known))
    return BadInput(message, hint=suggest(str(key), known))


def _wrong_value(data: Any, kind: Any, keys: KeyPath, locate: Locate) -> BadInput:
    problem = str(_problem(data, kind))
    problem = problem.replace("`object`", "a table").replace("Object missing", "missing")
    hint = None
    if isinstance(data, int | float) and "`str" in problem:
        hint = "put the value in quotes, so that every character is kept"
    what = _dotted(keys) or "the file"
    return BadInput(f"{locate(keys)}: {what}: {problem[0].lower()}{problem[1:]}", hint=hint)


def _children(data: Any, info: msgspec.inspect.Type, kind: Any) -> list[tuple[Any, Any, Any]]:
    """Return the key, value and type of each thing that `data` holds."""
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
    """Write a path of keys as in `components.vllm.patches[0]`."""
    text = ""
    for key in keys:
        if isinstance(key, int):
            text += f"[{key}]"
        else:
            text += f".{key}"
    return text.lstrip(".")


def merge(below: dict[str, Any], above: dict[str, Any], *, join_lists: bool = False) -> dict[str, Any]:
    """Lay one table over another, as `extends` does: tables merge, and other values replace.

    With `join_lists`, lists at the top level add up.
    """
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
