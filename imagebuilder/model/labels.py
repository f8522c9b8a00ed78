"""How an image says what it was built from, and the tags that it goes by."""

from __future__ import annotations

import re
from collections.abc import Mapping

from imagebuilder.common.digests import short
from imagebuilder.model.lock import Lock

TARGET_LABEL = "dev.imagebuilder.target"
LOCK_LABEL = "dev.imagebuilder.lock"


def is_built_from(image_id: str, labels: Mapping[str, str], lock: Lock) -> bool:
    """Return whether an image says that it was built from the lock. Only verify proves it."""
    if lock.prebuilt:
        return image_id == lock.base.id
    return labels.get(LOCK_LABEL) == lock.digest


def default_tag(target: str) -> str:
    """Return the name that a target's image gets in the engine."""
    return f"{target}:latest"


def immutable_tag(lock_digest: str, image_id: str) -> str:
    """Return the tag that names this very image in a registry, and never moves."""
    return f"{short(lock_digest)}-{short(image_id)}"


def is_immutable_tag(tag: str) -> bool:
    """Return whether a tag has the form of `immutable_tag`."""
    return re.fullmatch(r"[0-9a-f]{12}-[0-9a-f]{12}", tag) is not None


def lock_tag(lock_digest: str) -> str:
    """Return the registry's tag for the image last pushed for this lock.

    It can move, so whoever follows it verifies the image.
    """
    return f"lock-{short(lock_digest)}"
