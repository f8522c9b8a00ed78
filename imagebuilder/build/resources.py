"""How much to compile at once, and whether the machine has room."""

from __future__ import annotations

import contextlib
import shutil
from pathlib import Path

from imagebuilder.model.errors import Unavailable

GIB = 2**30
_USABLE_MEMORY = 0.8
_CPUS_PER_BUILD = 8


def builds_at_once(cpus: int, memory_bytes: int, gib_per_job: list[float]) -> int:
    """Two at least where memory allows, since every build has long stretches on one core."""
    by_memory = int(memory_bytes * _USABLE_MEMORY / (max(gib_per_job, default=1) * GIB))
    return max(1, min(len(gib_per_job), max(2, cpus // _CPUS_PER_BUILD), cpus, by_memory))


def job_count(cpus: int, memory_bytes: int, gib_per_job: float, builds: int) -> int:
    """Memory is divided among the builds. Cores are not: too many jobs for them only wait, and are not killed."""
    return max(1, min(cpus, int(memory_bytes * _USABLE_MEMORY / builds / (gib_per_job * GIB))))


def require_disk(needs: list[tuple[Path, int]]) -> None:
    """The bytes needed at each folder; those on one disk add up. A folder that is not on this machine is not judged."""
    by_disk: dict[int, list[tuple[Path, int]]] = {}
    for folder, size in needs:
        with contextlib.suppress(OSError):
            by_disk.setdefault(folder.stat().st_dev, []).append((folder, size))
    for shares in by_disk.values():
        needed, free = sum(size for _, size in shares), shutil.disk_usage(shares[0][0]).free
        if free < needed:
            where = " and ".join(str(folder) for folder, _ in shares)
            raise Unavailable(
                f"too little disk at {where}: about {needed / GIB:.1f} GiB is needed, {free / GIB:.1f} GiB is free",
                hint="free some with `imagebuilder prune` or `docker builder prune`",
            )
