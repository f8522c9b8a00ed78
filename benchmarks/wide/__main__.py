"""Times every command and the Python API, on a small project and a large one, and prints the worst gap first.

    scripts/with-engine .venv/bin/python -m benchmarks.wide [--rounds N] [--size small|large] [WORD...]

With words, only the cases whose names hold one. It needs PyPI, and root for the peer of `pull`.
"""

from __future__ import annotations

import argparse
import os
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.speed.timing import keep_bytecode, measure, spread
from benchmarks.wide.cases import Case, cases
from benchmarks.wide.scene import SIZES, Scene
from tests.support.programs import DEV_HOME
from tests.support.registry_server import Registry


class Row(NamedTuple):
    gap: float
    """How many times as long as its peer it takes; 0 where it has none."""
    seconds: float
    text: str


def timed(scene: Scene, size: str, case: Case, rounds: int) -> Row:
    """Each ratio is of two runs from one turn. A turn before those warms both sides' caches."""
    commands = list(filter(None, (case.ours, case.peer)))
    turns = []
    for _ in range(rounds + 1):
        costs = []
        for command in commands:
            scene.empty_out()
            costs.append(measure("sh", "-c", command, cwd=scene.folder))
        turns.append(costs)
    ours = [turn[0] for turn in turns[1:]]
    seconds = [cost.seconds for cost in ours]
    text = f"{case.name:20} {size:6} {spread(seconds):>24} s {max(cost.peak_mb for cost in ours):5.0f} MB"
    if not case.peer:
        return Row(0, statistics.median(seconds), text)
    gaps = [own.seconds / other.seconds for own, other in turns[1:]]
    text += f"  {spread(gaps)} times as long as {case.peer_name}"
    return Row(statistics.median(gaps), statistics.median(seconds), text)


def rows(folder: Path, sizes: list[str], words: list[str], rounds: int) -> Iterator[Row]:
    registry = Registry(folder)
    try:
        for size in sizes:
            scene = Scene(folder, size, registry.address)
            for case in cases(scene):
                if not words or any(word in case.name for word in words):
                    yield timed(scene, size, case, rounds)
    finally:
        registry.stop()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--size", choices=SIZES, action="append")
    options = parser.parse_args()
    keep_bytecode()
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}; median (least to most)", flush=True)
    with tempfile.TemporaryDirectory(dir=DEV_HOME) as folder:
        found = list(rows(Path(folder), options.size or list(SIZES), options.words, options.rounds))
    for row in sorted(found, reverse=True):
        print(row.text)


if __name__ == "__main__":
    main()
