"""Finds what makes a lock fail, where each try has a plain answer."""

from __future__ import annotations

import itertools
from collections.abc import Callable

from imagebuilder.common.digests import short
from imagebuilder.common.errors import BadInput, Refused, Unavailable
from imagebuilder.lock.commit_ranges import CommitSummary
from imagebuilder.model.lock import Lock
from imagebuilder.nightly.bisect import mixed_locks
from imagebuilder.nightly.bisect.findings import Answer, BisectStep, Inquiry
from imagebuilder.nightly.bisect.trials import Trial, TrialRunner

_STAGES = ("build", "verify", "run")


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


class FailureSearch:
    """One search. It writes what it finds into the inquiry's result."""

    def __init__(self, inquiry: Inquiry, runner: TrialRunner) -> None:
        self.inquiry = inquiry
        self.runner = runner
        self.fault = Trial("passed")
        """How the bad lock fails, once that has been tried."""
        self.latest: dict[Answer, tuple[str, Lock]] = {}
        """The last lock that got each answer, with its name. The conclusion rests on those."""

    def run(self) -> None:
        """Find the change, and then the commit."""
        self._confirm_ends()
        if not mixed_locks.separable(self.inquiry.good, self.inquiry.bad):
            self.inquiry.blame_all()
            return
        result = self.inquiry.result
        every = self.inquiry.changes
        span = first_bad(len(every), lambda last: self._ask_with(every[: last + 1]))
        result.changes = [every[position] for position in span]
        if len(span) > 1:
            result.summary = f"no single change can be blamed: {', '.join(result.changes)} cannot be tried apart"
        else:
            self._blame(every[span[0]], earlier=every[: span[0]])
        if self.fault.reached == "run":
            self._confirm_edge()

    def _confirm_ends(self) -> None:
        """Refuse unless the bad lock fails, and the good one does not."""
        self.fault = self.runner.trial(self.inquiry.bad)
        if self.fault.reached in ("passed", "untestable"):
            hint = "name what fails: --smoke, --recipe NAME, or a command after --; --restart forgets earlier answers"
            raise Refused("the bad lock does not fail, so there is nothing to find", hint=hint)
        self._ask("the bad lock", self.inquiry.bad)
        if self._ask("the good lock", self.inquiry.good) != "good":
            reason = self.inquiry.result.steps[-1].reason
            raise Refused(f"the good lock fails too: {reason}", hint="--restart forgets earlier answers")

    def _confirm_edge(self) -> None:
        """Run both sides of the edge again, the good one last: a machine that has gone bad fails every lock."""
        for expected in ("bad", "good"):
            tried, lock = self.latest[expected]
            trial = self.runner.retry(lock)
            answer = self._answer(trial)
            self.inquiry.note(BisectStep(f"{tried}, again", answer, trial.reason))
            if answer != expected:
                self.runner.forget_failed_runs()
                now = trial.reason or "it passes"
                raise Unavailable(
                    f"no commit is blamed: {tried} was {expected}, and is no longer: {now}",
                    hint="the machine or the test is unsteady; mend that and repeat the command, "
                    "which tries again every lock whose run failed",
                )

    def _blame(self, culprit: str, earlier: list[str]) -> None:
        """Check that the change fails without the earlier ones, with which it was tried, and find its commit."""
        taken = [culprit]
        if earlier:
            alone = self._ask_with([culprit])
            if alone == "good":
                self.inquiry.result.changes = [*earlier, culprit]
                self.inquiry.result.summary = (
                    f"no single change explains the failure: {culprit} is good alone, "
                    f"and bad together with {' or '.join(earlier)}"
                )
                return
            if alone == "skip":
                taken = [*earlier, culprit]
        lock = self.inquiry.mix(taken)
        if path := self.inquiry.blame_change(culprit, lock):
            span = first_bad(len(path.commits), lambda position: self._ask_at(lock, culprit, path.commits[position]))
            self.inquiry.blame_commits(culprit, path, [path.commits[position] for position in span])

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

    def _ask(self, tried: str, lock: Lock) -> Answer:
        trial = self.runner.trial(lock)
        answer = self._answer(trial)
        self.inquiry.note(BisectStep(tried, answer, trial.reason))
        self.latest[answer] = (tried, lock)
        return answer

    def _ask_with(self, taken: list[str]) -> Answer:
        return self._ask(f"with the new {', '.join(taken)}", self.inquiry.mix(taken))

    def _ask_at(self, lock: Lock, name: str, commit: CommitSummary) -> Answer:
        tried = f"{name} at {short(commit.id)}"
        try:
            moved = self.inquiry.at_commit(lock, name, commit.id)
        except (Refused, BadInput) as error:
            # A patch does not apply, or metadata cannot be read. The bad lock got past both, so this is not its fault.
            self.inquiry.note(BisectStep(tried, "skip", error.message))
            return "skip"
        return self._ask(tried, moved)
