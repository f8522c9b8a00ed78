"""Recipes whose benchmark reports a planted figure, and what their comparisons leave behind."""

import json
import os
import subprocess

from tests.support.bench import python
from tests.support.cli import COMMAND

# `turn` counts the benchmarks of the test so far, by the names in a folder, which are no input.
_REPORT = """
import json, os, sys, time, alpha
turn = len(os.listdir("/count"))
os.mkdir(f"/count/{turn}")
figures = {"speed": alpha.SPEED, "wait": 1000 / alpha.SPEED}
exec(sys.argv[1])
json.dump(figures, open("/results/out.json", "w"))
"""
SPEED = {"metric": "speed", "better": "higher", "margin": "3%"}


def plant(bench, code="", compare=SPEED, benchmark=None, **more):
    """Write the recipe. `code` runs in each benchmark, and may change `figures`."""
    counter = bench.root / "count"
    counter.mkdir(exist_ok=True)
    bench.recipe(
        compare=compare,
        mounts=[{"source": str(counter), "destination": "/count", "writable": True}],
        benchmark={"command": python(_REPORT, code or "pass"), "metrics": "json", **(benchmark or {})},
        **more,
    )


def turns_taken(bench):
    return len(os.listdir(bench.root / "count"))


def arguments(new, *options):
    return ["compare", "bench", "--old", "old.lock", "--new", f"{new}.lock", *options]


def compare(bench, new, *options, **keywords):
    return bench(*arguments(new, *options), **keywords)


def launch(bench, new, *options):
    """Start `compare` and do not wait for it."""
    env = {name: str(value) for name, value in {**os.environ, **bench.env}.items() if value is not None}
    command = ["env", "--default-signal=INT,HUP", *COMMAND, *arguments(new, *options)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    bench.launchers.append(subprocess.Popen(command, cwd=bench.root, env=env, **pipes))
    return bench.launchers[-1]


def folder(bench):
    [found] = (bench.root / "results/bench").glob("compare-*")
    return found


def turns(bench):
    return json.loads((folder(bench) / "turns.json").read_text())["turns"]


def run_of(bench, side):
    [file] = folder(bench).glob(f"*-{side}/result.json")
    return json.loads(file.read_text())
