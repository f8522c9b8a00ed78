"""From a registry to a squashfs, with nothing cached on either side. Only ours is read back and flushed."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from benchmarks.speed.timing import Goal, measure, spread
from benchmarks.squashfs.turns import IMAGEBUILDER, adopt, compared, pushed, turn
from tests.integration.squashfs.upstream import IMPORT
from tests.support.engine import bootstrap_base


def goals(folder: Path, image: str | None, rounds: int) -> Iterator[Goal]:
    image = image or bootstrap_base(compiler=True)
    with pushed(folder, adopt(folder, image), image) as pinned:
        yield from _race(folder, pinned, rounds)


def _race(folder: Path, pinned: str, rounds: int) -> Iterator[Goal]:
    host, _, name = pinned.partition("/")
    own, other = folder / "ours", folder / "theirs"
    os.environ["IMAGEBUILDER_CACHE"] = str(own / "store")
    pull = [*IMAGEBUILDER, "pull", f"docker://{pinned}", "-o", own / "image.sqsh"]
    ours, theirs, again = [], [], []
    for _ in range(rounds):
        ours.append(turn(own, *pull))
        theirs.append(turn(other, IMPORT, host, *name.split("@"), other / "image.sqsh"))
        again.append(measure(*pull).seconds)
    yield compared("registry to squashfs, read back", ours, "enroot's steps", theirs, 4)
    yield Goal(max(again) < 1, f"a second pull: {spread(again)} s, goal under 1")
    # It exits with 1 unless both sides did the same work.
    proof = measure(*IMAGEBUILDER, "diff", f"docker://{pinned}", other / "image.sqsh")
    own_mb, other_mb = ((side / "image.sqsh").stat().st_size / 1e6 for side in (own, other))
    yield Goal(
        None, f"ours has {own_mb:.0f} MB and theirs {other_mb:.0f} MB; diff of theirs takes {proof.seconds:.2f} s"
    )
