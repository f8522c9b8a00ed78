"""How much to compile at once, and whether the machine has room."""

from __future__ import annotations

import contextlib
import re
import shutil
from pathlib import Path

from imagebuilder.common.errors import Unavailable
from imagebuilder.image.image import Image
from imagebuilder.tools.docker.engine import CannotRun, Engine

GIB = 2**30
_USABLE_MEMORY = 0.8
_CPUS_PER_BUILD = 8
_WORTH_A_CONTAINER = 2**20


def builds_at_once(cpus: int, memory_bytes: int, gib_per_job: list[float]) -> int:
    """Two at least where memory allows, since every build has long stretches on one core."""
    by_memory = int(memory_bytes * _USABLE_MEMORY / (max(gib_per_job, default=1) * GIB))
    return max(1, min(len(gib_per_job), max(2, cpus // _CPUS_PER_BUILD), cpus, by_memory))


def job_count(cpus: int, memory_bytes: int, gib_per_job: float, builds: int) -> int:
    """Memory is divided among the builds. Cores are not: too many jobs for them only wait, and are not killed."""
    return max(1, min(cpus, int(memory_bytes * _USABLE_MEMORY / builds / (gib_per_job * GIB))))


def require_room(store: Path, engine: Engine, base: Image, size: int) -> None:
    """For new layers of that size: once in the store, and where the engine keeps images."""
    disk = _containerd_disk(engine, base) if engine.uses_containerd and size > _WORTH_A_CONTAINER else None
    if disk is None:
        require_disk([(store, size), (Path(engine.root_folder), size)])
        return
    require_disk([(store, size)])
    total, free = disk
    # containerd keeps a layer as it came, and unpacked. Disks are told apart by their size.
    needed = 2 * size + (size if shutil.disk_usage(store).total // 1024 == total // 1024 else 0)
    if free < needed:
        raise _too_little("containerd's image store", needed, free)


def _containerd_disk(engine: Engine, base: Image) -> tuple[int, int] | None:
    """Its size and free bytes. The engine does not say where containerd's root is, but a container's root is on it."""
    try:
        done = engine.run_captured(str(base.engine_id), ["df", "-Pk", "/"], platform=base.config.platform, timeout=120)
    except CannotRun:
        return None
    found = re.search(r"(\d+) +\d+ +(\d+) +\d+% +/$", done.text)
    return (int(found[1]) * 1024, int(found[2]) * 1024) if found else None


def require_disk(needs: list[tuple[Path, int]]) -> None:
    """The bytes needed at each folder; those on one disk add up. A folder that is not on this machine is not judged."""
    by_disk: dict[int, list[tuple[Path, int]]] = {}
    for folder, size in needs:
        with contextlib.suppress(OSError):
            by_disk.setdefault(folder.stat().st_dev, []).append((folder, size))
    for shares in by_disk.values():
        needed, free = sum(size for _, size in shares), shutil.disk_usage(shares[0][0]).free
        if free < needed:
            raise _too_little(" and ".join(str(folder) for folder, _ in shares), needed, free)


def _too_little(where: str, needed: int, free: int) -> Unavailable:
    return Unavailable(
        f"too little disk at {where}: about {needed / GIB:.1f} GiB is needed, {free / GIB:.1f} GiB is free",
        hint="free some with `imagebuilder prune` or `docker builder prune`",
    )
