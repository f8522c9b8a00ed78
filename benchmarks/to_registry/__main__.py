"""Times `build --push` beside buildx, prints ratios with their spread, and exits 1 if a goal is missed.

It empties the engine between rounds, so it works in a private one. The first run needs PyPI, and 15 GB of disk
for the large base.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.to_registry import inputs, race
from benchmarks.to_registry.setting import private_engine
from tests.support.registry_server import Registry

CASES = {"warm": race.WARM, "fresh": race.FRESH}


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.to_registry", description=__doc__)
    parser.add_argument("--only", choices=CASES, action="append", help="by default both")
    parser.add_argument("--rounds", type=int, choices=range(1, len(inputs.VERSIONS)), default=3)
    parser.add_argument("--small-base", action="store_true", help="only the first case, on Debian alone; it is quick")
    options = parser.parse_args()
    inputs.download_wheels()
    with private_engine("to-registry", "containerd"), tempfile.TemporaryDirectory(dir=inputs.HOME) as folder:
        if options.small_base:
            return on_the_small_base(Path(folder), options.rounds)
        return on_the_large_base(Path(folder), options.only or list(CASES), options.rounds)


def on_the_small_base(folder: Path, rounds: int) -> int:
    with serving(folder) as registry:
        inputs.publish_small_base(registry, folder)
        return run(race.Race(race.WARM, folder / "warm", registry, inputs.TOOLS), rounds)


def on_the_large_base(folder: Path, cases: list[str], rounds: int) -> int:
    sizes = inputs.prepare_large_base()
    print(f"the base has {sizes['plain'] / 1e9:.2f} GB, {sizes['compressed'] / 1e9:.2f} GB in the registry")
    shutil.copytree(inputs.HOME / "registry/storage", folder / "storage", copy_function=os.link)
    with serving(folder) as registry:
        contests = [race.Race(CASES[case], folder / case, registry, inputs.BASE) for case in cases]
        return max(run(contest, rounds, sizes["compressed"]) for contest in contests)


@contextlib.contextmanager
def serving(folder: Path) -> Iterator[Registry]:
    registry = Registry(folder)
    try:
        yield registry
    finally:
        registry.stop()


def run(contest: race.Race, rounds: int, base_bytes: int = 0) -> int:
    print(f"on {contest.base}; {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}", flush=True)
    contest.run(rounds)
    goals = list(contest.goals(base_bytes))
    print(*goals, sep="\n", flush=True)
    return int(any(goal.met is False for goal in goals))


sys.exit(main())
