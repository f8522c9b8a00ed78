"""What a container runtime must do.

A `Runtime` answers what holds for a whole run, such as which form an image must have.
It opens a `NodeRuntime` for each node, which starts and stops that node's containers.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Protocol

import msgspec

from imagebuilder.model.result import Taint
from imagebuilder.run.job import JobImage
from imagebuilder.run.runtimes.entry import Entry
from imagebuilder.tools.docker.containers import ContainerSpec

if TYPE_CHECKING:
    from imagebuilder.model.site import Site, Slurm
    from imagebuilder.run.images import FoundImage, ImageFinder
    from imagebuilder.run.runtimes.squashfs.files import NodeFiles
    from imagebuilder.store.workspace import Workspace
    from imagebuilder.tools.host.gpus import Gpu


class Runtime(ABC):
    """One kind of container runtime, such as Docker."""

    needs_slurm = False
    """Whether srun itself starts the containers.

    A runtime that sets this implements `node_part` and `open_through_slurm`. Any other implements
    `open_on_node`.
    """

    @abstractmethod
    def image_for(self, finder: ImageFinder) -> FoundImage:
        """Return the image of the finder's target, in a form that this runtime can start."""

    @abstractmethod
    def gpu_numbers(self, site: Site, gpus: Sequence[Gpu], positions: Sequence[int]) -> list[str]:
        """Return the numbers by which a container knows the run's GPUs at these positions."""

    def require_mountable(self, paths: Iterable[str]) -> None:
        """Refuse a path that this runtime cannot put into a mount. By default, any path will do."""
        return

    def require_passable(self, site: Site, secrets: list[str]) -> None:
        """Refuse a site's setting or a secret that this runtime cannot honour. By default, it honours all."""
        return

    def open_on_node(self, workspace: Workspace, run: str) -> NodeRuntime:
        """Return what starts containers on the machine that this process runs on."""
        raise NotImplementedError

    def node_part(self) -> NodeFiles:
        """Return what must be done on each node itself, although the job starts the containers."""
        raise NotImplementedError

    def open_through_slurm(self, settings: Slurm, node: str, node_part: object) -> NodeRuntime:
        """Return what starts containers on a node of the Slurm job that this process is."""
        raise NotImplementedError


class Launch(msgspec.Struct, kw_only=True):
    """A container to start, and what to do with its output."""

    spec: ContainerSpec
    """Its `image` is a target's name, which only the runtime can turn into an image."""
    log: str
    hidden: list[str] = []
    """The secrets of the whole run, since a server may print its client's."""
    awaited: list[str] = []
    """Texts that `has_printed` will be asked about."""
    probed: bool = False
    """Whether the node will connect to one of its ports."""
    alone: bool = False
    """Whether the run has no services, so that there are no other processes for it to see."""
    echo: bool = False


class NodeRuntime(Protocol):
    """The containers of one node, which go by the names of their specs.

    Under Slurm these calls may travel to the node as JSON, so their types must be ones that
    msgspec converts, and their arguments are given by position.
    """

    def prepare(self, images: list[JobImage]) -> tuple[str, list[str]]:
        """Make sure that the node has exactly these images.

        Return the runtime's name for the result, and any warnings for the user.
        """

    def start(self, launch: Launch) -> None:
        """Start a container, and return without waiting for its command."""

    def entry(self, name: str) -> Entry:
        """Wait for a container's command to start, and return how it found the container."""

    def ended(self) -> dict[str, int]:
        """Return the exit status of each command that has ended and has not been stopped."""

    def has_printed(self, name: str, text: str) -> bool:
        """Return whether the container has printed one of its launch's awaited texts."""

    def taints(self, name: str) -> list[Taint]:
        """Return the changes to the container's files that make it another image."""

    def stop(self, names: list[str]) -> dict[str, list[str]]:
        """Stop and remove the containers. Return the last lines that each printed."""

    def close(self) -> None:
        """Remove all that the run has left on the node."""
