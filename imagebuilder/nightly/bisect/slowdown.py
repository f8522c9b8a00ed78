"""Finds what makes a lock slower, where every run is noisy."""

from __future__ import annotations

from functools import partial

from imagebuilder.common.digests import short
from imagebuilder.common.errors import Refused, Unavailable
from imagebuilder.nightly.bisect import mixed_locks
from imagebuilder.nightly.bisect.findings import CommitPath, Inquiry, Slowdown
from imagebuilder.nightly.bisect.probes import Prober, Station
from imagebuilder.noise.bisection import LEAST_TO_BLAME, Located, advise

_GOOD, _BAD = "the good lock", "the bad lock"
_GO_ON = "a larger --max-runs goes on from here"


class BadLockFails(Exception):
    """The bad lock is not slow but broken, which is a question for the plain search."""


class SlowdownSearch:
    """One search. It writes what it finds into the inquiry's result."""

    def __init__(self, inquiry: Inquiry, prober: Prober, most_runs: int) -> None:
        self.inquiry = inquiry
        self.prober = prober
        self.most_runs = most_runs
        self.stations = [Station(_GOOD, lambda: inquiry.good)]
        """The good lock, with ever more of the changes."""
        if mixed_locks.separable(inquiry.good, inquiry.bad):
            for count in range(1, len(inquiry.changes)):
                taken = inquiry.changes[:count]
                self.stations.append(Station(f"with the new {', '.join(taken)}", partial(inquiry.mix, taken)))
        self.stations.append(Station(_BAD, lambda: inquiry.bad))

    def run(self) -> None:
        """Find the change, and then the commit."""
        inquiry = self.inquiry
        if self.prober.journal.runs:
            # Only a run can tell whether the nodes still have the inputs of the earlier ones.
            self._probe_end(self.stations[0])
        change = self._search(self.stations)
        if change.answer == "no slowdown":
            hint = "`imagebuilder compare` shows the figures; --restart forgets earlier runs"
            raise Refused("the bad lock is not slower by half the margin, so there is nothing to find", hint=hint)
        if not change.sure:
            runs = len(self.prober.journal.runs)
            raise Unavailable(f"{runs} runs do not show whether the bad lock is slower", hint=_GO_ON)

        commit = None
        if not mixed_locks.separable(inquiry.good, inquiry.bad):
            inquiry.blame_all()
        elif len(change.span) > 1:
            inquiry.result.changes = [inquiry.changes[position - 1] for position in change.span]
            inquiry.result.summary = f"no single change can be blamed: it is among {', '.join(inquiry.result.changes)}"
        else:
            commit = self._blame(change.span[0])
        self._conclude(change, commit)

    def _blame(self, position: int) -> Located | None:
        """Search the commits of the change that this station adds, between it and the station before."""
        culprit = self.inquiry.changes[position - 1]
        before, after = self.stations[position - 1 : position + 1]
        lock = after.lock()
        path = self.inquiry.blame_change(culprit, lock)
        if path is None:
            self._search_to_blame(culprit, [before, after])
            return None
        between = [
            Station(f"{culprit} at {short(commit.id)}", partial(self.inquiry.at_commit, lock, culprit, commit.id))
            for commit in path.commits[:-1]
        ]
        located = self._search_to_blame(culprit, [before, *between, after])
        self._blame_commits(culprit, path, located)
        return located

    def _search_to_blame(self, culprit: str, stations: list[Station]) -> Located:
        """Search within a change that seemed slower. Refuse to blame it unless the runs still say so."""
        located = self._search(stations, LEAST_TO_BLAME)
        if not located.sure:
            message = f"no commit is blamed: {culprit} seemed slower, and later runs do not bear that out"
            raise Unavailable(message, hint=f"{_GO_ON}; --restart forgets earlier runs")
        return located

    def _blame_commits(self, name: str, path: CommitPath, located: Located) -> None:
        suspects = [path.commits[position - 1] for position in located.span]
        self.inquiry.blame_commits(name, path, suspects)
        if located.answer == "unsure" and len(suspects) > 1:
            between = f"{len(suspects)} commits from {short(suspects[0].id)} to {short(suspects[-1].id)}"
            self.inquiry.result.summary = f"{name} slowed it in one or several of the {between}"

    def _conclude(self, change: Located, commit: Located | None) -> None:
        result = self.inquiry.result
        last = commit or change
        sure = change.sure
        if commit:
            sure *= commit.sure
        runs = len(self.prober.journal.runs)
        unsteady = change.unsteady or last.unsteady
        result.slowdown = Slowdown(
            series=last.track, size=last.slowdown, overall=change.overall, sure=sure, runs=runs, unsteady=unsteady
        )
        remarks = [
            f"{last.track} is {last.slowdown:.1%} worse there, and {change.overall:.1%} from end to end",
            f"{sure:.0%} sure after {runs} runs",
        ]
        if unsteady:
            remarks.append("the machine changed its speed meanwhile, which is allowed for")
        if last.answer == "unsure" and not result.found:
            remarks.append(_GO_ON)
        result.summary += f" ({'; '.join(remarks)})"

    def _search(self, stations: list[Station], least_runs: int = 0) -> Located:
        """Measure where the runs so far advise, until there is an answer."""
        last = len(stations) - 1
        while True:
            skipped = {
                position for position in range(1, last) if stations[position].name in self.prober.journal.skipped
            }
            out_of_runs = self.prober.runs_at(*stations) >= self.most_runs
            tracks = self.prober.tracks(stations)
            advice = advise(tracks, last, skipped, out_of_runs=out_of_runs, least_runs=least_runs)
            if isinstance(advice, Located):
                return advice
            station = stations[advice]
            if advice in (0, last):
                self._probe_end(station)
            elif reason := self.prober.probe(station):
                # A machine that has gone bad fails every lock, and then this one is not to be skipped.
                self._probe_end(stations[0])
                self.prober.skip(station, reason)

    def _probe_end(self, station: Station) -> None:
        reason = self.prober.probe(station)
        if reason is None:
            return
        if self.prober.runs_at(station):
            hint = "the machine or the benchmark is unsteady; mend that, and the same command goes on"
            raise Unavailable(f"no commit is blamed: {station.name} ran before, and now fails: {reason}", hint=hint)
        if station.name == _BAD:
            raise BadLockFails
        raise Refused(f"{station.name} cannot be measured: {reason}")
