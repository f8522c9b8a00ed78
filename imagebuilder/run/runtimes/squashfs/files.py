"""What a node must do with its own disks for a runtime that starts a squashfs."""

from __future__ import annotations

import os
import posixpath
import signal
import tempfile
from pathlib import Path

from imagebuilder.common.errors import Refused
from imagebuilder.common.files import within
from imagebuilder.model.plan import Mount
from imagebuilder.run.inputs.hashes import hash_folder
from imagebuilder.run.job import JobImage
from imagebuilder.run.runtimes.squashfs.scratch import Scratch
from imagebuilder.squashfs.export import outline_of
from imagebuilder.squashfs.receipt import Receipt, damage
from imagebuilder.tools.docker.containers import ContainerSpec
from imagebuilder.tools.host.mounters import signal_mounters
from imagebuilder.tools.squashfs_copy import unpack

_TEMPORARY = ("/tmp", "/var/tmp")
_MARKER = "/.imagebuilder-scratch"


class NodeFiles:
    """A node's own view of the squashfs files, and the folders to which its containers may write.

    Under Slurm the calls may come through an agent as JSON, so their types must be ones that msgspec
    converts, and their arguments are given by position.
    """

    def __init__(self) -> None:
        self._scratch = Scratch()
        self._receipts: dict[str, tuple[str, Receipt]] = {}
        """The target and the receipt, by the path of the squashfs."""
        self._folders: dict[str, Path] = {}
        """By the name of the container."""

    def accept(self, images: list[JobImage]) -> list[str]:
        """Refuse the images unless this node has exactly their files. Return any warnings for the user."""
        is_first_call = not self._receipts
        for image in images:
            assert image.squashfs and image.receipt
            self._receipts[image.squashfs] = image.target, image.receipt
            self.require_intact(image.squashfs)
        if is_first_call and self._scratch.is_in_memory:
            return [f"/tmp is {self._scratch.path}, which is in memory; set TMPDIR to measure an offload to disk"]
        return []

    def require_intact(self, path: str) -> None:
        """Refuse a squashfs that differs from its receipt. It is read only if it was touched since the last time.

        The job may have waited for days, and the folder may be on each node's own disk.
        """
        target, receipt = self._receipts[path]
        fault = damage(Path(path), receipt, read_all=False)
        if not fault:
            [file] = hash_folder(Path(path))
            if file.sha256 == receipt.sha256:
                return
            fault = f"its hash is {file.sha256}, and its receipt says {receipt.sha256}"
        raise Refused(
            f"{path} is not the squashfs that was verified: {fault}", hint=f"`imagebuilder export {target}` replaces it"
        )

    def new_folder(self) -> str:
        """Make an empty folder, which lasts until `close`."""
        return tempfile.mkdtemp(dir=self._scratch.path)

    def writable_mounts(self, spec: ContainerSpec) -> list[Mount]:
        """Make a folder for each place that Docker would let the container write to, and return their mounts.

        They are on disk, since a benchmark may offload to /tmp. The spec's `image` is the squashfs.
        """
        folder = self._folders[spec.name] = Path(self.new_folder())
        _, receipt = self._receipts[spec.image]
        mounts: list[Mount] = []
        for place in map(posixpath.normpath, (*_TEMPORARY, *sorted(receipt.volumes), spec.workdir)):
            if any(within(place, mount.destination) for mount in spec.mounts):
                continue
            source = folder / place.lstrip("/")
            if any(within(place, mount.destination) for mount in mounts) or _fill(source, spec, place, receipt):
                source.mkdir(parents=True, exist_ok=True)
                mounts.append(Mount(str(source), place, True))
        # `terminate` knows a container's processes by these mounts, so there must be one.
        return mounts or [Mount(str(folder), _MARKER)]

    def existing(self, paths: list[str]) -> list[str]:
        """Return those of the paths that this node has."""
        return list(filter(os.path.exists, paths))

    def terminate(self, names: list[str]) -> None:
        """Send SIGTERM to every process of these containers."""
        signal_mounters([self._folders[name] for name in names], signal.SIGTERM)

    def release(self, names: list[str]) -> None:
        """Kill any daemon that these containers have left, and remove their folders."""
        folders = [self._folders.pop(name) for name in names]
        signal_mounters(folders, signal.SIGKILL)
        for folder in folders:
            self._scratch.remove(folder)

    def close(self) -> None:
        """Remove all that the run has left on this node."""
        self._scratch.close()


def _fill(source: Path, spec: ContainerSpec, place: str, receipt: Receipt) -> bool:
    """Copy a VOLUME's files to its folder. Return whether the place needs one: the image's own workdir does not."""
    if place in _TEMPORARY:
        return True
    outline = outline_of(Path(spec.image))
    if outline.stat(place) is None:
        return True
    if place not in map(posixpath.normpath, receipt.volumes):
        return False
    source.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=source.parent) as copy:
        inside = outline.resolve(place).lstrip("/")
        unpack(spec.image, Path(copy), only=[inside])
        Path(copy, inside).chmod(0o755)
        Path(copy, inside).rename(source)
    return True
