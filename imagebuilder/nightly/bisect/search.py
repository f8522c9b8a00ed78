"""Finding what broke a target: first which change between two locks, then which commit."""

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
from imagebuilder.nightly.outcome import CommitSummary
from imagebuilder.store.workspace import Workspace

Answer = Literal["good", "bad", "skip"]


class BisectStep(msgspec.Struct):
    tried: str
    answer: Answer
    reason: str


class Bisected(msgspec.Struct, kw_only=True):
    found: bool = False
    """One change, and where it has commits one commit, explains the failure."""
    summary: str = ""
    changes: list[str] = []
    """The change at fault, or those that could not be told apart."""
    commits: list[CommitSummary] = []
    """Likewise."""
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
    for lock in (good, bad):
        require_complete(lock)
        if lock.target != name:
            raise BadInput(f"one of the locks is of {lock.target}, not of {name}")
    if not mixed_locks.changes(good, bad):
        raise BadInput("the two locks pin the same things", hint="`imagebuilder diff` compares two locks")
    bisection = _Bisection(workspace, project, good, bad, criterion, options)
    if restart:
        bisection.judge.forget()
    bisection.run()
    bisection.result.builds = bisection.judge.builds
    return bisection.result


def first_bad(count: int, ask: Callable[[int], Answer]) -> range:
    """Before 0 all is good, and the last is bad. Several positions remain only where skips hide the edge."""
    low, high, skipped = -1, count - 1, set[int]()
    while untried := [position for position in range(low + 1, high) if position not in skipped]:
        # Commits that do not build come in runs, so after a skip go to the middle of the widest stretch without one.
        edges = [low, *sorted(position for position in skipped if low < position < high), high]
        start, end = max(itertools.pairwise(edges), key=lambda pair: pair[1] - pair[0])
        position = min(untried, key=lambda candidate: abs(2 * candidate - start - end))
        answer = ask(position)
        if answer == "skip":
            skipped.add(position)
        else:
            low, high = (position, high) if answer == "good" else (low, position)
    return range(low + 1, high + 1)


