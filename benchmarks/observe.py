"""How much CPU time it costs a benchmark that `run` observes which code runs in its containers.

    scripts/with-engine .venv/bin/python benchmarks/observe.py [--seconds N]

The two costs are measured apart, since they are far smaller than the noise of a whole benchmark. Their sum is compared
with the least that a benchmark uses: one busy core. Exits 1 if it is 0.5% of that or more.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

from imagebuilder.model.result import ImageRecord
from imagebuilder.run.job import JobImage
from imagebuilder.run.observe.observer import hook_mounts
from imagebuilder.run.observe.quick_programs import Namesakes
from imagebuilder.run.observe.watcher import Watcher

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.support.engine import bootstrap_base, docker

GOAL = 0.005
WORKERS = 8
ROUNDS = 5
LIBRARY = "/usr/lib/python3.11"
IMAGE = JobImage(
    target="slim",
    record=ImageRecord(image_id=""),
    platform="",
    hardware="cpu",
    env={},
    python_folders=[LIBRARY, "/usr/local/lib/python3.11/dist-packages"],
    standard_libraries=[LIBRARY],
)
IMPORTS = "import asyncio, decimal, email.mime.text, http.server, json, logging.handlers, unittest, xml.dom.minidom"
# Prints the least CPU time of many starts of a Python that imports those modules.
TIMER = f"""
import os, subprocess
def once():
    usage = os.wait4(subprocess.Popen(["python3", "-c", {IMPORTS!r}]).pid, 0)[2]
    return usage.ru_utime + usage.ru_stime
print(min(once() for _ in range(20)))
"""


def options(folder):
    return [f"--volume={mount.source}:{mount.destination}" for mount in hook_mounts(folder, IMAGE)]


def hook_seconds(base, folder):
    """Return the CPU time of one Python without the hook, and what the hook adds."""
    watcher = Watcher()
    watcher.begin(folder, Namesakes(set(), set(), {}, []))
    plain, added = [], []
    for _ in range(ROUNDS):
        plain.append(float(docker("run", "--rm", base, "python3", "-c", TIMER)))
        added.append(float(docker("run", "--rm", *options(folder), base, "python3", "-c", TIMER)) - plain[-1])
    watcher.end(folder)
    return statistics.median(plain), statistics.median(added)


def watcher_seconds(base, folder, seconds):
    """Return the CPU time of watching a container with several Pythons, the last look included."""
    worker = f"python3 -c '{IMPORTS}; import time; time.sleep({seconds})' &"
    before = time.process_time()
    watcher = Watcher()
    watcher.begin(folder, Namesakes(set(), set(), {}, []))
    docker("run", "--rm", *options(folder), base, "sh", "-c", f"{worker * WORKERS} wait")
    gaps = watcher.observation(folder).gaps
    watcher.end(folder)
    if gaps:
        sys.exit(f"the container was not observed: {gaps}")
    return time.process_time() - before


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=120, help="how long the benchmark lasts")
    seconds = parser.parse_args().seconds
    base = bootstrap_base()
    with tempfile.TemporaryDirectory() as scratch:
        plain, added = hook_seconds(base, Path(scratch, "hook"))
        watching = watcher_seconds(base, Path(scratch, "watcher"), seconds)
    share = (WORKERS * added + watching) / seconds
    print(f"the hook adds {added * 1000:.1f} ms to a Python that takes {plain * 1000:.0f} ms to start and import")
    print(f"watching {WORKERS} Pythons for {seconds} s takes {watching * 1000:.0f} ms")
    print(f"together that is {share:.2%} of one core; the goal is under {GOAL:.1%}")
    return int(share >= GOAL)


if __name__ == "__main__":
    sys.exit(main())
