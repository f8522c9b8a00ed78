"""The version that setuptools-scm would give a commit in a full clone. The build gets no history, only this."""

from __future__ import annotations

import re

from packaging.version import InvalidVersion, Version

from imagebuilder.model.errors import Unavailable
from imagebuilder.model.lock import GitPin
from imagebuilder.store.upstream import Upstream

_TAG = re.compile(r"(?:[\w-]+-)?[vV]?(\d+(?:\.\d+){0,2}[^+]*)(?:\+.*)?")
_ABBREVIATION = 9


def version_of_tag(tag: str) -> Version | None:
    match = re.fullmatch(r"[vV]?(\d[^+]*)(?:\+.*)?", tag) or _TAG.fullmatch(tag)
    try:
        return Version(match[1]) if match else None
    except InvalidVersion:
        return None


def describe(upstream: Upstream, what: str, pin: GitPin, *, local_part: bool) -> str:
    assert pin.commit
    if pin.ref_kind == "tag" and (named := version_of_tag(str(pin.ref).removeprefix("refs/tags/"))):
        return str(named)
    with upstream.history(what, pin.url, [pin.commit]) as history:
        # Tags such as v0.5.5-rocm or nightly-20260901 are no releases.
        tags = history.git("tag", "--merged", pin.commit).split()
        releases = [tag for tag in tags if version_of_tag(tag) and re.search(r"\d\.\d|^[vV]\d", tag)]
        # Beside plain ones, a tag such as operator-v0.4.8 is the release of something else in the repository.
        plain = [tag for tag in releases if re.match(r"[vV]?\d", tag)]
        usable = [f"--match={tag}" for tag in plain or releases]
        if usable:
            tag, distance, _ = history.git("describe", "--tags", "--long", *usable, pin.commit).rsplit("-", 2)
        else:
            tag, distance = "0.0", history.git("rev-list", "--count", pin.commit)
            upstream.workspace.progress.warn(f"{what} has no version tag; set `version` if 0.1.dev{distance} is wrong")
    version = version_of_tag(tag)
    if version is None:
        raise Unavailable(f"{what}: git describes the commit by {tag!r}, which is no version", hint="set `version`")
    if distance == "0":
        return str(version)
    return f"{_next(version)}.dev{distance}" + (f"+g{pin.commit[:_ABBREVIATION]}" if local_part else "")


def _next(version: Version) -> str:
    text = str(version)
    if version.dev is not None:
        return text.rpartition(".dev")[0]
    return re.sub(r"\d+$", lambda number: str(int(number[0]) + 1), text)
