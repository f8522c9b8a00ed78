"""What a bisection found, and what both kinds of bisection know of the two locks."""

from __future__ import annotations

from typing import Literal, NamedTuple

import msgspec

from imagebuilder.common.digests import short
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.image.base import LockedBase
from imagebuilder.inspect.differences import package_differences
from imagebuilder.lock.commit_ranges import CommitSummary, moved_commits
from imagebuilder.lock.moves import BASE, SYSTEM
from imagebuilder.model.lock import Lock
from imagebuilder.model.lock_changes import pin_changes
from imagebuilder.model.manifest import DEPENDENCIES
from imagebuilder.model.project import Project
from imagebuilder.nightly.bisect import mixed_locks
from imagebuilder.store.workspace import Workspace

Answer = Literal["good", "bad", "skip"]
# The group of `pin_changes` for each change that is no component.
_GROUPS = {DEPENDENCIES: "package", SYSTEM: "system"}


class BisectStep(msgspec.Struct):
    """One lock that was tried, and how it did."""

    tried: str
    answer: Literal[Answer, "measured"]
    reason: str


class Slowdown(msgspec.Struct, kw_only=True):
    """What the runs say of a slowdown. Sizes are fractions."""

    series: str
    """The metric and cell that the search followed."""
    size: float
    """Across what is blamed."""
    overall: float
    """From the good lock to the bad one."""
    sure: float
    """The probability that it begins within what is blamed."""
    runs: int
    unsteady: bool
    """The machine changed its speed during the search, which was allowed for."""


class Bisected(msgspec.Struct, kw_only=True):
    """What a bisection found. This is the output of `bisect --json`."""

    found: bool = False
    """One change, and where it has commits one commit, explains the failure."""
    summary: str = ""
    changes: list[str] = []
    """The change at fault, or those that could not be told apart."""
    commits: list[CommitSummary] = []
    """The commit at fault, or those that could not be told apart."""
    details: list[str] = []
    """The pins that moved within that change; for the base, its packages."""
    builds: int = 0
    """In this command. What an earlier one tried is not tried again."""
    steps: list[BisectStep] = []
    slowdown: Slowdown | None = None


class CommitPath(NamedTuple):
    """The commits by which a component may have gone bad, oldest first. The last is the bad lock's."""

    commits: list[CommitSummary]
    fork: str
    is_rewritten: bool


class Inquiry:
    """Two locks under examination. `verb` says what the culprit did to the target, such as "broke it"."""

    def __init__(self, workspace: Workspace, project: Project, good: Lock, bad: Lock, verb: str) -> None:
        self.workspace = workspace
        self.project = project
        self.good = good
        self.bad = bad
        self.verb = verb
        self.target = project.target(good.target)
        self.upstream = Upstream(workspace, project.root, self.target)
        self.changes = mixed_locks.changes(good, bad)
        self.result = Bisected()

    def note(self, step: BisectStep) -> None:
        """Record a step, and show it."""
        self.result.steps.append(step)
        self.workspace.progress.say(f"bisect: {step.tried}: {step.answer}")

    def mix(self, taken: list[str]) -> Lock:
        """Return the good lock with these changes."""
        return mixed_locks.mix(self.good, self.bad, taken)

    def at_commit(self, lock: Lock, name: str, commit: str) -> Lock:
        """Return the lock with one component at another commit."""
        return mixed_locks.at_commit(self.upstream, self.project, self.target, lock, name, commit)

    def blame_all(self) -> None:
        """Conclude that the locks cannot be mixed."""
        self.result.changes = self.changes
        self.result.summary = "no single change can be tried alone: the Python or the platform changed"

    def blame_change(self, culprit: str, lock: Lock) -> CommitPath | None:
        """Conclude that one change is at fault, and return its commits if it has any. `lock` has the change."""
        result = self.result
        result.found = True
        result.changes = [culprit]
        result.details = self._details(culprit)
        result.summary = f"{culprit} {self.verb}"
        if len(result.details) == 1:
            result.summary += f": {result.details[0]}"

        moved = moved_commits(self.good, self.bad, culprit)
        if not moved or culprit not in self.target.components:
            return None
        with self.upstream.history(culprit, moved.url, [moved.before, moved.after]) as history:
            fork = history.merge_base(moved.before, moved.after)
            if fork is None:
                result.summary += "; its two commits share no history that can still be fetched"
                return None
            commits = [CommitSummary(*commit) for commit in history.commits(fork, moved.after)]
        # After a force-push, or if its build changed too, the commit where the two part is not known to be good.
        if fork != moved.before or not self._is_built_as_before(culprit, lock):
            commits.insert(0, CommitSummary(fork, "the last commit that both have"))
        return CommitPath(commits, fork, is_rewritten=fork != moved.before)

    def blame_commits(self, name: str, path: CommitPath, suspects: list[CommitSummary]) -> None:
        """Conclude that it is one of these commits."""
        result = self.result
        first = suspects[0]
        if len(suspects) > 1:
            result.found = False
            result.commits = suspects
            between = f"{len(suspects)} commits from {short(first.id)} to {short(suspects[-1].id)}"
            result.summary = f"{name} {self.verb} in one of the {between}, which cannot be told apart"
        elif first.id == path.fork:
            cause = "a change to how it is built"
            if path.is_rewritten:
                cause = "the loss of commits that only the good lock has"
            result.summary = f"{name} {self.verb} through {cause}: it is bad at {short(path.fork)} already"
        else:
            result.commits = suspects
            result.summary = f"{name} {self.verb} at {first.id}: {first.subject}"

    def _details(self, culprit: str) -> list[str]:
        """Return the pins that moved within the change or, for the base, its packages."""
        if culprit == BASE:
            old = LockedBase(self.workspace, self.good.base, self.good.platform).image()
            new = LockedBase(self.workspace, self.bad.base, self.bad.platform).image()
            return [str(difference) for difference in package_differences(old, new)]
        moved = pin_changes(self.good, self.bad)
        if culprit in _GROUPS:
            return [str(change) for change in moved if change.group == _GROUPS[culprit]]
        return [str(change) for change in moved if change.group == "component" and change.name == culprit]

    def _is_built_as_before(self, name: str, lock: Lock) -> bool:
        old = self.good.components[name]
        new = lock.components[name]
        return old.build == new.build and old.patches == new.patches
