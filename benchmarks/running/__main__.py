"""Times `exec`, sweeps and logs, prints ratios with their spread, and exits 1 if a goal is missed.

exec   `exec T -- true` beside `docker run`, in the tests' base and in one with 100,000 more files.
sweep  A cell in a sweep of 2,000 beside one in a sweep of 20. The long sweep is stopped after 60 cells.
log    A log with no line break beside one of ordinary lines.

Run it under scripts/with-engine.
"""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.running import cases
from benchmarks.speed.timing import keep_bytecode

_CASES = {"exec": cases.starts, "sweep": cases.sweeps, "log": cases.logs}


def main() -> int:
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser("python -m benchmarks.running", description=__doc__, formatter_class=layout)
    parser.add_argument("case", choices=list(_CASES), nargs="+")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    keep_bytecode()
    print(f"{len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.1f}", flush=True)
    missed = 0
    for case in options.case:
        with tempfile.TemporaryDirectory() as name:
            os.environ |= {"IMAGEBUILDER_CACHE": f"{name}/store", "IMAGEBUILDER_CONFIG": f"{name}/no-settings"}
            for goal in _CASES[case](Path(name), options.rounds):
                print(goal, flush=True)
                missed += goal.met is False
    return int(missed > 0)


sys.exit(main())
