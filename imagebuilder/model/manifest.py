"""What an image says about itself: /app/versions.txt for people, and the lists of files beside it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Literal

import msgspec

from imagebuilder.common.digests import digest_of_value
from imagebuilder.model.lock import Lock
from imagebuilder.model.wheel import WheelContents

VERSIONS = "/app/versions.txt"
BASE_VERSIONS = "/app/versions.base.txt"
FOLDER = "/app/imagebuilder"
BASE_CONFIG = f"{FOLDER}/base-config.json"
"""The base's config, byte for byte. Its hash is the base's ID, so the lock proves it."""
FORMAT = "1"

SYSTEM = "system"
DEPENDENCIES = "dependencies"

_Fact = Literal[
    "VERSION", "VERSION_GUESS", "COMMIT", "DECLARED_COMMIT", "SHA256", "PATCHES", "SOURCE", "CHECKOUT", "DIFF"
]


def part_path(name: str) -> str:
    """Return where an image keeps the description of one of its parts."""
    return f"{FOLDER}/parts/{name}.json"


def bytecode_of(part_name: str) -> str:
    """Return the name of the part that holds another's bytecode."""
    return f"{part_name}.bytecode"


class PlainFile(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """A path that is no wheel's."""

    path: str
    kind: Literal["file", "folder", "symlink"]
    mode: int
    content: str = ""
    """A file's sha256, or a symlink's target."""
    uid: int = 0
    gid: int = 0


class FileList(msgspec.Struct, omit_defaults=True, kw_only=True):
    """What a part installs, and what it removes."""

    wheels: list[WheelContents] = []
    files: list[PlainFile] = []
    removed: list[str] = []

    @property
    def digest(self) -> str:
        """The digest by which locks/T.built and the store know these files."""
        return digest_of_value(self)


class Checkout(msgspec.Struct):
    """The git checkout that `build --source` was given."""

    commit: str
    diff: str
    """From that commit to the files that were built."""


class Part(msgspec.Struct, omit_defaults=True, kw_only=True):
    """A component, the Python dependencies, the system packages, or the bytecode of one of them."""

    key: str | None = None
    """The artefact key, for what was built."""
    artefact: str | None = None
    """The digest of the one build of that key that went in."""
    commit: str | None = None
    working_tree: bool = False
    checkout: Checkout | None = None
    listing: FileList


def heading(lock: Lock, platform: str, base_id: str) -> dict[str, str]:
    """Return the lines of versions.txt that are about the whole image."""
    values = {
        "IMAGEBUILDER_FORMAT": FORMAT,
        "TARGET": lock.target,
        "HARDWARE": lock.hardware,
        "GPU_ARCH": lock.gpu_arch,
        "PLATFORM": platform,
        "LOCK_DIGEST": lock.digest,
        "BASE_IMAGE": lock.base.reference,
        "BASE_ID": base_id,
    }
    return {key: value for key, value in values.items() if value}


def variable(component: str, what: _Fact) -> str:
    """Return the name of one of a component's lines in versions.txt."""
    return f"{component.upper().replace('-', '_')}_{what}"


def versions_text(values: Mapping[str, str]) -> str:
    """Return the text of versions.txt."""
    return "".join(f"{key}={value}\n" for key, value in values.items())


def parse_versions(text: str) -> list[tuple[str, str]]:
    """Return every `KEY=value`, repeats included.

    Any other line that is not blank or a comment has the key "".
    """
    pairs = []
    for line in map(str.strip, text.splitlines()):
        if not line or line.startswith("#"):
            continue
        if match := re.fullmatch(r"([\w.-]+)\s*=\s*(.*)", line):
            pairs.append((match[1].upper(), match[2]))
        else:
            pairs.append(("", line))
    return pairs
