"""sha256 digests, always spelled `sha256:<hex>`."""

from __future__ import annotations

import hashlib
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
