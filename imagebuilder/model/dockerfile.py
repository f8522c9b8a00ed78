"""Dockerfiles, split into instructions the way BuildKit's parser does it.

The rule for a component's Dockerfile: it reads nothing that the lock does not cover.
"""

from __future__ import annotations

import bisect
import csv
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NoReturn

from imagebuilder.common.errors import BadInput

_DIRECTIVE = re.compile(r"\s*#\s*(syntax|escape|check)\s*=\s*(.+?)\s*", re.IGNORECASE)
# BuildKit also takes the frontend from this form, when it looks for the one to hand the file to.
_SLASHED_SYNTAX = re.compile(r"//\s*syntax\s*=\s*(.+?)\s*", re.IGNORECASE)
_KEYWORD = re.compile(r"\s*(\S+)\s*")
_QUOTED = r""""(?:\\.|[^"\\])*"|'[^']*'"""
_FLAG = re.compile(rf"""--((?:{_QUOTED}|\\.|[^\s"'\\])*)(?:\s+|$)""")
_HEREDOC_OR_WORD = re.compile(
    rf"""\d*<<(?P<chomp>-?)[ \t]*(?P<name>(?:{_QUOTED}|\\.|[^\s"'\\<])+)(?!\S)|(?:{_QUOTED}|\\.|[^\s"'\\])+"""
)
_QUOTING = re.compile(r""""((?:\\.|[^"\\])*)"|'([^']*)'|\\(.)""")
_TAKES_HEREDOCS = frozenset({"ADD", "COPY", "RUN"})


class DockerfileError(BadInput):
    """A file that BuildKit would refuse too."""

    def __init__(self, name: str, line: int, reason: str, *, hint: str) -> None:
        super().__init__(f"{name}:{line}: {reason}", hint=hint)
        self.line = line
        self.reason = reason


@dataclass(frozen=True)
class Heredoc:
    name: str
    body: str
    line: int
    """Where the body starts."""
    expands: bool
    """False when the name is quoted, which keeps `$VARIABLES` as they are."""


@dataclass
class Instruction:
    keyword: str
    line: int
    flags: list[tuple[str, str]]
    arguments: str
    heredocs: list[Heredoc] = field(default_factory=list)
    last_line: int = 0
    """Where the instruction ends, heredocs included."""
    pieces: list[tuple[int, int]] = field(default_factory=list, repr=False)
    """For each joined line, its offset in `arguments` (negative before them) and its number."""

    def line_at(self, offset: int) -> int:
        """The line of the file that holds this character of `arguments`."""
        index = bisect.bisect_left(self.pieces, (offset + 1,))
        return self.pieces[index - 1][1] if index else self.line

    def flag(self, name: str) -> str | None:
        return next((value for key, value in self.flags if key == name), None)

    @property
    def trigger(self) -> Instruction | None:
        """The instruction that an ONBUILD stands for."""
        inner = _instruction([(self.line, self.arguments)]) if self.keyword == "ONBUILD" else None
        if inner is None:
            return None
        shift = len(self.arguments) - len(inner.arguments)
        pieces = [(offset - shift, number) for offset, number in self.pieces]
        return replace(inner, heredocs=self.heredocs, last_line=self.last_line, pieces=pieces)

    @property
    def exec_form(self) -> list[str] | None:
        """The words of `["program", "argument"]`, or None for the shell form."""
        if not self.arguments.startswith("["):
            return None
        try:
            words = json.loads(self.arguments)
        except (ValueError, RecursionError):
            return None
        return words if all(isinstance(word, str) for word in words) else None


@dataclass
class Dockerfile:
    directives: dict[str, str]
    instructions: list[Instruction]


def parse_dockerfile(text: str, name: str = "Dockerfile") -> Dockerfile:
    """Parse without expanding variables or judging keywords. `name` is for error messages."""
    lines = text.removeprefix("\ufeff").replace("\r\n", "\n").split("\n")
    directives = _directives(lines, name)
    escape = directives.get("escape", "\\")
    numbered = enumerate(lines, 1)
    instructions = []
    for number, line in numbered:
        if _is_skipped(line):
            continue
        instruction = _instruction(_continued(number, line.lstrip(), numbered, escape))
        if instruction is not None:
            _read_heredocs(instruction, numbered, name)
            instructions.append(instruction)
    return Dockerfile(directives, instructions)


def _directives(lines: list[str], name: str) -> dict[str, str]:
    found: dict[str, str] = {}
    shebang = lines[0].startswith("#!")
    for number, line in enumerate(lines[shebang:], 1 + shebang):
        if slashed := _SLASHED_SYNTAX.fullmatch(line):
            found.setdefault("syntax", slashed[1])
            continue
        if not (directive := _DIRECTIVE.fullmatch(line)):
            break
        key, value = directive[1].lower(), directive[2]
        if key in found:
            raise DockerfileError(name, number, f"the {key} directive is given twice", hint="keep one of them")
        if key == "escape" and shebang:
            continue
        if key == "escape" and value not in ("\\", "`"):
            raise DockerfileError(name, number, f"{value!r} is not an escape character", hint="use \\ or `")
        found[key] = value
    return found


def _is_skipped(line: str) -> bool:
    return line.lstrip()[:1] in ("", "#")


