"""Newer commits and tags of a git source."""

from __future__ import annotations

import glob
import re

from imagebuilder.common.digests import short
from imagebuilder.common.errors import NotFound
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.lock.commit_ranges import CommitRange, with_history
from imagebuilder.lock.git.pins import full_name_of, newest_tag
from imagebuilder.lock.git.scm_version import version_of_tag
from imagebuilder.lock.outdated.newer import Newer
from imagebuilder.model.lock import GitPin
from imagebuilder.model.target import Component, Source


def newer_commit(upstream: Upstream, what: str, source: Source, pin: GitPin) -> Newer | None:
    """Compare a release with the newest release, a branch with its tip, and a bare commit with the default branch."""
    assert pin.commit
    refs = upstream.refs(what, pin.url)
    follow = source.follow if isinstance(source, Component) else None
    ref = _ref_to_compare(what, pin, refs, follow)
    full_name = full_name_of(what, ref, refs)
    if full_name is None:
        raise NotFound(f"{what}: {pin.url} no longer has {ref}")
    if refs[full_name] == pin.commit:
        return None
    commits = CommitRange(component=what, url=pin.url, before=pin.commit, after=refs[full_name])
    with_history(upstream, commits)
    if commits.count == 0 and pin.ref_kind == "commit":
        return None  # The pin is ahead of the default branch.
    locked = short(pin.commit)
    if pin.ref_kind != "commit":
        locked = f"{pin.ref or 'HEAD'} ({locked})"
    is_fixed = bool(source.commit) or pin.ref_kind == "commit"
    allowed = not is_fixed and (bool(follow) or ref == (pin.ref or "HEAD"))
    return Newer(name=what, locked=locked, newest=f"{ref} ({short(commits.after)})", allowed=allowed, commits=commits)


def _ref_to_compare(what: str, pin: GitPin, refs: dict[str, str], follow: str | None) -> str:
    if follow:
        return newest_tag(what, refs, follow)
    if pin.ref_kind == "commit" or pin.ref is None:
        return "HEAD"
    tag = pin.ref.removeprefix("refs/tags/")
    version = version_of_tag(tag)
    if pin.ref_kind != "tag" or f"refs/tags/{tag}" not in refs:
        return pin.ref
    if version is None:
        return _highest_of_its_shape(tag, refs) or pin.ref
    # One repository may tag several products, as in v1.2 and operator-v0.4.
    prefix = re.split(r"\d+(?:\.|$)", tag)[0]
    newest = newest_tag(what, refs, f"{glob.escape(prefix)}[0-9]*")
    if (version_of_tag(newest) or version) > version:
        return newest
    return pin.ref


def _highest_of_its_shape(tag: str, refs: dict[str, str]) -> str | None:
    """Return a later tag that differs only in its numbers, as b4100 does from b4000, or v0.6-rocm from v0.5-rocm."""
    shape = re.compile(r"(\d+)".join(map(re.escape, re.split(r"\d+", f"refs/tags/{tag}"))))
    numbers = {}
    for found in filter(None, map(shape.fullmatch, refs)):
        numbers[found[0].removeprefix("refs/tags/")] = [int(number) for number in found.groups()]
    highest = max(numbers, key=numbers.__getitem__)
    if numbers[highest] > numbers[tag]:
        return highest
    return None
