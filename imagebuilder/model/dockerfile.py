"""Parsing Dockerfiles as BuildKit does, and checking that one reads only what a lock covers."""

from __future__ import annotations

import bisect
import csv
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from imagebuilder.common.errors import BadInput

CONTEXTS = ("base", "src", "inputs", "deps")
"""What a component's Dockerfile is given to read from."""

_GENERIC_LINE = re.compile(r"(?m)^# imagebuilder: generic[ \t]*$")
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
    """The text between `<<NAME` and the line `NAME`."""

    name: str
    body: str
    line: int
    """Where the body starts."""
    expands: bool
    """False when the name is quoted, which keeps `$VARIABLES` as they are."""


@dataclass
class Instruction:
    """One instruction, with its continued lines joined and its `--flags` taken off."""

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
        """Return the line of the file that holds this character of `arguments`."""
        index = bisect.bisect_left(self.pieces, (offset + 1,))
        if index == 0:
            return self.line
        return self.pieces[index - 1][1]

    def flag(self, name: str) -> str | None:
        """Return the value of the first `--name=value`."""
        return next((value for key, value in self.flags if key == name), None)

    @property
    def trigger(self) -> Instruction | None:
        """The instruction that an ONBUILD stands for."""
        if self.keyword != "ONBUILD":
            return None
        inner = _instruction([(self.line, self.arguments)])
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
        if all(isinstance(word, str) for word in words):
            return list(words)
        return None


@dataclass
class Dockerfile:
    """A parsed file. `directives` are the `# syntax=` lines and the like at its top."""

    directives: dict[str, str]
    instructions: list[Instruction]


def parse_dockerfile(text: str, name: str = "Dockerfile") -> Dockerfile:
    """Parse without expanding variables or checking keywords. `name` is for error messages."""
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
    for number, line in enumerate(lines, 1):
        if shebang and number == 1:
            continue
        if slashed := _SLASHED_SYNTAX.fullmatch(line):
            found.setdefault("syntax", slashed[1])
            continue
        directive = _DIRECTIVE.fullmatch(line)
        if not directive:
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
    """Return the numbered lines of one instruction, without their escapes.

    Comments and blank lines between them are dropped.
    """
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
    keyword = _KEYWORD.match(joined)
    if not keyword:
        return None
    start = keyword.end()
    flags = []
    while flag := _FLAG.match(joined, start):
        start = flag.end()
        if not flag[1]:  # A bare `--` ends the flags.
            break
        key, _, value = _unquoted(flag[1]).partition("=")
        flags.append((key, value))
    pieces = []
    offset = -start
    for number, text in parts:
        pieces.append((offset, number))
        offset += len(text)
    return Instruction(
        keyword=keyword[1].upper(),
        line=parts[0][0],
        flags=flags,
        arguments=joined[start:].rstrip(),
        last_line=parts[-1][0],
        pieces=pieces,
    )


def _unquoted(word: str) -> str:
    return _QUOTING.sub(_without_quoting, word)


def _without_quoting(found: re.Match[str]) -> str:
    in_double_quotes, in_single_quotes, escaped = found.groups()
    if in_double_quotes:
        return re.sub(r"\\(.)", r"\1", in_double_quotes)
    return in_single_quotes or escaped or ""


def _read_heredocs(instruction: Instruction, rest: Iterator[tuple[int, str]], file: str) -> None:
    """Take the bodies of the instruction's heredocs from the lines that follow it."""
    if "<<" not in instruction.arguments or instruction.exec_form is not None:
        return
    keyword = instruction.keyword
    if keyword == "ONBUILD":
        keyword = instruction.arguments.split()[0].upper()
    if keyword not in _TAKES_HEREDOCS:
        return
    for word in _HEREDOC_OR_WORD.finditer(instruction.arguments):
        if word["name"] is not None:
            _read_heredoc(instruction, word, rest, file)