def _continued(number: int, line: str, rest: Iterator[tuple[int, str]], escape: str) -> list[tuple[int, str]]:
    """The numbered lines of one instruction, without their escapes. Comments and blank lines between are dropped."""
    parts: list[tuple[int, str]] = []
    while True:
        trimmed = line.rstrip(" \t")
        if not trimmed.endswith(escape) or trimmed.endswith(escape * 2):
            return [*parts, (number, line)]
        parts.append((number, trimmed[:-1]))
        following = next((item for item in rest if not _is_skipped(item[1])), None)
        if following is None:
            return parts
        number, line = following


def _instruction(parts: list[tuple[int, str]]) -> Instruction | None:
    joined = "".join(text for _, text in parts)
    if not (keyword := _KEYWORD.match(joined)):
        return None
    start = keyword.end()
    flags = []
    while flag := _FLAG.match(joined, start):
        start = flag.end()
        if not flag[1]:
            break
        key, _, value = _unquoted(flag[1]).partition("=")
        flags.append((key, value))
    pieces = []
    offset = -start
    for number, text in parts:
        pieces.append((offset, number))
        offset += len(text)
    return Instruction(keyword[1].upper(), parts[0][0], flags, joined[start:].rstrip(), [], parts[-1][0], pieces)


def _unquoted(word: str) -> str:
    return _QUOTING.sub(
        lambda found: re.sub(r"\\(.)", r"\1", found[1]) if found[1] else found[2] or found[3] or "", word
    )


def _read_heredocs(instruction: Instruction, rest: Iterator[tuple[int, str]], file: str) -> None:
    if "<<" not in instruction.arguments or instruction.exec_form is not None:
        return
    keyword = instruction.arguments.split()[0].upper() if instruction.keyword == "ONBUILD" else instruction.keyword
    if keyword not in _TAKES_HEREDOCS:
        return
    for word in _HEREDOC_OR_WORD.finditer(instruction.arguments):
        if word["name"] is None:
            continue
        name = _unquoted(word["name"])
        body = []
        first = instruction.last_line + 1
        for number, line in rest:
            content = line.lstrip("\t") if word["chomp"] else line
            if content == name:
                instruction.last_line = number
                break
            body.append(content + "\n")
        else:
            hint = f"end it with a line that holds only {name}"
            raise DockerfileError(file, instruction.line_at(word.start()), f"the heredoc {name} never ends", hint=hint)
        instruction.heredocs.append(Heredoc(name, "".join(body), first, expands=name == word["name"]))


CONTEXTS = ("base", "src", "inputs", "deps")
_GENERIC_LINE = re.compile(r"(?m)^# imagebuilder: generic[ \t]*$")


def is_generic(text: str) -> bool:
    """Whether it asks for what the generic Dockerfile gets: the whole source, and the tools of its back end."""
    return bool(_GENERIC_LINE.search(text))


def check_dockerfile(text: str, path: str) -> int:
    """Returns the line of the first FROM."""

    def refuse(instruction: Instruction, what: str, hint: str) -> NoReturn:
        raise BadInput(f"{path}:{instruction.line}: {what}, which the lock does not cover", hint=hint)

    dockerfile = parse_dockerfile(text, path)
    if dockerfile.directives.keys() & {"syntax", "escape"}:
        hint = "delete the line: heredocs and RUN --mount work without it"
        raise BadInput(
            f"{path}:1: `# syntax=` pulls an image that the lock does not cover, and `# escape=` is not supported",
            hint=hint,
        )
    known, stages = {*CONTEXTS, "scratch"}, 0
    for instruction in dockerfile.instructions:
        for source in _images_read(instruction):
            is_stage_number = instruction.keyword != "FROM" and source.isdigit()
            if source.lower() not in known:
                hint = (
                    "name the stage" if is_stage_number else f"use {', '.join(CONTEXTS)}, scratch or an earlier stage"
                )
                refuse(instruction, f"{instruction.keyword} reads the image {source!r}", hint)
        words = instruction.exec_form or instruction.arguments.split()
        if instruction.keyword == "FROM":
            stages += 1
            if len(words) == 3 and words[2].lower() in CONTEXTS:
                raise BadInput(
                    f"{path}:{instruction.line}: a stage cannot be named {words[2]}", hint="that context is given"
                )
            known |= {word.lower() for word in words[2:3]}
        elif instruction.keyword == "ONBUILD":
            refuse(instruction, "ONBUILD hides an instruction", "write it in the stage that needs it")
        elif instruction.keyword == "ADD" and not instruction.heredocs:
            refuse(
                instruction, "ADD fetches something", "list it under the component's `inputs`, and COPY --from=inputs"
            )
        elif instruction.keyword == "ADD" and any(not word.startswith("<<") for word in words[:-1]):
            refuse(instruction, "ADD fetches something", "use COPY for a heredoc")
        elif instruction.flag("network") not in (None, "none"):
            refuse(instruction, "RUN asks for a network", 'give the component network = "the reason"')
    if not stages:
        raise BadInput(f"{path} has no FROM", hint="start with FROM base")
    return next(instruction.line for instruction in dockerfile.instructions if instruction.keyword == "FROM")


def _images_read(instruction: Instruction) -> list[str]:
    sources = instruction.arguments.split()[:1] if instruction.keyword == "FROM" else []
    for name, value in instruction.flags:
        if name == "from":
            sources.append(value)
        elif name == "mount":
            options = next(csv.reader([value]), [])
            sources += [found[1] for option in options if (found := re.fullmatch(r"(?is)\s*from=(.*)", option))]
    return sources
