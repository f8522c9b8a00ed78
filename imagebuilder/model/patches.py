"""How a component's patches are named: in full in versions.txt, and in a few words for people."""

from __future__ import annotations

from collections.abc import Sequence

from imagebuilder.common.digests import digest_of_value, hex_of, short
from imagebuilder.model.lock import ProjectFile


def patch_hashes(patches: Sequence[ProjectFile]) -> list[str]:
    """Return the patches' hashes, in the order in which they are applied."""
    return [hex_of(patch.sha256) for patch in patches]


def patches_line(patches: Sequence[ProjectFile]) -> str | None:
    """Return the value of NAME_PATCHES in versions.txt, or None for a component with no patch."""
    return ",".join(patch_hashes(patches)) or None


def parse_patches_line(value: str) -> list[str]:
    """Return the hashes in a value of NAME_PATCHES."""
    return value.lower().replace(",", " ").split()


def patch_summary(hashes: Sequence[str]) -> str:
    """Return such as `+2 patches 1a2b3c4d5e6f`, whose hash changes with any patch and with their order."""
    if not hashes:
        return ""
    if len(hashes) == 1:
        return f"+patch {short(hashes[0])}"
    return f"+{len(hashes)} patches {short(digest_of_value(hashes))}"
