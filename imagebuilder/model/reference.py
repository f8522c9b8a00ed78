"""Image references: `[registry/]repository[:tag][@digest]`."""

from __future__ import annotations

import re
from typing import NamedTuple

from imagebuilder.common.credentials import without_login
from imagebuilder.common.errors import BadInput

DOCKER_HUB = "docker.io"
DOCKER_HUB_API = "registry-1.docker.io"
_MAX_LENGTH = 512
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REFERENCE = re.compile(
    rf"(?P<repository>{_PART}(?:/{_PART})*)(?::(?P<tag>\w[\w.-]{{0,127}}))?(?:@(?P<digest>sha256:[0-9a-f]{{64}}))?",
    re.ASCII,
)
_HOST = re.compile(r"([a-zA-Z0-9][a-zA-Z0-9.-]*|\[[0-9a-fA-F:]+\])(:\d+)?")


def with_lower_case_digest(text: str) -> str:
    """Return a reference, or an image's ID, with its digest in lower case."""
    return re.sub(r"(?i)(@sha256:|^sha256:|^)[0-9a-f]{64}\Z", lambda found: found[0].lower(), text)


class Reference(NamedTuple):
    """An image's name in a registry, in its full form."""

    registry: str
    repository: str
    tag: str | None = None
    digest: str | None = None

    @classmethod
    def parse(cls, text: str) -> Reference:
        """Read a reference as Docker does: with no host, it means Docker Hub."""
        if "/" in text.partition("@")[2]:
            hint = "a login is given with `docker login`"
            raise BadInput(f"{without_login(text)!r} is not an image reference", hint=hint)
        registry, remainder = _split_off_registry(with_lower_case_digest(text))
        match = len(text) <= _MAX_LENGTH and _REFERENCE.fullmatch(remainder)
        if not match or not _HOST.fullmatch(registry):
            raise BadInput(
                f"{text!r} is not an image reference",
                hint="the form is [registry/]repository[:tag][@sha256:…], with the repository in lower case",
            )
        repository = match["repository"]
        if registry == DOCKER_HUB and "/" not in repository:
            repository = f"library/{repository}"
        return cls(registry, repository, match["tag"], match["digest"])

    @property
    def name(self) -> str:
        """The registry and the repository, with no tag or digest."""
        return f"{self.registry}/{self.repository}"

    def at(self, digest: str) -> Reference:
        """Return the same repository, pinned to a digest, with no tag."""
        return self._replace(tag=None, digest=digest)

    def for_enroot(self) -> str:
        """Return the reference as enroot takes it.

        enroot 3.x reads `@` as the end of a user name, so the digest goes where the tag would.
        """
        registry = self.registry
        if registry == DOCKER_HUB:
            registry = DOCKER_HUB_API
        return f"docker://{registry}#{self.repository}:{self.digest or self.tag or 'latest'}"

    def __str__(self) -> str:
        text = self.name
        if self.tag:
            text += f":{self.tag}"
        if self.digest:
            text += f"@{self.digest}"
        return text


def _split_off_registry(text: str) -> tuple[str, str]:
    first, slash, rest = text.partition("/")
    is_host = "." in first or ":" in first or first == "localhost"
    if not slash or not is_host:
        return DOCKER_HUB, text
    if first in ("index.docker.io", DOCKER_HUB_API):
        return DOCKER_HUB, rest
    return first, rest
