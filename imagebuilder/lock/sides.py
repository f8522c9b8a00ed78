"""Reading a lock that may be in the middle of a merge."""

from __future__ import annotations

import contextlib
import re

from imagebuilder.common.errors import BadInput, Unavailable
from imagebuilder.common.files import MergeConflict, decode, read_bytes
from imagebuilder.model.lock import Lock
from imagebuilder.model.lock_file import MAX_LOCK_BYTES, parse_lock
from imagebuilder.model.project import Project

# The part after ||||||| is the common ancestor's, which git's styles diff3 and zdiff3 add.
_CONFLICT = re.compile(
    r"^<{7}[^\n]*\n(?P<ours>.*?)(?:^\|{7}[^\n]*\n.*?)?^={7}\n(?P<theirs>.*?)^>{7}[^\n]*\n?", re.MULTILINE | re.DOTALL
)


def sides_of_lock(project: Project, name: str) -> list[Lock]:
    """Return a target's lock, or in the middle of a merge both of its sides. With no lock, there are none."""
    try:
        return list(filter(None, [project.lock(name)]))
    except MergeConflict:
        path = project.lock_path(name)
    text = decode(read_bytes(path, MAX_LOCK_BYTES))
    try:
        return [parse_lock(_CONFLICT.sub(rf"\g<{side}>", text), path) for side in ("ours", "theirs")]
    except BadInput as error:
        hint = f"keep one side with `git checkout --ours locks/{name}.lock`, and lock again"
        raise BadInput(f"{path} has a merge conflict whose sides are not two locks", hint=hint) from error


def ancestor_of_lock(project: Project, name: str) -> Lock | None:
    """Return the lock that both sides of a merge began with, if git still knows it."""
    from imagebuilder.tools.git.checkout import before_merge

    path = project.lock_path(name)
    with contextlib.suppress(BadInput, Unavailable):
        return parse_lock(decode(before_merge(path)), path)
    return None
