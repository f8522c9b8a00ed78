"""Following symlinks inside an image."""

from __future__ import annotations

from collections.abc import Mapping

from imagebuilder.image.entry import Entry, Kind

_MAX_LINKS = 40  # The kernel's own limit.


def resolve(entries: Mapping[str, Entry], path: str, follow_last: bool = True) -> str:
    """Missing parts stay as written. A loop ends at one of its links."""
    entry = entries.get(path)
    if entry is not None and (entry.kind is not Kind.SYMLINK or not follow_last):
        return path
    ahead, real, links = _parts(path), "", 0
    while ahead:
        part = ahead.pop()
        if part == "..":
            real = real.rpartition("/")[0]
            continue
        entry = entries.get(f"{real}/{part}")
        if entry is not None and entry.kind is Kind.SYMLINK and (ahead or follow_last):
            links += 1
            if links > _MAX_LINKS:
                return "/".join([real, part, *reversed(ahead)])
            ahead += _parts(entry.link)
            real = "" if entry.link.startswith("/") else real
        else:
            real = f"{real}/{part}"
    return real or "/"


def _parts(path: str) -> list[str]:
    return [part for part in reversed(path.split("/")) if part not in ("", ".")]
