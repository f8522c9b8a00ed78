"""Times `build --push` beside buildx, prints ratios with their spread, and exits 1 if a goal is missed.

It empties the engine between rounds, so it works in a private one. The first run needs PyPI and 15 GB of disk.
"""

from __future__ import annotations

import argparse
import os
import shutil
import sys
import tempfile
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
    with private_engine("to-registry", "containerd"):
        if options.small_base:
            return run(["warm"], options.rounds, inputs.TOOLS)
        return run(options.only or list(CASES), options.rounds, inputs.BASE)


def run(cases: list[str], rounds: int, base: str) -> int:
    sizes = inputs.prepare()
    large = f"the large base has {sizes['plain'] / 1e9:.2f} GB, {sizes['compressed'] / 1e9:.2f} GB in the registry"
    print(f"on {base}; {large}; {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}", flush=True)
    missed = 0
    with tempfile.TemporaryDirectory(dir=inputs.HOME) as folder:
        shutil.copytree(inputs.HOME / "registry/storage", Path(folder, "storage"), copy_function=os.link)
        registry = Registry(Path(folder))
        try:
            for case in cases:
                contest = race.Race(CASES[case], Path(folder, case), registry, base)
                contest.run(rounds)
                for goal in contest.goals(sizes["compressed"]):
                    print(goal, flush=True)
                    missed += goal.met is False
        finally:
            registry.stop()
    return int(missed > 0)


sys.exit(main())
