"""A component's log: what BuildKit printed, with the steps that it clipped made whole."""

from __future__ import annotations

import re
import tarfile
from collections.abc import Iterator
from pathlib import Path

from imagebuilder.common.credentials import redact

OUTPUT = re.compile(r"(#\d+) (?:\d+\.\d+|-) (.*)")
"""A line that a step printed: BuildKit's number for the step, its time or a dash, and the text."""
_START = re.compile(r"imagebuilder: step \d+, log ([0-9a-f-]+)")
_CLIPPED = "[output clipped, log limit"
_AT_FAULT = re.compile(r"Dockerfile:(\d+)")


class BuildLog:
    """One build's log file, and what was noticed while it was written.

    BuildKit numbers steps in its own way (`#7`). The first line of each RUN names the full copy of its output.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.line_at_fault: int | None = None
        """In the Dockerfile that BuildKit was given."""
        self._copies: dict[str, str] = {}
        self._clipped: set[str] = set()

    def note(self, line: str) -> None:
        """Look at a line as it is written, for the start of a step, a clipped step or the line at fault."""
        if at_fault := _AT_FAULT.fullmatch(line):
            self.line_at_fault = int(at_fault[1])
        elif printed := OUTPUT.match(line):
            step, text = printed.groups()
            if start := _START.fullmatch(text):
                self._copies.setdefault(step, start[1])
            elif _CLIPPED in text:
                self._clipped.add(step)

    @property
    def clipped_steps(self) -> dict[str, str]:
        """The name of the copy for each step whose output BuildKit clipped, by BuildKit's number."""
        return {step: copy for step, copy in self._copies.items() if step in self._clipped}

    def lines(self) -> Iterator[str]:
        """Yield the file's lines, without their line ends."""
        with self.path.open(encoding="utf-8", errors="replace", newline="\n") as file:
            for line in file:
                yield line.rstrip("\n")

    def make_whole(self, copies: Path) -> None:
        """Replace the output of each clipped step with its full copy.

        `copies` is a tar with a file for each clipped step, under the name that the step gave.
        """
        clipped = self.clipped_steps
        restored: set[str] = set()
        whole = copies.with_suffix(".log")
        with tarfile.open(copies) as tar, whole.open("w", encoding="utf-8") as file:
            for line in self.lines():
                printed = OUTPUT.match(line)
                if not printed or printed[1] not in clipped:
                    file.write(f"{line}\n")
                    continue
                # The whole copy takes the place of the step's first line, and its other lines go.
                step = printed[1]
                if step not in restored:
                    restored.add(step)
                    file.writelines(f"{step} - {text}\n" for text in _copied_lines(tar, clipped[step]))
        whole.replace(self.path)


def _copied_lines(tar: tarfile.TarFile, name: str) -> Iterator[str]:
    for line in tar.extractfile(name) or ():
        yield redact(line.decode(errors="replace")).rstrip("\r\n")
