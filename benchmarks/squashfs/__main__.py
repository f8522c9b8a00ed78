"""Times `pull` and `export` beside other tools, prints ratios with their spread, and exits 1 if a goal is missed.

registry  `pull` beside the steps of `enroot import`, from a registry on loopback. Needs root and `make setup`.
cores     `export --squashfs` beside sqfstar alone. Needs only squashfs-tools: no Docker and no network.
archive   `export --archive` beside `docker save`. Run it under scripts/with-engine.
"""

from __future__ import annotations

import argparse
import importlib
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.speed.timing import keep_bytecode


def main() -> int:
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser("python -m benchmarks.squashfs", description=__doc__, formatter_class=layout)
    parser.add_argument("case", choices=["registry", "cores", "archive"])
    parser.add_argument(
        "--image",
        help="docker-archive:FILE, or a name in the engine. By default the tests' base with compilers; "
        "for `cores`, 3 GB of this machine's own files",
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", type=Path, help="for scratch files; it needs four times the image's size")
    options = parser.parse_args()
    case = importlib.import_module(f"benchmarks.squashfs.{options.case}")
    keep_bytecode()
    print(f"{len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.1f}", flush=True)
    missed = 0
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder = Path(name).absolute()
        os.environ |= {"IMAGEBUILDER_CACHE": f"{folder}/store", "IMAGEBUILDER_CONFIG": f"{folder}/no-settings"}
        for goal in case.goals(folder, options.image, options.rounds):
            print(goal, flush=True)
            missed += goal.met is False
    return int(missed > 0)


sys.exit(main())
