"""Following a deployment's caches from cell to cell, on all of its nodes."""

from __future__ import annotations

import contextlib
import posixpath
from dataclasses import dataclass, field
from pathlib import Path

from imagebuilder.common.digests import digest_of_value, hex_of, short
from imagebuilder.common.errors import ImagebuilderError
from imagebuilder.common.progress import Progress
from imagebuilder.model.plan import Cache, Mount, Process
from imagebuilder.model.result import CacheUse, Phase
from imagebuilder.run.caches.copies import CacheRules
from imagebuilder.run.job import Job
from imagebuilder.run.node import Node
from imagebuilder.tools import parallel
from imagebuilder.tools.docker.containers import ContainerSpec

# A client fetches its data set into these, and that is no compile.
_DOWNLOAD_VARIABLES = ("HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE")


@dataclass
class _OpenCache:
    """The copy of a cache that one node's processes of one role and image share."""

    node: Node
    folder: str
    use: CacheUse
    """Of the cell that is under way."""
    digest: str
    files: int
    rules: CacheRules = field(default_factory=CacheRules)

    def look(self, phase: Phase) -> None:
        """Add what has been written since the last look to the cell's record."""
        with self.node.named_in_errors():
            changes = self.node.machine.look_at_cache(self.folder, phase, self.rules)
        self.use.compiled += changes.listed
        if changes.compiled:
            self.use.compiled_counts[phase] = self.use.compiled_counts.get(phase, 0) + changes.compiled
        self.digest = changes.digest
        self.files = changes.files

    def next_cell(self, run: str) -> CacheUse:
        """Return the record of the cell that has ended. The next one finds what that one left."""
        ended = self.use
        runs = list(ended.found_from)
        if self.digest != ended.found and run not in runs:
            runs.append(run)
        self.use = CacheUse(
            path=ended.path,
            role=ended.role,
            host=ended.host,
            found=self.digest,
            found_files=self.files,
            found_from=runs,
        )
        return ended


class DeploymentCaches:
    """The caches of one launch of a deployment."""

    def __init__(self, job: Job, nodes: list[Node], progress: Progress) -> None:
        self._job = job
        self._nodes = nodes
        self._progress = progress
        self._open: dict[tuple[int, Path], _OpenCache] = {}
        self._phase: Phase = "start-up"
        self._is_clean = True

    def mounts(self, process: Process) -> list[Mount]:
        """Return the mounts of a process's caches."""
        return [Mount(self._opened(process, cache).folder, cache.destination, True) for cache in process.caches]

    def _opened(self, process: Process, cache: Cache) -> _OpenCache:
        node = self._nodes[process.node]
        image = self._job.images[process.target].record
        # Each image has its own caches, so that nothing compiled by one is loaded by another.
        parent = Path(self._job.site.jit_cache or node.facts.cache, hex_of(image.image_id), cache.role)
        name = cache.destination.strip("/").replace("/", "-")
        folder = parent / f"{name}@{short(digest_of_value(cache.destination))}"
        if not image.verified:
            folder = folder.with_name(f"{folder.name}-unverified")
        key = (process.node, folder)
        if key in self._open:
            return self._open[key]
        with node.named_in_errors():
            opened = node.machine.open_cache(str(folder), str(parent / name))
        for warning in opened.warnings:
            self._progress.warn(f"on {node.name}: {warning}")
        use = CacheUse(
            path=cache.destination,
            role=cache.role,
            host=node.name,
            found=opened.digest,
            found_files=opened.files,
            found_from=opened.runs,
        )
        self._open[key] = _OpenCache(node, opened.folder, use, opened.digest, opened.files)
        return self._open[key]

    def note_container(self, process: Process, spec: ContainerSpec) -> None:
        """Learn what a container will have in its caches that no compiler puts there."""
        image = self._job.images[process.target]
        env = image.env | spec.env
        mount_points = [mount.destination for mount in spec.mounts]
        downloads = [env[name] for name in _DOWNLOAD_VARIABLES if name in env]
        for cache in process.caches:
            rules = self._opened(process, cache).rules
            rules.prebuilt_kernels.update(image.prebuilt_kernels)
            rules.mount_points |= _paths_within(cache.destination, mount_points) - {""}
            rules.downloads |= _paths_within(cache.destination, downloads)

    def begin(self, phase: Phase) -> None:
        """End the phase that is under way, and begin this one."""
        self.look()
        self._phase = phase

    def look(self) -> None:
        """Record what has been compiled in the phase that is under way."""
        by_node: dict[int, list[_OpenCache]] = {}
        for (index, _), cache in self._open.items():
            by_node.setdefault(index, []).append(cache)

        def look_on_node(caches: list[_OpenCache]) -> None:
            for cache in caches:
                cache.look(self._phase)

        parallel.each(look_on_node, by_node.values(), workers=len(by_node))

    def end_cell(self, *, passed: bool) -> list[CacheUse]:
        """Return a cell's record. If it passed, later runs get what the last look saw.

        That look must come before the search for taints, or it could see the work of a later one.
        """
        if not passed:
            # Its files stay in the copies, so no later cell on these services may add them either.
            self._is_clean = False
            with contextlib.suppress(ImagebuilderError):
                self.look()
        if passed:
            self._warn_of_compiles()
        if self._is_clean:
            for cache in self._open.values():
                self._keep(cache)
        self._phase = "start-up"
        return [cache.next_cell(self._job.run_id) for cache in self._open.values()]

    def _warn_of_compiles(self) -> None:
        for cache in self._open.values():
            for file in cache.use.compiled:
                if file.phase == "measurement" and not file.downloaded:
                    path = posixpath.join(cache.use.path, file.path)
                    self._progress.warn(f"on {cache.node.name}: {path} was compiled during the measurement")
                    return

    def _keep(self, cache: _OpenCache) -> None:
        try:
            cache.node.machine.keep_cache(cache.folder)
        except (ImagebuilderError, OSError) as error:
            # A full disk costs later runs a compile, and says nothing against this measurement.
            self._progress.warn(f"on {cache.node.name}: what was compiled in {cache.use.path} is not kept: {error}")
        else:
            cache.use.kept = True

    def release(self, node: int) -> None:
        """Give up a node's copies, once its containers have stopped."""
        for (index, _), cache in self._open.items():
            if index == node:
                cache.node.machine.release_cache(cache.folder)


def _paths_within(folder: str, paths: list[str]) -> set[str]:
    """Return those that lie in the folder, from there and with a slash after them. The folder itself is ""."""
    ended = [f"{posixpath.normpath(path)}/" for path in paths]
    return {path.removeprefix(f"{folder}/") for path in ended if path.startswith(f"{folder}/")}
