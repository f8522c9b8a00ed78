"""An image in a registry, as `enroot import` lets it be spelled."""

from __future__ import annotations

import re
from typing import NamedTuple

from imagebuilder.common.credentials import without_login
from imagebuilder.common.errors import BadInput
from imagebuilder.model.reference import Reference

# A user name may be a mail address, so it ends at the last `@` that no digest follows.
_URI = re.compile(r"(?:docker://)?(?:(?P<user>[^#]*)@(?!sha256:))?(?:(?P<registry>[^#]*)#)?(?P<image>.*)", re.I | re.S)
_DIGEST_AS_TAG = re.compile(r":(?=sha256:[0-9a-fA-F]{64}\Z)")


class EnrootUri(NamedTuple):
    """`docker://[USER@][REGISTRY#]IMAGE[:TAG]`, of which Docker's own spelling is a case."""

    reference: Reference
    user: str | None = None

    @classmethod
    def parse(cls, text: str) -> EnrootUri:
        """Read either spelling. A digest may follow `@`, or stand where the tag would, as enroot 3 needs it."""
        parts = _URI.fullmatch(text)
        assert parts
        user, registry = parts["user"], parts["registry"]
        if user and ":" in user:
            hint = "a password belongs in enroot's .credentials, or is given with `docker login`"
            raise BadInput(f"{without_login(text)!r} is not an image reference", hint=hint)
        name = _DIGEST_AS_TAG.sub("@", parts["image"])
        if registry is not None:
            # Docker would take a bare host for a user of Docker Hub.
            if registry.replace("-", "").isalnum():
                registry = _with_port(registry)
            name = f"{registry}/{name}"
        return cls(Reference.parse(name), user or None)


def _with_port(host: str) -> str:
    if host == "localhost":
        return host
    return f"{host}:443"
