"""Timing whole commands, and saying how two of them compare."""

from __future__ import annotations

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import imagebuilder

IMAGEBUILDER = Path(sys.executable).with_name("imagebuilder")


class Cost(NamedTuple):
    seconds: float
    peak_mb: float
    """Of the largest process that the command started; the engine's own are not among them."""
    output: str
    errors: str


def keep_bytecode() -> None:
    """Compile imagebuilder as an installer does, and let its libraries be compiled at their first use."""
    compileall.compile_dir(Path(imagebuilder.__file__).parent, quiet=1)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def measure(*command: object, cwd: Path | None = None) -> Cost:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        child = subprocess.Popen(list(map(str, command)), cwd=cwd, stdout=output, stderr=errors)
        _, child.returncode, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - started
        output.seek(0)
        errors.seek(0)
        if child.returncode:
            sys.exit(f"{' '.join(map(str, command))} failed:\n{output.read()}{errors.read()[-6000:]}")
        return Cost(seconds, usage.ru_maxrss * 1024 / 1e6, output.read(), errors.read())


class Goal(NamedTuple):
    met: bool | None
    """None for a figure that has no goal."""
    text: str

    def __str__(self) -> str:
        return f"{'' if self.met is None else 'met' if self.met else 'MISSED':6} {self.text}"


def spread(values: Sequence[float]) -> str:
    return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def faster(case: str, ours: Sequence[float], peer: str, theirs: Sequence[float], goal: float | None) -> Goal:
    """Each ratio is of two runs from one turn, so that a busy spell slows both."""
    ratios = [other / own for own, other in zip(ours, theirs, strict=True)]
    times = f"{statistics.median(ours):.2f} s against {statistics.median(theirs):.2f} s of {peer}"
    text = f"{case}: {times}; {spread(ratios)} times as fast"
    return Goal(statistics.median(ratios) >= goal, f"{text}, goal {goal:.3g}") if goal else Goal(None, text)
