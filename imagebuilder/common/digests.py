"""sha256 digests, always spelled `sha256:<hex>`."""

from __future__ import annotations

import hashlib
import re
from pathlib import Path
from typing import Annotated

import msgspec

Digest = Annotated[str, msgspec.Meta(pattern=r"^sha256:[0-9a-f]{64}\Z")]
_COMMIT_OR_HASH = re.compile(r"\b([0-9a-f]{12})(?:[0-9a-f]{28}|[0-9a-f]{52})\b")


def digest_of(data: bytes) -> str:
    """Return the digest of some bytes."""
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def digest_of_file(path: Path) -> str:
    """Return the digest of a file, which is read a chunk at a time."""
    hasher = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            hasher.update(chunk)
    return f"sha256:{hasher.hexdigest()}"


def digest_of_value(value: object) -> str:
    """Return the digest of structs or plain data, whatever the order of their keys.

    Structs omit their defaults, so a field added later changes no digest.
    """
    return digest_of(msgspec.json.encode(value, order="sorted"))


def hex_of(digest: str) -> str:
    """Return a digest without its `sha256:`."""
    return digest.rpartition(":")[2]


def short(digest_or_commit: str) -> str:
    """Return the first twelve digits, for messages."""
    return hex_of(digest_or_commit)[:12]


def shortened(one: str, other: str) -> tuple[str, str]:
    """Cut each hash and commit in two values short, unless that would hide their difference."""
    first = _COMMIT_OR_HASH.sub(r"\1", one)
    second = _COMMIT_OR_HASH.sub(r"\1", other)
    if first == second:
        return one, other
    return first, second
