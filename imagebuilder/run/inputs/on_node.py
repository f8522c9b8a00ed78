"""A node's own copies of a run's inputs: what they hold, and whether they stay as they were."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

import msgspec

from imagebuilder.common.errors import BadInput
from imagebuilder.common.files import within
from imagebuilder.common.progress import Progress
from imagebuilder.model.result import InputFile
from imagebuilder.model.settings import cache_folder
from imagebuilder.run.inputs.hashes import hash_files, require_all
from imagebuilder.run.inputs.paths import NO_PART_OF_WEIGHTS
from imagebuilder.run.inputs.reads import ReadWatcher
from imagebuilder.run.inputs.stamps import ITSELF, Stamp, list_files, list_links


class MountUse(msgspec.Struct, kw_only=True):
    """What a node has seen of a mount. Paths are within the mount."""

    files: list[InputFile] = []
    """Those that were read, and have not changed since."""
    changes: dict[str, str] = {}
    """`changed` or `deleted`, for the others that were read."""
    rewritten: list[str] = []
    """The older files that were written to in place, and may have been read too."""
    unknown: str | None = None
    """Why it cannot be said what was read."""


class NodeInputs:
    """The inputs of one run on this machine, by their paths on the host."""

    def __init__(self, run: str, progress: Progress) -> None:
        self._run = run
        self._progress = progress
        self._pinned: dict[str, dict[str, tuple[Stamp, ...]]] = {}
        # Weights may lie in a hub cache that is mounted too, and need not be hashed twice.
        self._pinned_hashes: dict[Stamp, str] = {}
        self._watchers: dict[str, ReadWatcher] = {}

    def pin(self, source: str) -> list[InputFile]:
        """Hash all of an input, and note its stamps for `changes`."""
        if not os.path.exists(source):
            raise BadInput(f"cannot mount {source}: no such file or folder", hint="check the site file")
        root = Path(source)
        links = list_links(root, skip=NO_PART_OF_WEIGHTS)
        files = _readable_files(root)
        self._pinned[source] = _joined(files, links)
        hashed = require_all(root, hash_files(root, files, self._progress))
        self._pinned_hashes.update((files[file.path], file.sha256) for file in hashed)
        return hashed

    def changes(self, source: str) -> dict[str, str]:
        """Return what has happened to each file of an input since it was pinned."""
        root = Path(source)
        if not root.exists():
            return {ITSELF: "deleted"}
        before = self._pinned[source]
        now = _joined(_readable_files(root), list_links(root, skip=NO_PART_OF_WEIGHTS))
        changes = {}
        for path in sorted(before.keys() | now.keys()):
            if path not in now:
                changes[path] = "deleted"
            elif path not in before:
                changes[path] = "added"
            elif now[path] != before[path]:
                changes[path] = "changed"
        return changes

    def watch(self, source: str, writable: bool, ignored: list[str]) -> None:
        """Note from now on what is read from a mount, outside the ignored folders."""
        if source in self._watchers and self._watchers[source].is_replaced:
            self._watchers.pop(source).close()
        if source in self._watchers:
            self._watchers[source].forget_reads()
        elif _holds_data(source):
            ignored = [*ignored, str(cache_folder())]
            self._watchers[source] = ReadWatcher(source, self._run, writable=writable, ignored=ignored)

    def use_of(self, source: str) -> MountUse:
        """Hash what has been read from a mount since `watch`."""
        if source not in self._watchers:
            return MountUse()
        root = Path(source)
        watcher = self._watchers[source]
        reads = watcher.reads()
        with watcher.hashing():
            hashed = hash_files(root, reads.stamps, self._progress, already=self._pinned_hashes)
        use = MountUse(files=hashed.files, rewritten=sorted(reads.rewritten), unknown=reads.unknown)
        for path in sorted({*reads.changed, *hashed.changed}):
            use.changes[path] = "changed"
            if not os.path.exists(root / path):
                use.changes[path] = "deleted"
        for path, reason in hashed.unreadable.items():
            # One that we may not read was opened by somebody else.
            if os.access(root / path, os.R_OK):
                use.unknown = f"cannot read {root / path}: {reason}"
        return use

    def close(self) -> None:
        """Stop watching the mounts."""
        while self._watchers:
            self._watchers.popitem()[1].close()


def _readable_files(root: Path) -> dict[str, Stamp]:
    """Return the files of an input that a container can read, as it runs as we do."""
    files = list_files(root, skip=NO_PART_OF_WEIGHTS)
    return {path: stamp for path, stamp in files.items() if os.access(root / path, os.R_OK)}


def _joined(files: Mapping[str, Stamp], links: Mapping[str, Stamp]) -> dict[str, tuple[Stamp, ...]]:
    stamps: dict[str, tuple[Stamp, ...]] = {path: (stamp,) for path, stamp in files.items()}
    for path, stamp in links.items():
        stamps[path] = (*stamps.get(path, ()), stamp)
    return stamps


def _holds_data(source: str) -> bool:
    """Return whether a mount has stored files, and is not a device or a view into the kernel."""
    real = os.path.realpath(source)
    is_of_kernel = any(within(real, folder) for folder in ("/proc", "/sys", "/dev"))
    if is_of_kernel and not within(real, "/dev/shm"):
        return False
    return os.path.isdir(real) or os.path.isfile(real)
