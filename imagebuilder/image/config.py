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
    """What we use of an image's config."""

    platform: str
    diff_ids: list[str]
    env: dict[str, str]
    labels: dict[str, str]
    history: list[str]
    """The command that made each step."""
    runtime: dict[str, Any]
    """The raw "config" object."""


# The same document as it is written, for msgspec to check its types.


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
    """Parse a config, and refuse one that an engine might read differently."""
    try:
        raw = json.loads(data.decode(errors="replace"), object_pairs_hook=_without_duplicates)
        parsed = msgspec.convert(raw, _Config)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise Unavailable(f"the image's config cannot be read: {error}") from None
    diff_ids = parsed.rootfs.diff_ids or []
    if len(diff_ids) > MAX_LAYERS:
        raise Unavailable(f"the image has {len(diff_ids)} layers; the limit is {MAX_LAYERS}")
    raw_runtime = raw.get("config") or {}
    _refuse_other_spellings(raw, ["config"])
    _refuse_other_spellings(raw_runtime, ["Env", "Labels"])
    runtime = parsed.config or _Runtime()
    return ImageConfig(
        platform=f"{parsed.os}/{parsed.architecture}",
        diff_ids=diff_ids,
        env=_parse_env(runtime.env or []),
        labels=runtime.labels or {},
        history=[step.created_by or "" for step in parsed.history or ()],
        runtime=raw_runtime,
    )


def _parse_env(assignments: list[str]) -> dict[str, str]:
    env = {}
    for assignment in assignments:
        name, _, value = assignment.partition("=")
        env[name] = value
    return env


def _refuse_other_spellings(table: dict[str, Any], names: list[str]) -> None:
    """Go matches a key in any letter case, so the engine would obey what we had not seen."""
    folded = {name.casefold() for name in names}
    for key in table:
        if key not in names and key.casefold() in folded:
            raise Unavailable(f"the image's config has a key spelled {key!r}, which engines read differently")


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table = dict(pairs)
    if len(table) != len(pairs):
        raise ValueError("a key appears twice")
    return table
