"""The version that setuptools-scm would give a commit in a full clone. The build gets no history, only this."""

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
    match = re.fullmatch(r"[vV]?(\d[^+]*)(?:\+.*)?", tag) or _TAG.fullmatch(tag)
    try:
        return Version(match[1]) if match else None
    except InvalidVersion:
        return None


def describe(upstream: Upstream, what: str, pin: GitPin, *, local_part: bool) -> str:
    """The version to build it as. Where the tags cannot be trusted to tell, it is marked as a guess."""
    assert pin.commit
    if pin.ref_kind == "tag" and (named := version_of_tag(str(pin.ref).removeprefix("refs/tags/"))):
        return str(named)
    with upstream.history(what, pin.url, [pin.commit]) as history:
        tag, distance = _nearest_release(history, pin.commit)
        doubt = _doubt(history, pin.commit, tag, distance)
    release = version_of_tag(tag or "0.0")
    if release is None:
        raise Unavailable(f"{what}: git describes the commit by {tag!r}, which is no version", hint="set `version`")
    if distance == 0:
        return str(release)
    version = f"{_next(release)}.dev{distance}"
    local = [MARK] if doubt else []
    if local_part:
        local.append(f"g{pin.commit[:_ABBREVIATION]}")
    if doubt:
        upstream.workspace.progress.warn(
            f"{what} {doubt}, so {version} is only a guess, and no report will state it; set `version` if you know it"
        )
    return f"{version}+{'.'.join(local)}" if local else version


def _releases(tags: list[str]) -> list[str]:
    # Tags such as v0.5.5-rocm or nightly-20260901 are no releases.
    releases = [tag for tag in tags if version_of_tag(tag) and re.search(r"\d\.\d|^[vV]\d", tag)]
    # Beside plain ones, a tag such as operator-v0.4.8 is the release of something else in the repository.
    return [tag for tag in releases if re.match(r"[vV]?\d", tag)] or releases


def _nearest_release(history: Repository, commit: str) -> tuple[str | None, int]:
    """Its tag, if there is one, and the number of commits since."""
    releases = _releases(history.git("tag", "--merged", commit).split())
    if not releases:
        return None, int(history.git("rev-list", "--count", commit))
    usable = [f"--match={tag}" for tag in releases]
    tag, distance, _ = history.git("describe", "--tags", "--long", *usable, commit).rsplit("-", 2)
    return tag, int(distance)


def _doubt(history: Repository, commit: str, tag: str | None, distance: int) -> str | None:
    """Why releases may lie between the tag and the commit."""
    if tag is None:
        return "has no version tag"
    if distance > MAX_COMMITS:
        return f"is {distance} commits past its last tag, {tag}"
    days = (_commit_time(history, commit) - _commit_time(history, f"refs/tags/{tag}")) // _SECONDS_A_DAY
    if days <= MAX_DAYS:
        return None
    # A repository that has tagged a later release was merely slow.
    if set(history.git("tag", "--contains", commit).split()) & set(_releases(history.git("tag").split())):
        return None
    return f"is {days} days newer than its last tag, {tag}"


def _commit_time(history: Repository, revision: str) -> int:
    return int(history.git("rev-list", "--max-count=1", "--timestamp", revision).split()[0])


def _next(version: Version) -> str:
    text = str(version)
    if version.dev is not None:
        return text.rpartition(".dev")[0]
    return re.sub(r"\d+$", lambda number: str(int(number[0]) + 1), text)
