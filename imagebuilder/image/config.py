"""An image's config: its platform, its layers' diff IDs, and how a container starts."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

import msgspec

from imagebuilder.common.digests import Digest
from imagebuilder.common.errors import Unavailable

MAX_LAYERS = 512


@dataclass
class ImageConfig:
    platform: str
    diff_ids: list[str]
    env: dict[str, str]
    labels: dict[str, str]
    history: list[str]
    runtime: dict[str, Any]
    """The raw "config" object."""


class _RootFs(msgspec.Struct):
    diff_ids: list[Digest] | None = None


class _Runtime(msgspec.Struct, rename="pascal"):
    env: list[str] | None = None
    labels: dict[str, str] | None = None


class _Step(msgspec.Struct):
    created_by: str | None = None


class _Config(msgspec.Struct):
    rootfs: _RootFs
    os: str = "linux"
    architecture: str = "unknown"
    config: _Runtime | None = None
    history: list[_Step] | None = None


def parse_config(data: bytes) -> ImageConfig:
    try:
        raw = json.loads(data.decode(errors="replace"), object_pairs_hook=_unambiguous)
        parsed = msgspec.convert(raw, _Config)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise Unavailable(f"the image's config cannot be read: {error}") from None
    runtime, diff_ids = parsed.config or _Runtime(), parsed.rootfs.diff_ids or []
    if len(diff_ids) > MAX_LAYERS:
        raise Unavailable(f"the image has {len(diff_ids)} layers; the limit is {MAX_LAYERS}")
    for table, names in ((raw, ("config",)), (raw.get("config") or {}, ("Env", "Labels"))):
        # Go matches these names in any letter case, so the engine would obey what we had not seen.
        if odd := [key for key in table for name in names if key != name and key.casefold() == name.casefold()]:
            raise Unavailable(f"the image's config has a key spelled {odd[0]!r}, which engines read differently")
    return ImageConfig(
        platform=f"{parsed.os}/{parsed.architecture}",
        diff_ids=diff_ids,
        env={name: value for name, _, value in (item.partition("=") for item in runtime.env or ())},
        labels=runtime.labels or {},
        history=[step.created_by or "" for step in parsed.history or ()],
        runtime=raw.get("config") or {},
    )


def _unambiguous(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table = dict(pairs)
    if len(table) != len(pairs):
        raise ValueError("a key appears twice")
    return table
