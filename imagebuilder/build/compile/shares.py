"""Divides the builder's cores and memory among the builds."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from typing import NamedTuple

from imagebuilder.build.compile import resources
from imagebuilder.build.compile.buildkit import Compiler
from imagebuilder.model.locked_target import LockedTarget
from imagebuilder.model.target import Component

_MEASURE = "echo cpus=$(nproc) $(grep MemTotal /proc/meminfo)"
_MEASURED = re.compile(r"cpus=(\d+) MemTotal: (\d+) kB")


class BuilderShares(NamedTuple):
    """How the builder's memory and cores are divided among builds."""

    at_once: int
    jobs: dict[str, int]
    """The JOBS of each build."""


class _MachineSize(NamedTuple):
    cpus: int
    memory_bytes: int


def share_the_builder(compiler: Compiler, locked: LockedTarget, names: Collection[str]) -> BuilderShares:
    """Divide the builder among these builds, and warn of one whose single job may not fit in its memory."""
    progress = compiler.workspace.progress
    size = _size_of_builder(compiler, names)
    if size is None:
        progress.warn("cannot tell the size of the builder, so builds run one at a time; --jobs sets their jobs")
        return BuilderShares(1, dict.fromkeys(names, compiler.options.jobs or 1))
    settings = locked.component_settings
    gib_per_job = {name: settings.get(name, Component()).memory_per_job for name in names}
    at_once = resources.builds_at_once(size.cpus, size.memory_bytes, list(gib_per_job.values()))
    jobs = {}
    for name, gib in gib_per_job.items():
        if gib * resources.GIB > size.memory_bytes:
            have = size.memory_bytes / resources.GIB
            progress.warn(f"one job of {name} may need {gib:g} GiB; the builder has {have:.1f}")
        jobs[name] = compiler.options.jobs or resources.job_count(size.cpus, size.memory_bytes, gib, at_once)
    return BuilderShares(at_once, jobs)


def _size_of_builder(compiler: Compiler, names: Collection[str]) -> _MachineSize | None:
    """Ask the engine, or else have the builder run a step that says it, as buildx does not."""
    builder, base_name = compiler.ready(names)
    if builder.is_the_engines_own:
        return _MachineSize(builder.engine.cpus, builder.engine.memory_bytes)
    lines: list[str] = []
    with compiler.workspace.store.scratch() as folder:
        # The comment keeps the step from being cached.
        (folder / "Dockerfile").write_text(f"FROM {base_name}\nRUN {_MEASURE} # {os.urandom(8).hex()}\n")
        with compiler.workspace.progress.task(f"sending the base to the builder {builder.name}"):
            builder.build(folder, platform=compiler.lock.platform, output=None, on_line=lines.append)
    found = _MEASURED.search("\n".join(lines))
    if found is None:
        return None
    return _MachineSize(int(found[1]), int(found[2]) * 1024)
