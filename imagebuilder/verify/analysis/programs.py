"""Works out whether a program would start, from its links, first line, loader and libraries."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from imagebuilder.image.contents.python import which
from imagebuilder.image.index.entry import Kind
from imagebuilder.verify.analysis.native import Native
from imagebuilder.verify.checks.faults import some

_MOST_INTERPRETERS = 5  # The kernel's limit for scripts that interpret scripts.
_ENV_OPTIONS_WITH_A_VALUE = ("-u", "--unset", "-C", "--chdir")


@dataclass
class Start:
    """What starting one program takes."""

    files: list[str] = field(default_factory=list)
    """Those that are opened on the way, as they are named."""
    obstacle: str | None = None
    """Reads on from the program's path."""
    missing: str | None = None
    """The program that is not there, if that is the obstacle."""


class Programs:
    """The programs of one image."""

    def __init__(self, native: Native) -> None:
        self._native = native
        self._view = native.subject.view
        self._env = native.subject.image.config.env
        self._starts: dict[str, Start] = {}

    def find(self, name: str) -> str | None:
        """Return the program that a command's first word stands for."""
        if "/" not in name:
            return which(self._view, self._env, name)
        if name.startswith("/") and self._view.stat(name):
            return name
        return None

    def start(self, path: str, depth: int = 0) -> Start:
        """Return what starting a program takes.

        Hundreds of scripts share a few interpreters, so each answer is kept.
        """
        if path not in self._starts:
            self._starts[path] = self._start(path, depth)
        return self._starts[path]

    def _start(self, path: str, depth: int) -> Start:
        entry = self._view.stat(path)
        if entry is None:
            link = self._view.get(self._view.resolve(path, follow_last=False))
            if link:
                return Start(obstacle=f"is a link to {link.link}, which leads nowhere", missing=path)
            return Start(obstacle="is not in the image", missing=path)
        if entry.kind is not Kind.FILE or not entry.mode & 0o111:
            return Start(obstacle="is not an executable file")
        if entry.link.startswith("#!"):
            return self._script(path, entry.link, depth)
        return self._binary(path)

    def _script(self, path: str, first_line: str, depth: int) -> Start:
        if depth > _MOST_INTERPRETERS:
            return Start(obstacle="is its own interpreter, or one too many for the kernel")
        start = Start([path])
        for name, is_searched in _interpreters(first_line):
            found = self.find(name) if is_searched else name
            if found is None or not found.startswith("/"):
                where = "is not on PATH" if is_searched else "is not an absolute path"
                return Start(obstacle=f"is a script for {name!r}, which {where}", missing=name)
            inner = self.start(found, depth + 1)
            if inner.obstacle:
                return Start(obstacle=f"is a script for {found!r}, which {inner.obstacle}", missing=inner.missing)
            start.files += inner.files
        return start

    def _binary(self, path: str) -> Start:
        load = self._native.link_program(path)
        if load is None:
            return Start([path])
        problems = load.problems
        if python := self._native.interpreter:
            # What Python lacks, loadability reports once. Here it would come again for every script.
            problems = [problem for problem in problems if problem not in python.load.problems]
        needs = [name for problem in problems for name in problem.names]
        if needs:
            return Start(obstacle=f"will not load, for want of {some(needs)}")
        return Start([path, *(library.path for library in load.libraries)])


def _interpreters(first_line: str) -> Iterator[tuple[str, bool]]:
    """Yield what a `#!` line runs, and whether each is looked for on PATH."""
    # Linux splits the line once, at blanks only.
    program, *rest = re.split(r"[ \t]+", first_line[2:].strip(" \t"), maxsplit=1)
    if not program:
        return  # A shell then reads the file itself.
    yield program, False
    if rest and posixpath.basename(program) == "env":
        command = _command_of_env(rest[0])
        if command:
            yield command, True


def _command_of_env(argument: str) -> str | None:
    """Return the command that `env` would run, or None where only running it would tell."""
    if not argument.startswith("-"):
        return argument
    split = re.match(r"-\w*?S|--split-string=", argument)
    if split is None:
        return None
    words = iter(argument[split.end() :].split())
    for word in words:
        if word in _ENV_OPTIONS_WITH_A_VALUE:
            next(words, None)
        elif word.startswith("PATH=") or re.search(r"""[$'"\\]""", word):
            return None
        elif not word.startswith("-") and "=" not in word:
            return word
    return None
