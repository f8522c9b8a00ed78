"""Image references: `[registry/]repository[:tag][@digest]`."""

from __future__ import annotations

import re
from typing import NamedTuple

from imagebuilder.common.credentials import without_login
from imagebuilder.common.errors import BadInput

DOCKER_HUB = "docker.io"
DOCKER_HUB_API = "registry-1.docker.io"
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REFERENCE = re.compile(
    rf"(?P<repository>{_PART}(?:/{_PART})*)(?::(?P<tag>\w[\w.-]{{0,127}}))?(?:@(?P<digest>sha256:[0-9a-f]{{64}}))?",
    re.ASCII,
)
_HOST = re.compile(r"([a-zA-Z0-9][a-zA-Z0-9.-]*|\[[0-9a-fA-F:]+\])(:\d+)?")


def with_lower_case_digest(text: str) -> str:
    """Also an image's ID, which is a digest alone."""
    return re.sub(r"(?i)(@sha256:|^sha256:|^)[0-9a-f]{64}\Z", lambda found: found[0].lower(), text)


class Reference(NamedTuple):
    registry: str
    repository: str
    tag: str | None = None
    digest: str | None = None

    @classmethod
    def parse(cls, text: str) -> Reference:
        first, slash, rest = with_lower_case_digest(text).partition("/")
        if "/" in text.partition("@")[2]:
            hint = "a login is given with `docker login`"
            raise BadInput(f"{without_login(text)!r} is not an image reference", hint=hint)
        has_host = bool(slash) and ("." in first or ":" in first or first == "localhost")
        registry, remainder = (first, rest) if has_host else (DOCKER_HUB, first + slash + rest)
        match = _REFERENCE.fullmatch(remainder) if len(text) <= 512 else None
        if not match or not _HOST.fullmatch(registry):
            raise BadInput(
                f"{text!r} is not an image reference",
                hint="the form is [registry/]repository[:tag][@sha256:…], with the repository in lower case",
            )
        registry = DOCKER_HUB if registry in ("index.docker.io", DOCKER_HUB_API) else registry
        repository = match["repository"]
        if registry == DOCKER_HUB and "/" not in repository:
            repository = f"library/{repository}"
        return cls(registry, repository, match["tag"], match["digest"])

    @property
    def name(self) -> str:
        return f"{self.registry}/{self.repository}"

    def at(self, digest: str) -> Reference:
        """The same repository, pinned, with no tag."""
        return self._replace(tag=None, digest=digest)

    def for_enroot(self) -> str:
        """enroot 3.x reads `@` as the end of a user name, so the digest goes where the tag would."""
        registry = DOCKER_HUB_API if self.registry == DOCKER_HUB else self.registry
        return f"docker://{registry}#{self.repository}:{self.digest or self.tag or 'latest'}"

    def __str__(self) -> str:
        return self.name + (f":{self.tag}" if self.tag else "") + (f"@{self.digest}" if self.digest else "")
