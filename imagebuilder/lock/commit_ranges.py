"""The commits that lie between two pins of a repository."""

from __future__ import annotations

import contextlib

import msgspec

from imagebuilder.common.errors import Unavailable
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.model.lock import Lock
from imagebuilder.tools.parallel import each

_COMMITS_LISTED = 20


class CommitSummary(msgspec.Struct):
    """A commit, as a report names it."""

    id: str
    subject: str


class CommitRange(msgspec.Struct, kw_only=True):
    """The commits by which one component moved."""

    component: str
    url: str
    before: str
    after: str
    count: int | None = None
    """None if the history could not be read."""
    rewritten: bool = False
    """`before` is no ancestor of `after`, as after a force-push."""
    newest: list[CommitSummary] = []

    @property
    def remark(self) -> str:
        """How far apart the two ends are."""
        if self.count is None:
            remark = "history out of reach"
        elif self.count == 1:
            remark = "1 commit"
        else:
            remark = f"{self.count} commits"
        if self.rewritten:
            remark += ", and the branch was rewritten"
        return remark


def commit_ranges(upstream: Upstream, before: Lock, after: Lock) -> list[CommitRange]:
    """Return the commits between the two locks, for each component whose commit moved."""
    ranges = filter(None, (moved_commits(before, after, name) for name in after.components))
    return each(lambda moved: with_history(upstream, moved), ranges)


def moved_commits(before: Lock, after: Lock, name: str) -> CommitRange | None:
    """Return the component's two commits, if both locks take it from git and they differ."""
    if name not in before.components or name not in after.components:
        return None
    old = before.components[name].git
    new = after.components[name].git
    if not (old and old.commit and new and new.commit) or old.commit == new.commit:
        return None
    return CommitRange(component=name, url=new.url, before=old.commit, after=new.commit)


def with_history(upstream: Upstream, moved: CommitRange) -> CommitRange:
    """Fill in the commits between a range's ends. If they are out of reach, the ends are still worth reporting."""
    ends = [moved.before, moved.after]
    with contextlib.suppress(Unavailable), upstream.history(moved.component, moved.url, ends) as history:
        commits = history.commits(moved.before, moved.after)
        moved.rewritten = history.merge_base(moved.before, moved.after) != moved.before
        moved.count = len(commits)
        moved.newest = [CommitSummary(*commit) for commit in reversed(commits[-_COMMITS_LISTED:])]
    return moved
