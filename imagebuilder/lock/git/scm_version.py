"""The version that setuptools-scm would give a commit in a full clone.

The build gets no history, only this version.
"""

from __future__ import annotations

import re

from packaging.version import InvalidVersion, Version

from imagebuilder.common.errors import Unavailable
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.model.guessed_versions import MARK, MAX_COMMITS, MAX_DAYS
from imagebuilder.model.lock import GitPin
from imagebuilder.tools.git.repository import Repository

_TAG = re.compile(r"(?:[\w-]+-)?[vV]?(\d+(?:\.\d+){0,2}[^+]*)(?:\+.*)?")
_ABBREVIATION = 9
_SECONDS_A_DAY = 24 * 3600


def version_of_tag(tag: str) -> Version | None:
    """Return the version that a tag such as v1.2.3 or name-1.2.3 stands for, if any."""
    match = re.fullmatch(r"[vV]?(\d[^+]*)(?:\+.*)?", tag) or _TAG.fullmatch(tag)
    if match is None:
        return None
    try:
        return Version(match[1])
    except InvalidVersion:
        return None


def describe(upstream: Upstream, what: str, pin: GitPin, *, local_part: bool) -> str:
    """Return the version to build a commit as. Where the tags cannot tell, it is marked as a guess.

    With `local_part`, a version between releases ends in the commit, as in 1.3.dev4+g1a2b3c4d5.
    """
    assert pin.commit
    if pin.ref_kind == "tag":
        named = version_of_tag(str(pin.ref).removeprefix("refs/tags/"))
        if named:
            return str(named)

    with upstream.history(what, pin.url, [pin.commit]) as history:
        tag, distance = _nearest_release(history, pin.commit)
        doubt = _doubt(history, pin.commit, tag, distance)
    release = version_of_tag(tag or "0.0")
    if release is None:
        message = f"{what}: git describes the commit by {tag!r}, which is no version"
        raise Unavailable(message, hint="set `version`")
    if distance == 0:
        return str(release)

    version = f"{_next(release)}.dev{distance}"
    local = []
    if doubt:
        local.append(MARK)
        upstream.workspace.progress.warn(
            f"{what} {doubt}, so {version} is only a guess, and no report will state it; set `version` if you know it"
        )
    if local_part:
        local.append(f"g{pin.commit[:_ABBREVIATION]}")
    if local:
        version += f"+{'.'.join(local)}"
    return version


def _releases(tags: list[str]) -> list[str]:
    # Tags such as v0.5.5-rocm or nightly-20260901 are no releases.
    releases = [tag for tag in tags if version_of_tag(tag) and re.search(r"\d\.\d|^[vV]\d", tag)]
    # Beside plain ones, a tag such as operator-v0.4.8 is the release of something else in
    # the repository.
    plain = [tag for tag in releases if re.match(r"[vV]?\d", tag)]
    return plain or releases


def _nearest_release(history: Repository, commit: str) -> tuple[str | None, int]:
    """Return the tag of the last release before a commit, if any, and the number of commits since."""
    releases = _releases(history.git("tag", "--merged", commit).split())
    if not releases:
        return None, int(history.git("rev-list", "--count", commit))
    usable = [f"--match={tag}" for tag in releases]
    tag, distance, _ = history.git("describe", "--tags", "--long", *usable, commit).rsplit("-", 2)
    return tag, int(distance)


def _doubt(history: Repository, commit: str, tag: str | None, distance: int) -> str | None:
    """Return the reason to think that untagged releases lie between the tag and the commit, if any."""
    if tag is None:
        return "has no version tag"
    if distance > MAX_COMMITS:
        return f"is {distance} commits past its last tag, {tag}"
    seconds = _commit_time(history, commit) - _commit_time(history, f"refs/tags/{tag}")
    days = seconds // _SECONDS_A_DAY
    if days <= MAX_DAYS:
        return None
    # A repository that has tagged a later release was merely slow.
    later_tags = set(history.git("tag", "--contains", commit).split())
    if later_tags.intersection(_releases(history.git("tag").split())):
        return None
    return f"is {days} days newer than its last tag, {tag}"


def _commit_time(history: Repository, revision: str) -> int:
    return int(history.git("rev-list", "--max-count=1", "--timestamp", revision).split()[0])


def _next(version: Version) -> str:
    """Return the release that follows: the last number plus one, or the one that a .dev version leads to."""
    text = str(version)
    if version.dev is not None:
        return text.rpartition(".dev")[0]
    return re.sub(r"\d+$", lambda number: str(int(number[0]) + 1), text)
