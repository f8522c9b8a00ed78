"""How an image says what it was built from, and the tags that it goes by."""

from __future__ import annotations

import re
from collections.abc import Mapping

from imagebuilder.common.digests import short
from imagebuilder.model.lock import Lock

TARGET_LABEL = "dev.imagebuilder.target"
LOCK_LABEL = "dev.imagebuilder.lock"


def is_built_from(image_id: str, labels: Mapping[str, str], lock: Lock) -> bool:
    """By its own word, which only verify proves."""
    return image_id == lock.base.id if lock.prebuilt else labels.get(LOCK_LABEL) == lock.digest


def default_tag(target: str) -> str:
    return f"{target}:latest"


def immutable_tag(lock_digest: str, image_id: str) -> str:
    """In a registry's repository for the target. It never moves."""
    return f"{short(lock_digest)}-{short(image_id)}"


def is_immutable_tag(tag: str) -> bool:
    return re.fullmatch(r"[0-9a-f]{12}-[0-9a-f]{12}", tag) is not None


def lock_tag(lock_digest: str) -> str:
    """In a registry's repository for the target: the image last pushed for this lock. Whoever follows it verifies."""
    return f"lock-{short(lock_digest)}"
