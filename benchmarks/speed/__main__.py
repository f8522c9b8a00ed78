"""Runs the cases side by side, prints ratios with their spread, and exits 1 if a goal is missed.

It empties BuildKit's cache between rounds, so it works in a private engine of its own.
"""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.speed import builds, imports, scaling, start_up, work
from benchmarks.speed.timing import Goal, keep_bytecode
from tests.support.engine import PrivateEngine
from tests.support.programs import DEV_HOME

PARTS = ["builds", "start-up", "imports", "scaling"]


def goals(folder: Path, parts: list[str], rounds: int) -> Iterator[Goal]:
    if "builds" in parts:
        race = builds.Race(folder)
        race.run(rounds)
        yield from race.goals()
    if "start-up" in parts:
        yield from start_up.goals(folder)
    if "imports" in parts:
        yield from imports.goals(folder)
    if "scaling" in parts:
        yield from scaling.goals(folder)


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--only", choices=PARTS, action="append", help="by default all")
    parser.add_argument("--rounds", type=int, default=3, help="of the builds; on two cores three take 3 minutes")
    parser.add_argument("--store", choices=["overlay2", "containerd"], default="overlay2", help="the engine's")
    options = parser.parse_args()
    for name, value in PrivateEngine("speed", options.store).env.items():
        if value is None:
            del os.environ[name]
        else:
            os.environ[name] = value
    os.environ |= {"BUILDX_GIT_INFO": "0", "BUILDX_NO_DEFAULT_ATTESTATIONS": "1"}  # As imagebuilder sets for itself.
    keep_bytecode()
    parts = options.only or PARTS
    if parts != ["imports"]:
        print(f"base {work.prepare() / 1e9:.2f} GB")
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}", flush=True)
    with tempfile.TemporaryDirectory(dir=DEV_HOME) as folder:
        os.environ |= {"IMAGEBUILDER_CACHE": f"{folder}/store", "IMAGEBUILDER_CONFIG": f"{folder}/no-settings"}
        missed = 0
        for goal in goals(Path(folder), parts, options.rounds):
            print(goal, flush=True)
            missed += goal.met is False
    return int(missed > 0)


sys.exit(main())
