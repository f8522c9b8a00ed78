"""`export --archive`, with its verify and its read-back, beside `docker save` of the same image."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from benchmarks.speed.timing import Goal
from benchmarks.squashfs.turns import IMAGEBUILDER, adopt, compared, turn
from tests.support.engine import bootstrap_base


def goals(folder: Path, image: str | None, rounds: int) -> Iterator[Goal]:
    image = image or bootstrap_base(compiler=True)
    project = adopt(folder, image)
    output = folder / "output"
    export = [*IMAGEBUILDER, "export", "t", "--image", image, "--archive", output / "a.tar"]
    ours, theirs = [], []
    for _ in range(rounds + 1):
        ours.append(turn(output, *export, cwd=project))
        theirs.append(turn(output, "docker", "save", "--output", output / "a.tar", image))
    yield compared("export --archive, the first time", ours[:1], "docker save", theirs[:1], None)
    yield compared("export --archive", ours[1:], "docker save", theirs[1:], 2)
