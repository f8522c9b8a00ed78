"""Finds what broke a target: first which change between two locks, then which commit."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Literal

import msgspec

from imagebuilder.build.options import BuildOptions
from imagebuilder.common.digests import short
from imagebuilder.common.errors import BadInput, Refused
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.image.base import LockedBase
from imagebuilder.inspect.differences import package_differences
from imagebuilder.lock.moves import BASE, SYSTEM
from imagebuilder.model.freshness import require_complete
from imagebuilder.model.lock import Lock
from imagebuilder.model.lock_changes import pin_changes
from imagebuilder.model.manifest import DEPENDENCIES
from imagebuilder.model.project import Project
from imagebuilder.nightly.bisect import mixed_locks
from imagebuilder.nightly.bisect.trials import Trial, TrialRunner
from imagebuilder.nightly.criterion import Criterion
from imagebuilder.nightly.follow import moved_commits
from imagebuilder.nightly.outcome import CommitRange, CommitSummary
from imagebuilder.store.workspace import Workspace

Answer = Literal["good", "bad", "skip"]
_STAGES = ("build", "verify", "run")
# The group of `pin_changes` for each change that is no component.
_GROUPS = {DEPENDENCIES: "package", SYSTEM: "system"}


class BisectStep(msgspec.Struct):
    """One lock that was tried, and how it did."""

    tried: str
    answer: Answer
    reason: str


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


def bisect(
    workspace: Workspace,
    project: Project,
    name: str,
    good: Lock,
    bad: Lock,
    criterion: Criterion,
    options: BuildOptions,
    *,
    restart: bool = False,
) -> Bisected:
    """Find what makes the bad lock fail. Earlier answers are reused, unless `restart` is set."""
    for lock in (good, bad):
        require_complete(lock)
        if lock.target != name:
            raise BadInput(f"one of the locks is of {lock.target}, not of {name}")
    if not mixed_locks.changes(good, bad):
        raise BadInput("the two locks pin the same things", hint="`imagebuilder diff` compares two locks")
    bisection = _Bisection(workspace, project, good, bad, criterion, options)
    if restart:
        bisection.runner.forget()
    bisection.run()
    bisection.result.builds = bisection.runner.builds
    return bisection.result


def first_bad(count: int, ask: Callable[[int], Answer]) -> range:
    """Return the positions that may be the first bad one: several only where skips hide the edge.

    All is taken to be good before position 0, and the last position to be bad.
    """
    last_good = -1
    known_bad = count - 1
    skipped: set[int] = set()
    while True:
        position = _next_to_try(last_good, known_bad, skipped)
        if position is None:
            return range(last_good + 1, known_bad + 1)
        answer = ask(position)
        if answer == "skip":
            skipped.add(position)
        elif answer == "good":
            last_good = position
        else:
            known_bad = position


def _next_to_try(good: int, bad: int, skipped: set[int]) -> int | None:
    """Return the middle of the widest stretch with no skip, since commits that do not build come in runs."""
    edges = [good, *sorted(position for position in skipped if good < position < bad), bad]
    start, end = max(itertools.pairwise(edges), key=lambda pair: pair[1] - pair[0])
    if end - start <= 1:
        return None
    return (start + end) // 2


class _Bisection:
    """One search. It writes what it finds into `result`."""

    def __init__(
        self, workspace: Workspace, project: Project, good: Lock, bad: Lock, criterion: Criterion, options: BuildOptions
    ) -> None:
        self.workspace = workspace
        self.project = project
        self.good = good
        self.bad = bad
        self.target = project.target(good.target)
        self.upstream = Upstream(workspace, project.root, self.target)
        self.runner = TrialRunner(workspace, project, self.target, (good, bad), criterion, options)
        self.result = Bisected()
        self.fault = Trial("passed")
        """How the bad lock fails, once that has been tried."""

    def run(self) -> None:
        self._confirm_ends()
        result = self.result
        every = mixed_locks.changes(self.good, self.bad)
        if not mixed_locks.separable(self.good, self.bad):
            result.changes = every
            result.summary = "no single change can be tried alone: the Python or the platform changed"
            return
        span = first_bad(len(every), lambda last: self._ask_with(every[: last + 1]))
        result.changes = [every[position] for position in span]
        if len(span) > 1:
            result.summary = f"no single change can be blamed: {', '.join(result.changes)} cannot be tried apart"
            return
        self._blame(every[span[0]], earlier=every[: span[0]])

    def _confirm_ends(self) -> None:
        """Refuse unless the bad lock fails, and the good one does not."""
        self.fault = self.runner.trial(self.bad)
        if self.fault.reached in ("passed", "untestable"):
            hint = "name what fails: --smoke, --recipe NAME, or a command after --; --restart forgets earlier answers"
            raise Refused("the bad lock does not fail, so there is nothing to find", hint=hint)
        self._note("the bad lock", "bad", self.fault)
        trial = self.runner.trial(self.good)
        answer = self._answer(trial)
        self._note("the good lock", answer, trial)
        if answer != "good":
            raise Refused(f"the good lock fails too: {trial.reason}", hint="--restart forgets earlier answers")

    def _blame(self, culprit: str, earlier: list[str]) -> None:
        """Check that the change fails without the earlier ones, with which it was tried, and find its commit."""
        result = self.result
        taken = [culprit]
        if earlier:
            alone = self._ask_with([culprit])
            if alone == "good":
                result.changes = [*earlier, culprit]
                result.summary = (
                    f"no single change explains the failure: {culprit} is good alone, "
                    f"and bad together with {' or '.join(earlier)}"
                )
                return
            if alone == "skip":
                taken = [*earlier, culprit]
        result.found = True
        result.details = self._details(culprit)
        result.summary = f"{culprit} broke it"
        if len(result.details) == 1:
            result.summary += f": {result.details[0]}"

        moved = moved_commits(self.good, self.bad, culprit)
        if moved and culprit in self.target.components:
            self._find_commit(moved, mixed_locks.mix(self.good, self.bad, taken))

    def _answer(self, trial: Trial) -> Answer:
        """Say how a trial did at the stage where the bad lock fails. One that did not get there says nothing."""
        if trial.reached == self.fault.reached:
            if trial.fails_like(self.fault):
                return "bad"
            return "skip"
        if trial.reached == "passed":
            return "good"
        stage = trial.reached
        if stage == "untestable":
            stage = "run"
        if _STAGES.index(stage) > _STAGES.index(self.fault.reached):
            return "good"
        return "skip"

    def _note(self, tried: str, answer: Answer, trial: Trial) -> None:
        self.result.steps.append(BisectStep(tried, answer, trial.reason))
        self.workspace.progress.say(f"bisect: {tried}: {answer}")

    def _ask(self, tried: str, lock: Lock) -> Answer:
        trial = self.runner.trial(lock)
        answer = self._answer(trial)
        self._note(tried, answer, trial)
        return answer

    def _ask_with(self, taken: list[str]) -> Answer:
        lock = mixed_locks.mix(self.good, self.bad, taken)
        return self._ask(f"with the new {', '.join(taken)}", lock)

    def _ask_at(self, lock: Lock, name: str, commit: CommitSummary) -> Answer:
        tried = f"{name} at {short(commit.id)}"
        try:
            moved = mixed_locks.at_commit(self.upstream, self.project, self.target, lock, name, commit.id)
        except (Refused, BadInput) as error:
            # A patch does not apply, or metadata cannot be read. The bad lock got past both, so this is not its fault.
            self._note(tried, "skip", Trial("untestable", error.message))
            return "skip"
        return self._ask(tried, moved)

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

    def _find_commit(self, moved: CommitRange, lock: Lock) -> None:
        """Search the component's history. `lock` fails, and has the component at its newer commit."""
        name = moved.component
        with self.upstream.history(name, moved.url, [moved.before, moved.after]) as history:
            fork = history.merge_base(moved.before, moved.after)
            if fork is None:
                self.result.summary += "; its two commits share no history that can still be fetched"
                return
            commits = [CommitSummary(*commit) for commit in history.commits(fork, moved.after)]
        # After a force-push, or if its build changed too, the commit where the two part is not known to be good.
        if fork != moved.before or not self._is_built_as_before(name, lock):
            commits.insert(0, CommitSummary(fork, "the last commit that both have"))
        span = first_bad(len(commits), lambda position: self._ask_at(lock, name, commits[position]))
        self._conclude(moved, fork, [commits[position] for position in span])

    def _is_built_as_before(self, name: str, lock: Lock) -> bool:
        old = self.good.components[name]
        new = lock.components[name]
        return old.build == new.build and old.patches == new.patches

    def _conclude(self, moved: CommitRange, fork: str, suspects: list[CommitSummary]) -> None:
        result = self.result
        name = moved.component
        first = suspects[0]
        if len(suspects) > 1:
            result.found = False
            result.commits = suspects
            between = f"{len(suspects)} commits from {short(first.id)} to {short(suspects[-1].id)}"
            result.summary = f"{name} broke it in one of the {between}, which cannot be told apart"
        elif first.id == fork:
            cause = "the loss of commits that only the good lock has"
            if fork == moved.before:
                cause = "a change to how it is built"
            result.summary = f"{name} broke it through {cause}: it fails at {short(fork)} already"
        else:
            result.commits = suspects
            result.summary = f"{name} broke it at {first.id}: {first.subject}"