class _Bisection:
    def __init__(
        self, workspace: Workspace, project: Project, good: Lock, bad: Lock, criterion: Criterion, options: BuildOptions
    ) -> None:
        self.workspace, self.project, self.good, self.bad = workspace, project, good, bad
        self.target = project.target(good.target)
        self.upstream = Upstream(workspace, project.root, self.target)
        self.judge = TrialRunner(workspace, project, self.target, (good, bad), criterion, options)
        self.result = Bisected()
        self.fault = Trial("passed")

    def run(self) -> None:
        self._confirm_ends()
        result, every = self.result, mixed_locks.changes(self.good, self.bad)
        if not mixed_locks.separable(self.good, self.bad):
            result.changes, result.summary = (
                every,
                "no single change can be tried alone: the Python or the platform changed",
            )
            return
        span = first_bad(len(every), lambda last: self._ask_with(every[: last + 1]))
        result.changes = [every[position] for position in span]
        if len(span) > 1:
            result.summary = f"no single change can be blamed: {', '.join(result.changes)} cannot be tried apart"
            return
        culprit, context = every[span[0]], every[: span[0]]
        alone = self._ask_with([culprit]) if context else "bad"
        if alone == "good":
            result.changes = [*context, culprit]
            others = " or ".join(context)
            result.summary = (
                f"no single change explains the failure: {culprit} is good alone, and bad together with {others}"
            )
            return
        result.found, result.details = True, self._details(culprit)
        result.summary = f"{culprit} broke it" + (f": {result.details[0]}" if len(result.details) == 1 else "")
        self._find_commit(
            culprit, mixed_locks.hybrid(self.good, self.bad, [culprit] if alone == "bad" else [*context, culprit])
        )

    def _confirm_ends(self) -> None:
        self.fault = self.judge.trial(self.bad)
        if self.fault.reached in ("passed", "untestable"):
            hint = "name what fails: --smoke, --recipe NAME, or a command after --; --restart forgets earlier answers"
            raise Refused("the bad lock does not fail, so there is nothing to find", hint=hint)
        self._note("the bad lock", "bad", self.fault)
        trial = self.judge.trial(self.good)
        if self._note("the good lock", self._answer(trial), trial) != "good":
            raise Refused(f"the good lock fails too: {trial.reason}", hint="--restart forgets earlier answers")

    def _answer(self, trial: Trial) -> Answer:
        """The question is the stage at which the bad lock fails. What does not get that far says nothing."""
        stages = ("build", "verify", "run")
        if trial.reached == self.fault.reached:
            return "bad" if trial.fails_like(self.fault) else "skip"
        if trial.reached == "untestable":
            return "skip" if self.fault.reached == "run" else "good"
        return (
            "good"
            if trial.reached == "passed" or stages.index(trial.reached) > stages.index(self.fault.reached)
            else "skip"
        )

    def _note(self, tried: str, answer: Answer, trial: Trial) -> Answer:
        self.result.steps.append(BisectStep(tried, answer, trial.reason))
        self.workspace.progress.say(f"bisect: {tried}: {answer}")
        return answer

    def _ask_with(self, taken: list[str]) -> Answer:
        trial = self.judge.trial(mixed_locks.hybrid(self.good, self.bad, taken))
        return self._note(f"with the new {', '.join(taken)}", self._answer(trial), trial)

    def _details(self, culprit: str) -> list[str]:
        if culprit == BASE:
            bases = [LockedBase(self.workspace, lock.base, lock.platform).image() for lock in (self.good, self.bad)]
            return [str(difference) for difference in package_differences(*bases)]
        group = {DEPENDENCIES: "package", SYSTEM: "system"}.get(culprit)
        moved = pin_changes(self.good, self.bad)
        return [str(c) for c in moved if (c.group == group if group else (c.group, c.name) == ("component", culprit))]

    def _find_commit(self, name: str, lock: Lock) -> None:
        old, new = (side.components[name].git if name in side.components else None for side in (self.good, self.bad))
        if not (
            old and new and old.commit and new.commit and old.commit != new.commit and name in self.target.components
        ):
            return
        with self.upstream.history(name, new.url, [old.commit, new.commit]) as history:
            fork = history.merge_base(old.commit, new.commit)
            commits = [CommitSummary(*commit) for commit in history.commits(fork, new.commit)] if fork else []
        if fork is None:
            self.result.summary += "; its two commits share no history that can still be fetched"
            return
        # After a force-push, or if its build changed too, the first commit is not known to be good.
        unchanged_build = self.good.components[name].build == lock.components[name].build
        same_patches = self.good.components[name].patches == lock.components[name].patches
        start_is_good = fork == old.commit and unchanged_build and same_patches
        commits = commits if start_is_good else [CommitSummary(fork, "the last commit that both have"), *commits]
        span = first_bad(len(commits), lambda position: self._ask_at(lock, name, commits[position]))
        self.result.commits = [commits[position] for position in span]
        first = self.result.commits[0]
        if len(span) > 1:
            self.result.found = False
            last = self.result.commits[-1]
            between = f"{len(span)} commits from {short(first.id)} to {short(last.id)}"
            self.result.summary = f"{name} broke it in one of the {between}, which cannot be told apart"
        elif first.id == fork:
            self.result.commits = []
            cause = (
                "a change to how it is built"
                if fork == old.commit
                else "the loss of commits that only the good lock has"
            )
            self.result.summary = f"{name} broke it through {cause}: it fails at {short(fork)} already"
        else:
            self.result.summary = f"{name} broke it at {first.id}: {first.subject}"

    def _ask_at(self, lock: Lock, name: str, commit: CommitSummary) -> Answer:
        tried = f"{name} at {short(commit.id)}"
        try:
            moved = mixed_locks.at_commit(self.upstream, self.project, self.target, lock, name, commit.id)
        except (Refused, BadInput) as error:
            # A patch does not apply, or metadata cannot be read. The bad lock got past both, so this is not its fault.
            return self._note(tried, "skip", Trial("untestable", error.message))
        trial = self.judge.trial(moved)
        return self._note(tried, self._answer(trial), trial)
