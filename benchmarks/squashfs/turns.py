"""Running two commands in turns, each from the same start."""

from __future__ import annotations

import contextlib
import os
import resource
import shutil
import statistics
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.speed.timing import Goal, faster, measure

IMAGEBUILDER = [sys.executable, "-m", "imagebuilder"]


class Turn(NamedTuple):
    seconds: float
    cpu_seconds: float
    """Of the command and its children. A busy machine changes it less than the time on the clock."""


def turn(output: Path, *command: object, cwd: Path | None = None) -> Turn:
    """Empty the folder that the command writes to, let the disk catch up, and time the command."""
    shutil.rmtree(output, ignore_errors=True)
    output.mkdir()
    os.sync()
    before = _cpu_seconds()
    return Turn(measure(*command, cwd=cwd).seconds, _cpu_seconds() - before)


def compared(case: str, ours: Sequence[Turn], peer: str, theirs: Sequence[Turn], goal: float | None) -> Goal:
    outcome = faster(case, [one.seconds for one in ours], peer, [one.seconds for one in theirs], goal)
    own, other = (statistics.median(one.cpu_seconds for one in turns) for turns in (ours, theirs))
    return Goal(outcome.met, f"{outcome.text}; CPU {own:.1f} s against {other:.1f} s")


def adopt(folder: Path, image: str) -> Path:
    """Return a project whose target `t` is this image, which has been verified once."""
    project = folder / "project"
    project.mkdir()
    measure(*IMAGEBUILDER, "init", "t", "--from-image", image, cwd=project)
    measure(*IMAGEBUILDER, "verify", "t", "--image", image, cwd=project)
    return project


@contextlib.contextmanager
def pushed(folder: Path, project: Path, image: str) -> Iterator[str]:
    """Give the pinned reference of the adopted image, in a registry on loopback."""
    from tests.support.registry_server import Registry  # Late, so that `cores` runs without the tests' tools.

    registry = Registry(folder)
    try:
        push = ["push", "t", "--image", image, "--registry", registry.address]
        yield measure(*IMAGEBUILDER, *push, cwd=project).output.strip()
    finally:
        registry.stop()


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
