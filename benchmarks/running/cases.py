"""The cases. Each ratio is of two runs from one turn, so that a busy spell slows both."""

from __future__ import annotations

import io
import json
import statistics
import subprocess
import tarfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.speed.timing import Goal, measure, spread
from benchmarks.squashfs.turns import IMAGEBUILDER, adopt
from tests.support.engine import bootstrap_base, derive_image, docker

_MORE_FILES = 100_000
_CELLS_TIMED = 60
_WRITER = "import os\nfor _ in range(2**15): os.write(1, b'x' * 63 + {end!r})"


def starts(folder: Path, rounds: int) -> Iterator[Goal]:
    base = bootstrap_base()
    large = _with_many_files(folder, base)
    try:
        for name, image in (("a slim image", base), (f"one with {_MORE_FILES:,} more files", large)):
            (folder / name).mkdir()
            project = adopt(folder / name, image)
            ours, theirs = [], []
            for _ in range(rounds + 1):
                ours.append(_exec(project, "true"))
                theirs.append(measure("docker", "run", "--rm", "--network", "host", image, "true").seconds)
            yield _as_long(f"exec in {name}", ours[1:], "docker run", theirs[1:], 2.5)
    finally:
        docker("rmi", large)


def sweeps(folder: Path, rounds: int) -> Iterator[Goal]:
    project = adopt(folder, bootstrap_base())
    turns = [(_cell_seconds(project, 2000), _cell_seconds(project, 20)) for _ in range(rounds)]
    long, short = zip(*turns, strict=True)
    yield _as_long("a cell in a sweep of 2,000", long, "one in a sweep of 20", short, 1.2)


def logs(folder: Path, rounds: int) -> Iterator[Goal]:
    project = adopt(folder, bootstrap_base())
    _exec(project, "true")
    turns = [[_exec(project, "python3", "-c", _WRITER.format(end=end)) for end in (b"x", b"\n")] for _ in range(rounds)]
    endless, ordinary = zip(*turns, strict=True)
    yield _as_long("2 MB of log with no line break", endless, "ordinary lines", ordinary, 1.2)


def _exec(project: Path, *argv: str) -> float:
    return measure(*IMAGEBUILDER, "exec", "t", "--", *argv, cwd=project).seconds


def _cell_seconds(project: Path, cells: int) -> float:
    """Return the mean time from one cell's start to the next. In the long sweep, that spans a whole save."""
    recipe = {"target": "t", "sweep": {"n": list(range(cells))}, "benchmark": {"command": ["true", "${{ n }}"]}}
    (project / "recipes").mkdir(exist_ok=True)
    (project / "recipes/sweep.yaml").write_text(json.dumps(recipe))
    times = []
    command = [*IMAGEBUILDER, "run", "sweep"]
    with subprocess.Popen(command, cwd=project, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as run:
        assert run.stdout
        for line in run.stdout:
            if line.startswith("running "):
                times.append(time.perf_counter())
                if len(times) == _CELLS_TIMED:
                    run.terminate()
    assert len(times) >= min(cells, _CELLS_TIMED), line
    return (times[-1] - times[0]) / (len(times) - 1)


def _with_many_files(folder: Path, base: str) -> str:
    """Return the base with as many modules as a serving image has. They are empty, as only their number counts."""
    with tarfile.open(folder / "files.tar", "w") as tar:
        for number in range(_MORE_FILES):
            member = tarfile.TarInfo(f"usr/local/lib/python3.11/dist-packages/many/p{number // 100}/m{number}.py")
            tar.addfile(member, io.BytesIO())
    return derive_image(base, "ADD files.tar /", files={"files.tar": folder / "files.tar"})


def _as_long(case: str, ours: Sequence[float], peer: str, theirs: Sequence[float], goal: float) -> Goal:
    ratios = [own / other for own, other in zip(ours, theirs, strict=True)]
    times = f"{statistics.median(ours):.2f} s against {statistics.median(theirs):.2f} s of {peer}"
    return Goal(statistics.median(ratios) <= goal, f"{case}: {times}; {spread(ratios)} times as long, goal {goal}")
