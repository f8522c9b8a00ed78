"""The Docker engine: what it is, and the images that it has."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any
from urllib.parse import quote

from imagebuilder.common.errors import NotFound, Unavailable
from imagebuilder.model.reference import Reference
from imagebuilder.tools.docker.connection import CHUNK_BYTES, Connection, message_in

OLDEST_VERSION = 23


class CannotRun(Unavailable):
    """The image is for another processor, and the engine has no emulator."""


class LoadRefused(Unavailable):
    """The engine answered, and would not take the archive."""


class Engine(Connection):
    """A Docker engine."""

    absence: Unavailable | None = None
    """Why `reachable` has said no."""

    def reachable(self) -> bool:
        """Return whether the engine answers. A no is kept, as it may have taken a whole timeout."""
        if self.absence:
            return False
        try:
            return bool(self._version)
        except Unavailable as error:
            self.absence = error
            return False

    @property
    def version(self) -> str:
        """Docker's version, such as 26.1.0."""
        return str(self._version.get("Version", ""))

    @property
    def platform(self) -> str:
        """The engine's own platform, such as linux/amd64."""
        return f"{self._version.get('Os')}/{self._version.get('Arch')}"

    @property
    def cpus(self) -> int:
        """The number of processors on the engine's machine."""
        return int(self.info.get("NCPU") or 1)

    @property
    def memory_bytes(self) -> int:
        """The memory of the engine's machine, or 0 if it does not say."""
        return int(self.info.get("MemTotal") or 0)

    @property
    def root_folder(self) -> str:
        """The folder in which the engine keeps its data, on its own machine."""
        return str(self.info.get("DockerRootDir", ""))

    @property
    def uses_containerd(self) -> bool:
        """Whether the engine keeps images in containerd's store, and not in the classic one."""
        driver_status = self.info.get("DriverStatus") or []
        return ["driver-type", "io.containerd.snapshotter.v1"] in driver_status

    @cached_property
    def info(self) -> dict[str, Any]:
        """The engine's settings, as `docker info` shows them."""
        return self.ask_if_there("read its settings", "GET", "/info") or {}

    def require_modern(self) -> None:
        """Refuse an engine that is too old to build with."""
        major = re.match(r"\d+", self.version)
        if major and int(major[0]) < OLDEST_VERSION:
            raise Unavailable(
                f"the engine at {self.address} is Docker {self.version}; building needs {OLDEST_VERSION} or newer",
                hint="upgrade Docker, or point DOCKER_HOST at a newer engine",
            )

    def inspect(self, name: str) -> dict[str, Any] | None:
        """Return what the engine knows about an image, or None if it has no such image."""
        details: dict[str, Any] | None = self.ask_if_there(f"inspect {name}", "GET", f"/images/{_quoted(name)}/json")
        return details

    def inspect_if_reachable(self, name: str) -> dict[str, Any] | None:
        """Return what `inspect` does, or None on a machine with no engine."""
        if self.absence:
            return None
        try:
            return self.inspect(name)
        except Unavailable:
            if self.reachable():
                raise
            return None

    def tag(self, engine_id: str, name: str) -> None:
        """Give an image a name."""
        reference = Reference.parse(name)
        query = f"repo={_quoted(reference.name)}&tag={reference.tag or 'latest'}"
        answer = self.ask_if_there(f"tag {name}", "POST", f"/images/{_quoted(engine_id)}/tag?{query}")
        if answer is None:
            raise NotFound(f"cannot tag {name}: the engine at {self.address} no longer has {engine_id}")

    def untag(self, name: str) -> None:
        """Remove a name, if it is there. As with `docker rmi`, the image goes with its last name."""
        self.ask_if_there(f"remove the tag {name}", "DELETE", f"/images/{_quoted(name)}?noprune=1")

    def save(self, engine_id: str) -> Iterator[bytes]:
        """Stream an image's archive, as `docker save` writes it."""
        return self.download(f"save {engine_id}", f"/images/{_quoted(engine_id)}/get")

    def load(self, archive: Iterable[bytes]) -> None:
        """Load an image's archive, as `docker load` does."""
        operation = "load an image"
        path = "/images/load?quiet=1"
        with self.call(operation), self.open("POST", path, self.bulk_timeout, archive) as answer:
            body = answer.read(CHUNK_BYTES)
        failure = _load_failure(answer.status, body)
        if failure is not None:
            raise LoadRefused(self.error(operation, message_in(failure)).message)

    @cached_property
    def _version(self) -> dict[str, Any]:
        return self.ask_if_there("ask for its version", "GET", "/version") or {}


def _quoted(name: str) -> str:
    return quote(name, safe="/:@")


def _load_failure(status: int, body: bytes) -> bytes | None:
    """Return the line of a load's answer that says why it failed, or None if it did not."""
    lines = body.splitlines() or [b""]
    if status != 200:
        return lines[0]
    for line in lines:
        # The containerd store reports an image that it could not unpack as mere progress.
        if re.search(rb'"error|"Error unp', line):
            return line
    return None