def _read_heredoc(instruction: Instruction, word: re.Match[str], rest: Iterator[tuple[int, str]], file: str) -> None:
    name = _unquoted(word["name"])
    first = instruction.last_line + 1
    body: list[str] = []
    for number, line in rest:
        content = line
        if word["chomp"]:
            content = line.lstrip("\t")
        if content == name:
            instruction.last_line = number
            instruction.heredocs.append(Heredoc(name, "".join(body), first, expands=name == word["name"]))
            return
        body.append(content + "\n")
    hint = f"end it with a line that holds only {name}"
    raise DockerfileError(file, instruction.line_at(word.start()), f"the heredoc {name} never ends", hint=hint)


def is_generic(text: str) -> bool:
    """Return whether a Dockerfile asks to be treated as the generic one.

    It then gets the whole source, and the tools of the source's build back end.
    """
    return bool(_GENERIC_LINE.search(text))


def check_dockerfile(text: str, path: str) -> int:
    """Refuse a component's Dockerfile that reads anything which the lock does not cover.

    Returns the line of its first FROM.
    """
    dockerfile = parse_dockerfile(text, path)
    if dockerfile.directives.keys() & {"syntax", "escape"}:
        raise BadInput(
            f"{path}:1: `# syntax=` pulls an image that the lock does not cover, and `# escape=` is not supported",
            hint="delete the line: heredocs and RUN --mount work without it",
        )
    known = {*CONTEXTS, "scratch"}
    from_lines = []
    for instruction in dockerfile.instructions:
        _check_images(instruction, known, path)
        if instruction.keyword == "FROM":
            from_lines.append(instruction.line)
            if stage := _stage_name(instruction, path):
                known.add(stage)
        else:
            _check_step(instruction, path)
    if not from_lines:
        raise BadInput(f"{path} has no FROM", hint="start with FROM base")
    return from_lines[0]


def _check_images(instruction: Instruction, known: set[str], path: str) -> None:
    for source in _images_read(instruction):
        if source.lower() in known:
            continue
        hint = f"use {', '.join(CONTEXTS)}, scratch or an earlier stage"
        if instruction.keyword != "FROM" and source.isdigit():
            hint = "name the stage"
        raise _not_covered(path, instruction, f"{instruction.keyword} reads the image {source!r}", hint)


def _images_read(instruction: Instruction) -> list[str]:
    sources = []
    if instruction.keyword == "FROM":
        sources += instruction.arguments.split()[:1]
    for name, value in instruction.flags:
        if name == "from":
            sources.append(value)
        elif name == "mount":
            for option in next(csv.reader([value]), []):
                if found := re.fullmatch(r"(?is)\s*from=(.*)", option):
                    sources.append(found[1])
    return sources


def _stage_name(instruction: Instruction, path: str) -> str | None:
    """Return the NAME of `FROM image AS NAME`, in lower case."""
    words = _words(instruction)
    if len(words) < 3:
        return None
    if len(words) == 3 and words[2].lower() in CONTEXTS:
        raise BadInput(f"{path}:{instruction.line}: a stage cannot be named {words[2]}", hint="that context is given")
    return words[2].lower()


def _check_step(instruction: Instruction, path: str) -> None:
    if instruction.keyword == "ONBUILD":
        raise _not_covered(path, instruction, "ONBUILD hides an instruction", "write it in the stage that needs it")
    if instruction.keyword == "ADD":
        if not instruction.heredocs:
            hint = "list it under the component's `inputs`, and COPY --from=inputs"
            raise _not_covered(path, instruction, "ADD fetches something", hint)
        sources = _words(instruction)[:-1]
        if not all(source.startswith("<<") for source in sources):
            raise _not_covered(path, instruction, "ADD fetches something", "use COPY for a heredoc")
    if instruction.flag("network") not in (None, "none"):
        raise _not_covered(path, instruction, "RUN asks for a network", 'give the component network = "the reason"')


def _words(instruction: Instruction) -> list[str]:
    return instruction.exec_form or instruction.arguments.split()


def _not_covered(path: str, instruction: Instruction, what: str, hint: str) -> BadInput:
    return BadInput(f"{path}:{instruction.line}: {what}, which the lock does not cover", hint=hint)
