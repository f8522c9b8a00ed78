"""A runtime whose containers are our own children, each started from a read-only squashfs."""

from __future__ import annotations

import contextlib
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from imagebuilder.common.errors import Unavailable
from imagebuilder.model.result import Taint
from imagebuilder.model.site import Site
from imagebuilder.run.job import JobImage
from imagebuilder.run.observe.first_look import after_first_look
from imagebuilder.run.runtimes.entry import Entrance, Entry
from imagebuilder.run.runtimes.log import Log
from imagebuilder.run.runtimes.runtime import Launch, Runtime
from imagebuilder.run.runtimes.squashfs.files import NodeFiles
from imagebuilder.tools import signals
from imagebuilder.tools.channel import Watched
from imagebuilder.tools.docker.containers import ContainerSpec
from imagebuilder.tools.docker.supervisor import GRACE_SECONDS
from imagebuilder.tools.host.gpus import Gpu
from imagebuilder.tools.process import Environment

if TYPE_CHECKING:
    from imagebuilder.run.images import FoundImage, ImageFinder


class SquashfsRuntime(Runtime):
    """The part of such a runtime that holds for a whole run."""

    def image_for(self, finder: ImageFinder) -> FoundImage:
        """Return the target's squashfs, which is written now if none has been exported."""
        from imagebuilder.run.runtimes.squashfs.images import find_or_export

        return find_or_export(finder)

    def gpu_numbers(self, site: Site, gpus: Sequence[Gpu], positions: Sequence[int]) -> list[str]:
        """Return the numbers that the GPUs have in our job."""
        return [gpus[position].index for position in positions]


class Child(NamedTuple):
    """The program that runs a container for us, and the container's log."""

    process: Watched
    log: Log
    entrance: Entrance
    squashfs: str


class SquashfsNode(ABC):
    """One run's containers on one node. A subclass says how to start one and how to signal it."""

    def __init__(self, files: NodeFiles, program: str) -> None:
        self._files = files
        self._program = program
        self._images: dict[str, JobImage] = {}
        self._started: dict[str, Child] = {}

    @abstractmethod
    def _make_ready(self, images: list[JobImage]) -> str:
        """Get ready to start images that are intact, and return the runtime's name for the result."""

    def _completed(self, spec: ContainerSpec) -> ContainerSpec:
        """Return the spec with any mounts and variables that this runtime needs for it."""
        return spec

    @abstractmethod
    def _command(self, spec: ContainerSpec) -> tuple[list[str], Environment]:
        """Return the command that runs a container, and the changes to our environment for it.

        The spec's `image` is the squashfs, and its `env` includes the image's own variables.
        """

    @abstractmethod
    def _ask_to_stop(self, running: dict[str, Child]) -> None:
        """Send SIGTERM to the processes of these containers, without waiting for them."""

    def prepare(self, images: list[JobImage]) -> tuple[str, list[str]]:
        """Refuse any squashfs that has changed since it was verified."""
        warnings = self._files.accept(images)
        self._images.update((image.target, image) for image in images)
        return self._make_ready(images), warnings

    def start(self, launch: Launch) -> None:
        """Start a container, and return without waiting for its command."""
        image = self._images[launch.spec.image]
        assert image.squashfs
        self._files.require_intact(image.squashfs)
        spec = msgspec.structs.replace(launch.spec, image=image.squashfs, env=image.env | launch.spec.env)
        # The runtimes mount in the order given, and an outer mount would hide an inner one.
        spec.mounts = sorted([*self._files.writable_mounts(spec), *spec.mounts], key=lambda mount: mount.destination)
        spec = self._completed(spec)
        log = Log(launch.log, launch.hidden, launch.awaited, launch.echo)
        entrance = Entrance(spec, log)
        command, env_changes = self._command(msgspec.structs.replace(spec, argv=after_first_look(entrance.argv)))
        # An interruption must not fall between starting a child and noting it for `close`.
        with signals.deferred():
            process = Watched(command, env_changes, entrance.write)
            self._started[spec.name] = Child(process, log, entrance, image.squashfs)

    def entry(self, name: str) -> Entry:
        """Wait for the command to start, and return how it found its container."""
        child = self._started[name]
        return child.entrance.wait(lambda: name in self.ended())

    def ended(self) -> dict[str, int]:
        """Return the status of each command that has ended. Raise if one never started."""
        statuses = {}
        for name, child in self._started.items():
            child.log.require_written()
            status = child.process.status
            if status is None:
                continue
            statuses[name] = status
            child.process.wait(0)
            tail = child.log.close()
            if not child.entrance.has_started:
                raise Unavailable("\n  ".join([f"{self._program} could not start {name}:", *tail]))
        return statuses

    def has_printed(self, name: str, text: str) -> bool:
        """Return whether the container's log has had that text."""
        return self._started[name].log.has_seen(text)

    def taints(self, name: str) -> list[Taint]:
        """Return none, since the image is mounted read-only."""
        return []

    def stop(self, names: list[str]) -> dict[str, list[str]]:
        """Signal all containers at once, so that they share one period of grace, then end them."""
        tails = {}
        with signals.deferred():
            stopping = {name: self._started.pop(name) for name in names if name in self._started}
            running = {name: child for name, child in stopping.items() if child.process.status is None}
            if running:
                self._ask_to_stop(running)
            deadline = time.monotonic() + GRACE_SECONDS
            for name, child in stopping.items():
                child.process.wait(max(deadline - time.monotonic(), 0))
                child.process.close()
                tails[name] = child.log.close()
            if stopping:
                self._files.release(list(stopping))
        return tails

    def close(self) -> None:
        """End every container that is left, and remove what the run has on the node's disk."""
        # A node that no longer answers clears itself.
        with contextlib.suppress(Unavailable):
            self.stop(list(self._started))
            self._files.close()
