"""sha256 digests, always spelled `sha256:<hex>`."""

from __future__ import annotations

import hashlib
import re
from pathlib import Path
from typing import Annotated

import msgspec

Digest = Annotated[str, msgspec.Meta(pattern=r"^sha256:[0-9a-f]{64}\Z")]


def digest_of(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def digest_of_file(path: Path) -> str:
    hasher = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            hasher.update(chunk)
    return f"sha256:{hasher.hexdigest()}"


def digest_of_value(value: object) -> str:
    """Of structs or plain data. Structs omit their defaults, so a field added later changes no digest."""
    return digest_of(msgspec.json.encode(value, order="sorted"))


def hex_of(digest: str) -> str:
    return digest.rpartition(":")[2]


def short(digest_or_commit: str) -> str:
    return hex_of(digest_or_commit)[:12]


def shortened(one: str, other: str) -> tuple[str, str]:
    """Two values to compare by eye, with each hash and commit in them cut short unless that hides the difference."""
    first, second = (re.sub(r"\b([0-9a-f]{12})(?:[0-9a-f]{28}|[0-9a-f]{52})\b", r"\1", text) for text in (one, other))
    return (one, other) if first == second else (first, second)
