"""Decides how much to compile at once, and whether the disk is large enough."""

from __future__ import annotations

import contextlib
import re
import shutil
from pathlib import Path

from imagebuilder.common.errors import Unavailable
from imagebuilder.image.image import Image
from imagebuilder.tools.docker.engine import CannotRun, Engine
from imagebuilder.tools.docker.one_off import run_captured

GIB = 2**30
_USABLE_MEMORY = 0.8
_CPUS_PER_BUILD = 8
# For fewer new bytes than this, no container is started to measure containerd's disk.
_WORTH_A_CONTAINER = 2**20
# The total and the available KiB in the line of `df -Pk /`.
_DF_LINE = re.compile(r"(\d+) +\d+ +(\d+) +\d+% +/$")


def builds_at_once(cpus: int, memory_bytes: int, gib_per_job: list[float]) -> int:
    """Return how many builds to run side by side. `gib_per_job` has the memory that one job of each needs."""
    largest_job = max(gib_per_job, default=1) * GIB
    by_memory = int(memory_bytes * _USABLE_MEMORY / largest_job)
    # Two even on a small machine, since every build has long stretches on one core.
    by_cpus = min(cpus, max(2, cpus // _CPUS_PER_BUILD))
    return max(1, min(len(gib_per_job), by_cpus, by_memory))


def job_count(cpus: int, memory_bytes: int, gib_per_job: float, builds: int) -> int:
    """Return the JOBS for one of several builds that run at once.

    Memory is divided among the builds. Cores are not: too many jobs for them only wait, and are not killed.
    """
    share = memory_bytes * _USABLE_MEMORY / builds
    by_memory = int(share / (gib_per_job * GIB))
    return max(1, min(cpus, by_memory))


def require_disk_for_layers(store: Path, engine: Engine, base: Image, size: int) -> None:
    """Refuse if new layers of that size do not fit both in the store and where the engine keeps images."""
    disk = None
    if engine.uses_containerd and size > _WORTH_A_CONTAINER:
        disk = _containerd_disk(engine, base)
    if disk is None:
        require_disk([(store, size), (Path(engine.root_folder), size)])
        return
    require_disk([(store, size)])
    total, free = disk
    needed = 2 * size  # containerd keeps a layer as it came, and unpacked.
    # From inside a container, only its size tells whether this is the store's disk too.
    if shutil.disk_usage(store).total // 1024 == total // 1024:
        needed += size
    if free < needed:
        raise _too_little("containerd's image store", needed, free)


def _containerd_disk(engine: Engine, base: Image) -> tuple[int, int] | None:
    """Return the total and the free bytes of containerd's disk.

    The engine does not say where containerd's root is, but a container's root is on it.
    """
    try:
        done = run_captured(engine, str(base.engine_id), ["df", "-Pk", "/"], platform=base.config.platform, timeout=120)
    except CannotRun:
        return None
    found = _DF_LINE.search(done.text)
    if found is None:
        return None
    return int(found[1]) * 1024, int(found[2]) * 1024


def require_disk(needs: list[tuple[Path, int]]) -> None:
    """Refuse unless each folder has that many free bytes. The needs of folders on one disk add up."""
    by_disk: dict[int, list[tuple[Path, int]]] = {}
    for folder, size in needs:
        with contextlib.suppress(OSError):  # A remote engine's folder is not on this machine.
            by_disk.setdefault(folder.stat().st_dev, []).append((folder, size))
    for shares in by_disk.values():
        folders = [str(folder) for folder, _ in shares]
        needed = sum(size for _, size in shares)
        free = shutil.disk_usage(folders[0]).free
        if free < needed:
            raise _too_little(" and ".join(folders), needed, free)


def _too_little(where: str, needed: int, free: int) -> Unavailable:
    return Unavailable(
        f"too little disk at {where}: about {needed / GIB:.1f} GiB is needed, {free / GIB:.1f} GiB is free",
        hint="free some with `imagebuilder prune` or `docker builder prune`",
    )
