"""Imports in a fresh container, beside those in an image that pip made, which has bytecode."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from benchmarks.speed.timing import IMAGEBUILDER, Goal, faster, measure, spread
from tests.support.engine import bootstrap_base, local_name
from tests.support.packages import write_files

PACKAGES = ["requests==2.32.*", "sympy==1.14.*", "pandas==2.3.*", "scipy==1.17.*"]
CASES = ["requests", "sympy", "pandas, scipy.stats"]
GOAL = 1 / 1.2
REPEATS = 7
_PIP = "RUN --mount=target=/wheels python3 -m pip install --break-system-packages --no-index /wheels/*.whl"


def goals(folder: Path) -> Iterator[Goal]:
    project = _build_both(folder)
    for modules in CASES:
        # The shell's clock takes in the whole process, and so also the hook that `exec` adds to it.
        timed = ["bash", "-c", f"TIMEFORMAT='took %R'; time python3 -c 'import {modules}'"]
        ours = [IMAGEBUILDER, "-C", project, "exec", "imports", "--", *timed]
        theirs = ["docker", "run", "--rm", "imports-pip", *timed]
        first = measure(*ours).seconds
        pairs = [(_seconds_inside(ours), _seconds_inside(theirs)) for _ in range(REPEATS)]
        own, others = zip(*pairs, strict=True)
        yield faster(f"import {modules}", own, "pip's image", others, GOAL)
        later = spread([measure(*ours).seconds for _ in range(3)])
        yield Goal(None, f"the whole `exec`: {first:.2f} s the first time, then {later} s")


def _build_both(folder: Path) -> Path:
    """Make two images of the same wheels, and return the project of ours."""
    base = bootstrap_base()
    wheels = folder / "imports-wheels"
    python = ["--python-version=3.11", "--only-binary=:all:"]
    measure(IMAGEBUILDER.with_name("python"), "-m", "pip", "download", *python, "--dest", wheels, *PACKAGES)
    with local_name(base) as name:
        write_files(wheels, {"Dockerfile": f"FROM {name}\n{_PIP}\n"})
        measure("docker", "buildx", "build", "--tag", "imports-pip", wheels)
    pins = [re.sub(r"^([^-]+)-([^-]+)-.*", r"\1==\2", wheel.name) for wheel in wheels.glob("*.whl")]
    project = folder / "imports"
    write_files(project, {"locks/imports.toml": f'hardware = "cpu"\nbase = "{base}"\npackages = {pins}\n'})
    measure(IMAGEBUILDER, "-C", project, "build", "imports")
    return project


def _seconds_inside(command: list[object]) -> float:
    cost = measure(*command)
    return float(re.findall(r"took (\d+\.\d+)", cost.output + cost.errors)[0])
