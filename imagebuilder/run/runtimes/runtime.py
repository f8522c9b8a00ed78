"""What starts the containers of one node."""

from __future__ import annotations

from typing import Protocol

import msgspec

from imagebuilder.model.result import Taint
from imagebuilder.run.job import JobImage
from imagebuilder.tools.docker.containers import ContainerSpec


class Launch(msgspec.Struct, kw_only=True):
    spec: ContainerSpec
    """Its `image` is a target's name, which only the runtime can turn into an image."""
    log: str
    hidden: list[str] = []
    """The secrets of the whole run, since a server may print its client's."""
    awaited: list[str] = []
    """Texts that `has_printed` will be asked about."""
    probed: bool = False
    """Whether the node will connect to one of its ports."""
    echo: bool = False


class Runtime(Protocol):
    """Containers go by the names of their specs."""

    def prepare(self, images: list[JobImage]) -> tuple[str, list[str]]:
        """Make sure of exactly these images. Returns the runtime's name, and what the user should be told."""

    def start(self, launch: Launch) -> None: ...

    def ended(self) -> dict[str, int]:
        """The exit status of each command that has ended and has not been stopped."""

    def has_printed(self, name: str, text: str) -> bool: ...

    def taints(self, name: str) -> list[Taint]: ...

    def stop(self, names: list[str]) -> dict[str, list[str]]:
        """Stop and remove them. Returns the last lines of each."""

    def close(self) -> None:
        """Leave nothing behind."""
