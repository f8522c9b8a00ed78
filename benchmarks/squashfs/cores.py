"""`export --squashfs`, with its verify and its read-back, beside sqfstar packing the same files from a ready tar."""

from __future__ import annotations

import json
import os
import random
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.speed.timing import Goal
from benchmarks.squashfs.turns import IMAGEBUILDER, adopt, compared, turn
from imagebuilder.common.digests import digest_of_file
from imagebuilder.common.progress import Progress, Task
from imagebuilder.image.enroot.tree import exported_tree
from imagebuilder.image.image import open_image
from imagebuilder.squashfs.flatten import flat_tar, write_pieces
from imagebuilder.squashfs.writing import read_back
from imagebuilder.store.workspace import Workspace

_SYSTEM_FOLDERS = ["/usr", "/opt"]
_SAMPLE_BYTES = 3 * 10**9
_SQFSTAR = "sqfstar -comp lz4 -no-duplicates -no-sparse -quiet -no-progress -all-root -no-xattrs -mem 512M"
_GOAL_CORES = 16


def goals(folder: Path, image: str | None, rounds: int) -> Iterator[Goal]:
    image = image or _sample_of_this_machine(folder)
    project = adopt(folder, image)
    flat, output = folder / "flat.tar", folder / "output"
    with Workspace.open() as workspace, flat.open("wb") as file:
        opened = open_image(workspace, image)
        tree = exported_tree(opened.config, opened.view())
        started = time.perf_counter()
        write_pieces(flat_tar(opened, tree, folder, quick=True), file, Task())
    took = time.perf_counter() - started
    yield Goal(None, f"{tree.size / 1e9:.2f} GB in {len(tree.entries):,} paths, made into one tar in {took:.2f} s")
    ours, alone, flushed = [], [], []
    for _ in range(rounds):
        ours.append(turn(output, *IMAGEBUILDER, "export", "t", "--image", image, "--squashfs", output, cwd=project))
        alone.append(turn(output, "sh", "-c", f'{_SQFSTAR} "$0" < "$1"', output / "a.sqsh", flat))
        flushed.append(turn(output, "sh", "-c", f'{_SQFSTAR} "$0" < "$1" && sync "$0"', output / "a.sqsh", flat))
    goal = None
    if len(os.sched_getaffinity(0)) >= _GOAL_CORES:
        goal = 1 / 2
    yield compared("export --squashfs", ours, "sqfstar alone", alone, goal)
    yield compared("export --squashfs", ours, "sqfstar and a flush to the disk", flushed, None)
    started = time.perf_counter()
    assert read_back(Progress(), output / "a.sqsh", tree) is None, "sqfstar alone packed other files"
    yield Goal(None, f"reading it back alone takes {time.perf_counter() - started:.2f} s")


def _sample_of_this_machine(folder: Path) -> str:
    """Return an image of real files, drawn at random so that large and small ones come in their true mix."""
    files = [Path(parent, name) for top in _SYSTEM_FOLDERS for parent, _, names in os.walk(top) for name in names]
    random.Random(0).shuffle(files)
    chosen, size = [], 0
    for path in files:
        if size < _SAMPLE_BYTES and path.is_file() and not path.is_symlink() and os.access(path, os.R_OK):
            chosen.append(os.fsencode(path.relative_to("/")))
            size += path.stat().st_size
    layout = folder / "machine"
    layout.mkdir()
    # Under /srv they are on no search path, so verify does not miss the rest.
    tar = ["tar", "-C", "/", "--transform", "s,^,srv/,", "--null", "-T", "-", "-cf", str(layout / "layer.tar")]
    subprocess.run(tar, input=b"\0".join(sorted(chosen)), check=True)
    config = {
        "os": "linux",
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine],
        "config": {},
        "rootfs": {"type": "layers", "diff_ids": [digest_of_file(layout / "layer.tar")]},
    }
    (layout / "config.json").write_text(json.dumps(config))
    (layout / "manifest.json").write_text(json.dumps([{"Config": "config.json", "Layers": ["layer.tar"]}]))
    return f"docker-archive:{layout}"
