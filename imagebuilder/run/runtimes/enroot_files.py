"""What the agent does on a node about the images that pyxis unpacks there."""

from __future__ import annotations

import contextlib
import platform
import posixpath
import re
from pathlib import Path

from imagebuilder.common.errors import Unavailable
from imagebuilder.common.files import within
from imagebuilder.image.index.entry import Kind
from imagebuilder.run.runtimes.entry import SYSTEM_FOLDERS
from imagebuilder.run.runtimes.squashfs.files import NodeFiles
from imagebuilder.squashfs.export import outline_of
from imagebuilder.tools import enroot, slurm
from imagebuilder.tools.janitor import Janitor


class EnrootFiles(NodeFiles):
    """Also sees to it that the job's unpacked images leave the node, which pyxis does not do for named ones."""

    def __init__(self) -> None:
        super().__init__()
        self._janitor: Janitor | None = None

    def claim_containers(self, job: str, node: str) -> tuple[str, str]:
        """Have the job's containers removed at its end, and those of dead jobs now.

        Return enroot's version and the node's own name.
        """
        version = enroot.version()
        self._janitor = enroot.janitor_of(name_prefix(job, node), self._scratch.path)
        of_a_job = re.compile("pyxis_.*" + name_prefix(r"(\d+)", re.escape(node)) + r"\d+")
        for found in filter(None, map(of_a_job.fullmatch, enroot.containers())):
            # A job that was put back into the queue has its old number.
            with contextlib.suppress(Unavailable):
                if found[1] == job or slurm.has_ended(slurm.state(found[1])[0]):
                    enroot.remove(found[0])
        return version, platform.node()

    def deleted(self, squashfs: str, folders: dict[str, list[str]]) -> list[str]:
        """Return the image's paths that are missing from these folders of its copy, given with their names."""
        outline = outline_of(Path(squashfs))
        paths = []
        for folder, names in folders.items():
            # A container has its own in these places.
            if not any(within(folder, system) for system in SYSTEM_FOLDERS):
                paths += [posixpath.join(folder, name) for name in set(outline.listdir(folder)).difference(names)]
        return [path for path in paths if outline.entries[path].kind is not Kind.DEVICE]

    def close(self) -> None:
        """Remove all that the run has left on this node."""
        if self._janitor:
            self._janitor.close()
        super().close()


def name_prefix(job: str, node: str) -> str:
    """Return the start of a job's container names. Nodes may keep their containers in one shared home."""
    return f"imagebuilder-{job}-{node}_"
