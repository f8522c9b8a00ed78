"""`export --archive`, with its verify and its read-back, beside `docker save` of the same image."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from benchmarks.speed.timing import Goal
from benchmarks.squashfs.turns import IMAGEBUILDER, adopt, compared, pushed, turn
from tests.support.engine import bootstrap_base


def goals(folder: Path, image: str | None, rounds: int) -> Iterator[Goal]:
    image = image or bootstrap_base(compiler=True)
    project = adopt(folder, image)
    yield _race("an image in the engine", project, image, image, rounds)
    with pushed(folder, project, image) as pinned:
        yield _race("an image in a registry", project, f"docker://{pinned}", image, rounds)


def _race(case: str, project: Path, source: str, in_engine: str, rounds: int) -> Goal:
    output = project.with_name("output")
    export = [*IMAGEBUILDER, "export", "t", "--image", source, "--archive", output / "a.tar"]
    ours, theirs = [], []
    for _ in range(rounds):
        ours.append(turn(output, *export, cwd=project))
        theirs.append(turn(output, "docker", "save", "--output", output / "a.tar", in_engine))
    return compared(f"export --archive of {case}", ours, "docker save", theirs, 2)
