"""A component's log: what BuildKit printed, with the steps that it clipped made whole."""

from __future__ import annotations

import re
import tarfile
from collections.abc import Iterator
from pathlib import Path

from imagebuilder.common.credentials import redact

OUTPUT = re.compile(r"(#\d+) (?:\d+\.\d+|-) (.*)")
"""A line that a step printed: BuildKit's number for the step, its time or a dash, and the text."""
_START = re.compile(r"imagebuilder: step (\d+)")
_CLIPPED = "[output clipped, log limit"
_AT_FAULT = re.compile(r"Dockerfile:(\d+)")


class BuildLog:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.line_at_fault: int | None = None
        """In the Dockerfile that BuildKit was given."""
        self._steps: dict[str, int] = {}
        self._clipped: set[str] = set()

    def note(self, line: str) -> None:
        """Is shown each line as it is written."""
        if found := _AT_FAULT.fullmatch(line):
            self.line_at_fault = int(found[1])
        elif found := OUTPUT.match(line):
            if start := _START.fullmatch(found[2]):
                self._steps.setdefault(found[1], int(start[1]))
            elif _CLIPPED in found[2]:
                self._clipped.add(found[1])

    @property
    def clipped_steps(self) -> dict[str, int]:
        """Our number for each, by BuildKit's."""
        return {theirs: ours for theirs, ours in self._steps.items() if theirs in self._clipped}

    def lines(self) -> Iterator[str]:
        with self.path.open(encoding="utf-8", errors="replace", newline="\n") as file:
            yield from (line.rstrip("\n") for line in file)

    def make_whole(self, copies: Path) -> None:
        """`copies` is a tar with a file for each clipped step, named by our number."""
        whole = copies.with_suffix(".log")
        with tarfile.open(copies) as tar, whole.open("w", encoding="utf-8") as file:
            kept = {theirs: str(ours) for theirs, ours in self.clipped_steps.items()}
            waiting = dict(kept)
            for line in self.lines():
                found = OUTPUT.match(line)
                if not found or found[1] not in kept:
                    file.write(f"{line}\n")
                elif found[1] in waiting:
                    for printed in tar.extractfile(waiting.pop(found[1])) or ():
                        text = redact(printed.decode(errors="replace")).rstrip("\r\n")
                        file.write(f"{found[1]} - {text}\n")
        whole.replace(self.path)
