"""What the index knows of one path, and how a path is resolved among such entries."""

from __future__ import annotations

import enum
from collections.abc import Mapping

import msgspec

MAX_LINKS = 40
"""How many symlinks one path may lead through. It is the kernel's own limit."""
_COMPARED_FIELDS = ("kind", "mode", "sha256", "link", "uid", "gid", "capabilities")


class Kind(enum.IntEnum):
    """What a path is."""

    FILE = 0
    FOLDER = 1
    SYMLINK = 2
    DEVICE = 3
    """Also a FIFO. Its `link` says which, such as `char 1:3`."""


class Trait(enum.IntFlag):
    """What the extractors found in a file."""

    TEXT_KEPT = 1
    """Its bytes are in the index: `View.read`."""
    BINARY = 2
    """ELF or GPU code, whose facts are in the index: `View.binary`."""


class Entry(msgspec.Struct, array_like=True, frozen=True, gc=False, omit_defaults=True):
    """One path of a layer.

    A hard link is the file that it links to. Times are not kept, because they do not count.
    """

    kind: Kind
    mode: int
    """Permission bits, with setuid, setgid and sticky."""
    size: int = 0
    sha256: bytes = b""
    """Raw, not hex: a large base has some hundred thousand entries."""
    traits: int = 0
    link: str = ""
    """A symlink's target; for a file that starts with `#!`, its first line."""
    body_sha256: bytes = b""
    """For a file that starts with `#!`: of all that follows the first newline. Installers rewrite that line."""
    uid: int = 0
    gid: int = 0
    capabilities: bytes = b""
    """The `security.capability` attribute."""

    @property
    def digest(self) -> str:
        """The digest of a file's bytes, as the store spells it."""
        return f"sha256:{self.sha256.hex()}"

    def same_as(self, other: Entry) -> bool:
        """Return whether two entries agree in content, mode, owner and link."""
        if self.kind is Kind.SYMLINK:
            return other.kind is Kind.SYMLINK and self.link == other.link
        return all(getattr(self, name) == getattr(other, name) for name in _COMPARED_FIELDS)


def resolve(entries: Mapping[str, Entry], path: str, follow_last: bool = True) -> str:
    """Return the real path, with symlinks followed inside the image.

    Missing parts stay as written. A loop ends at one of its links.
    """
    entry = entries.get(path)
    if entry is not None and (entry.kind is not Kind.SYMLINK or not follow_last):
        return path
    ahead = _parts(path)
    real = ""
    links = 0
    while ahead:
        part = ahead.pop()
        if part == "..":
            real = real.rpartition("/")[0]
            continue
        entry = entries.get(f"{real}/{part}")
        if entry is not None and entry.kind is Kind.SYMLINK and (ahead or follow_last):
            links += 1
            if links > MAX_LINKS:
                return "/".join([real, part, *reversed(ahead)])
            ahead += _parts(entry.link)
            if entry.link.startswith("/"):
                real = ""
        else:
            real = f"{real}/{part}"
    return real or "/"


def _parts(path: str) -> list[str]:
    """Split a path into a stack, with its first name on top."""
    return [part for part in reversed(path.split("/")) if part not in ("", ".")]
