"""Commands that do next to nothing, and what a build costs beside its compiler."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.speed.timing import IMAGEBUILDER, Goal, faster, measure, spread
from benchmarks.speed.work import BASE
from tests.support.git import Repo
from tests.support.packages import write_files

REPEATS = 15
_COPY_ONE_FILE = "FROM base\nRUN --mount=from=src,target=/src mkdir -p /rootfs/opt && cp /src/file /rootfs/opt\n"


def goals(folder: Path) -> Iterator[Goal]:
    (folder / "shipped").mkdir()
    measure(IMAGEBUILDER, "init", "vllm-h100", cwd=folder / "shipped")
    for arguments in (["--help"], ["lock", "--check"]):
        pairs = [
            (
                measure(IMAGEBUILDER, *arguments, cwd=folder / "shipped").seconds,
                measure(sys.executable, "-c", "import docker").seconds,
            )
            for _ in range(REPEATS)
        ]
        ours, theirs = zip(*pairs, strict=True)
        yield faster(" ".join(arguments), ours, "import docker", theirs, 1)
    yield _fixed_overhead(folder)


def _fixed_overhead(folder: Path) -> Goal:
    """Lock, BuildKit, assembly, loading and verify, for a component that only copies one file."""
    project, source = folder / "overhead", Repo(folder / "one-file")
    write_files(project, {"dockerfiles/file.Dockerfile": _COPY_ONE_FILE})
    seconds = []
    for number in range(6):
        component = f'git = "{source.path}"\nref = "{source.commit({"file": str(number)})}"'
        target = f'hardware = "cpu"\nbase = "{BASE}"\n[components.file]\n{component}\n'
        write_files(project, {"locks/overhead.toml": target})
        seconds.append(measure(IMAGEBUILDER, "build", "overhead", cwd=project).seconds)
    return Goal(None, f"fixed overhead of a build: {spread(seconds[1:])} s")
