"""`locks/T.built`: what the compilers made of a lock's sources, written down outside the image.

A lock cannot hold a compiler's output in advance, so `build` records it afterwards. Each line stands alone, so git can
merge two versions of the file by keeping the lines of both.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from imagebuilder.common.errors import BadInput
from imagebuilder.common.files import read_text, write_atomically

_HEADER = """\
# Written by `imagebuilder build`. Commit it with the lock: other machines accept only the builds that it lists.
# Each line has a part, its artefact key, and the digest of the files that one build of it installed.
"""
_LINE = re.compile(r"([a-z0-9][a-z0-9._-]*)\s+(sha256:[0-9a-f]{64})\s+(sha256:[0-9a-f]{64})")
_BASE_INDEX = "base-index."
_MERGE_RULE = b"*.built merge=union"


class RecordedBuild(NamedTuple):
    """One line. A key can have several, since compilers do not always give the same bytes."""

    part: str
    key: str
    installed: str
    """The digest of the part's list of files."""
    where: str = ""
    """For a base's index, whose key is the base's ID: the repository that it was pushed to."""


def base_index_part(version: str) -> str:
    """Return what a line calls a base's index in this version of the format."""
    return f"{_BASE_INDEX}{version}"


def built_path(lock_path: Path) -> Path:
    """Return the `.built` file that goes with a lock."""
    return lock_path.with_suffix(".built")


def read_built(path: Path) -> set[RecordedBuild]:
    """Return the builds that the file lists. A missing file lists none."""
    if not path.exists():
        return set()
    builds = set()
    for number, line in enumerate(read_text(path).splitlines(), 1):
        text, _, comment = line.partition("#")
        text = text.strip().lower()
        if not text:
            continue
        match = _LINE.fullmatch(text)
        if match is None:
            raise BadInput(
                f"{path}:{number}: expected a part, its artefact key and a digest",
                hint="restore the file from version control, or delete the line",
            )
        build = RecordedBuild(*match.groups())
        if build.part.startswith(_BASE_INDEX):
            build = build._replace(where=comment.strip())
        builds.add(build)
    return builds


def built_text(builds: Iterable[RecordedBuild]) -> str:
    """Return the file's text.

    A blank line stands between parts, so that changes to two of them merge even where the merge
    rule is ignored.
    """
    paragraphs = [_HEADER]
    for _, of_one_part in itertools.groupby(sorted(builds), key=lambda build: build.part):
        paragraphs.append("".join(map(_line_of, of_one_part)))
    return "\n".join(paragraphs)


def _line_of(build: RecordedBuild) -> str:
    line = f"{build.part} {build.key} {build.installed}"
    if build.where:  # As a comment, which earlier releases pass over.
        line += f" # {build.where}"
    return f"{line}\n"


def write_built(path: Path, builds: Iterable[RecordedBuild]) -> None:
    """Write the file and, in a project, tell git how to merge it."""
    write_atomically(path, built_text(builds))
    if path.absolute().parent.name == "locks":
        _ask_git_to_keep_both_sides(path)


def _ask_git_to_keep_both_sides(path: Path) -> None:
    attributes = path.with_name(".gitattributes")
    rules = b""
    if attributes.exists():
        rules = attributes.read_bytes()
    if b"*.built" in rules:
        return
    if rules and not rules.endswith(b"\n"):
        rules += b"\n"
    write_atomically(attributes, rules + _MERGE_RULE + b"\n")
