"""Bisection under noise: where to run next, and when to stop.

Position 0 is the good end and `last` the bad one. The culprit is the first slow position.
"""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Literal

import msgspec

from imagebuilder.noise.history import Noise
from imagebuilder.noise.scale import Tolerance

if TYPE_CHECKING:
    from imagebuilder.noise.posterior import Posterior

# The model is not the machine, so a search goes further than it ever claims.
_ENOUGH = 0.998
_MOST_CLAIMED = 0.99
DEFAULT_MOST_BISECT_RUNS = 60
LEAST_TO_BLAME = 8
"""Fewer runs say too little of the noise: two stalls of one end would look like a step."""
_LEAST_AT_EACH_END = 2
_LEAST_AT_EACH_EDGE = 2
# The good end runs again after this many other runs, so that a change of the machine shows.
_CONTROL_EVERY = 8
_NOTHING_TO_FIND = 0.01


class Reading(msgspec.Struct, frozen=True):
    """One run's figure."""

    position: int
    value: float


class Track(msgspec.Struct, frozen=True):
    """One metric of one cell: its readings in the order in which they ran."""

    name: str
    tolerance: Tolerance
    readings: Sequence[Reading]
    history: Noise | None = None


class Located(msgspec.Struct, frozen=True):
    """The end of a search. It is `located` if further runs could not narrow `span`."""

    answer: Literal["located", "unsure", "no slowdown"]
    span: range
    sure: float = 0.0
    """The probability that the slowdown begins within `span`, at least. Zero if the runs do not show one."""
    track: str = ""
    slowdown: float = 0.0
    """Across `span`, as a fraction."""
    overall: float = 0.0
    """From end to end."""
    unsteady: bool = False
    """The machine most likely changed its speed meanwhile. That is allowed for."""


def advise(
    tracks: Sequence[Track], last: int, skipped: Collection[int] = (), *, out_of_runs: bool = False, least_runs: int = 0
) -> int | Located:
    """Return the position to run next, or the answer. With `out_of_runs`, always the answer.

    It follows the track that is most surely slower. Positions in `skipped` cannot be run.
    It locates nothing in fewer than `least_runs`.
    """
    from imagebuilder.noise.posterior import posterior

    ready = [track for track in tracks if _lacking_end(track, last) is None]
    if not ready:
        if out_of_runs:
            return Located("unsure", range(1, last + 1))
        if not tracks:
            return 0
        return _lacking_end(tracks[0], last) or 0

    searches = []
    for track in ready:
        positions = [reading.position for reading in track.readings]
        costs = [track.tolerance.cost(reading.value) for reading in track.readings]
        belief = posterior(positions, costs, last, track.history, track.tolerance.limit / 2, len(tracks))
        searches.append(_Search(track, belief, last, skipped))
    suspects = [search for search in searches if search.belief.matters >= _NOTHING_TO_FIND]
    if not suspects:
        if len(ready) < len(tracks) and not out_of_runs:
            return next(end for track in tracks if (end := _lacking_end(track, last)) is not None)
        if len(ready) < len(tracks):
            return Located("unsure", range(1, last + 1))
        return Located("no slowdown", range(0))
    return max(suspects, key=lambda search: search.belief.log_odds).advise(out_of_runs, least_runs)


def _lacking_end(track: Track, last: int) -> int | None:
    """The end that needs a run before anything can be said, in the order good, bad, bad, good."""
    runs = Counter(reading.position for reading in track.readings)
    if not runs[0]:
        return 0
    return next((end for end in (last, 0) if runs[end] < _LEAST_AT_EACH_END), None)


class _Search:
    """One track's runs, and what follows from them."""

    def __init__(self, track: Track, belief: Posterior, last: int, skipped: Collection[int]) -> None:
        self.track = track
        self.belief = belief
        self.last = last
        self.skipped = skipped
        self.runnable = [position for position in range(last + 1) if position not in skipped]
        self.costs: dict[int, list[float]] = {}
        for reading, cost in zip(track.readings, belief.steadied.tolist(), strict=True):
            self.costs.setdefault(reading.position, []).append(cost)

    def advise(self, out_of_runs: bool, least_runs: int) -> int | Located:
        likeliest = int(self.belief.first_slow.argmax())
        before = max(position for position in self.runnable if position < likeliest)
        after = min(position for position in self.runnable if position >= likeliest)
        is_sure = self._chance(before, after) >= _ENOUGH
        thin = [edge for edge in (after, before) if self._runs(edge) < _LEAST_AT_EACH_EDGE]
        has_enough = not thin and len(self.track.readings) >= least_runs
        if is_sure and has_enough and self._holds_the_step(before, after):
            return self._located("located", before, after)
        if out_of_runs:
            return self._located("unsure", *self._widened(before, after))
        if all(reading.position != 0 for reading in self.track.readings[-_CONTROL_EVERY:]):
            return 0
        if is_sure:
            return min(thin or (before, after, self.last, 0), key=self._runs)
        return max(self.runnable, key=self._worth)

    def _runs(self, position: int) -> int:
        return len(self.costs.get(position, ()))

    def _chance(self, before: int, after: int) -> float:
        return float(self.belief.first_slow[before + 1 : after + 1].sum())

    def _step(self, before: int, after: int) -> float:
        return statistics.fmean(self.costs[after]) - statistics.fmean(self.costs[before])

    def _worth(self, position: int) -> float:
        """Commits that do not build come in runs, so a position near one is worth less."""
        worth = float(self.belief.worth[position])
        if not self.skipped or position in self.costs:
            return worth
        return worth * (1 - 0.5 / min(abs(position - skip) for skip in self.skipped))

    def _holds_the_step(self, before: int, after: int) -> bool:
        """Whether runs at these very positions differ by much of the whole.

        The probabilities assume one step, and would pick some commit out of a slow creep.
        """
        limit = self.track.tolerance.limit
        needed = min(max(self._step(0, self.last), limit) / 2, limit)
        return self._step(before, after) >= needed

    def _widened(self, before: int, after: int) -> tuple[int, int]:
        """A stretch between measured positions that surely holds the slowdown, or else all."""
        stretches = [
            (start, end)
            for start in self.costs
            for end in self.costs
            if start <= before and after <= end and self._chance(start, end) >= _ENOUGH
        ]
        whole = self._step(0, self.last)
        fitting = [ends for ends in stretches if self._step(*ends) >= 0.75 * whole]
        return min(fitting, key=lambda ends: ends[1] - ends[0], default=(0, self.last))

    def _located(self, answer: Literal["located", "unsure"], before: int, after: int) -> Located:
        if self._chance(before, after) < _ENOUGH:  # Not even that the two ends differ.
            return Located("unsure", range(1, self.last + 1))
        tolerance = self.track.tolerance
        return Located(
            answer,
            range(before + 1, after + 1),
            sure=_MOST_CLAIMED,
            track=self.track.name,
            slowdown=tolerance.slowdown(self._step(before, after)),
            overall=tolerance.slowdown(self._step(0, self.last)),
            unsteady=self.belief.unsteady > 0.9,
        )
