"""What the summaries of all serving clients have in common, and how one is judged.

A request has failed if the client says so, and also if its answer is empty or far shorter than the server was told to
make it. The clients count those as successes.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from imagebuilder.model.result import Measurement

SHORTEST_SHARE = 0.5
"""Of the length that was insisted on. A client that counts with its own tokenizer is never this far off."""


class Unfinished(NamedTuple):
    """A request that the client took for a success, with the tokens that it added to the totals for it."""

    input_tokens: float
    output_tokens: float


@dataclass
class Summary:
    measurement: Measurement
    causes: list[str] = field(default_factory=list)
    """Why requests failed, as far as the client tells."""
    problems: list[str] = field(default_factory=list)
    """What is wrong with it, however few requests failed."""
    advice: str = "it does not say how many were sent"
    """Why the failures cannot be counted, if they cannot."""

    def take_out(self, unfinished: Sequence[Unfinished]) -> None:
        """Count these as failed, and leave them out of the totals and the rates."""
        measured = self.measurement
        if not unfinished or not measured.completed:
            return
        count = min(len(unfinished), measured.completed)
        lost_in, lost_out = map(sum, zip(*unfinished, strict=True))
        self.take_out_tokens(lost_in, lost_out)
        measured.requests_per_s = _reduced(measured.requests_per_s, count, measured.completed)
        measured.completed -= count
        if measured.failed is not None:
            measured.failed += count
        self.causes.insert(0, f"{count} answers were empty or cut short")

    def take_out_tokens(self, lost_in: float, lost_out: float) -> None:
        """Leave these out of the totals and the rates."""
        measured = self.measurement
        total = (measured.input_tokens or 0) + (measured.output_tokens or 0)
        measured.output_tokens_per_s = _reduced(measured.output_tokens_per_s, lost_out, measured.output_tokens)
        measured.total_tokens_per_s = _reduced(measured.total_tokens_per_s, lost_in + lost_out, total)
        if measured.input_tokens is not None:
            measured.input_tokens = max(measured.input_tokens - lost_in, 0)
        if measured.output_tokens is not None:
            measured.output_tokens = max(measured.output_tokens - lost_out, 0)

    def judged(self, max_failed: float, least_tokens: int | None) -> list[str]:
        """Each reason why the measurement is no success."""
        found = filter(None, [self._shortcoming(max_failed, least_tokens), *self.problems])
        return [f"{self.measurement.source}: {problem}" for problem in found]

    def _shortcoming(self, max_failed: float, least_tokens: int | None) -> str | None:
        measured = self.measurement
        # A client's error is often a whole traceback, whose last line says what happened.
        lines = [cause.strip().splitlines()[-1][:300] for cause in self.causes if cause.strip()]
        cause = f": {'; '.join(lines)}" if lines else ""
        if measured.completed is None:
            return "it does not say how many requests succeeded"
        if not measured.completed:
            return f"no request succeeded{cause}"
        if measured.failed is None:
            return f"its failed requests cannot be counted: {self.advice}"
        sent = measured.completed + measured.failed
        if measured.failed / sent > max_failed:
            allowed = f" (at most {max_failed * 100:g}% may)" if max_failed else ""
            return f"{measured.failed} of {sent} requests failed{allowed}{cause}"
        if measured.output_tokens == 0:
            return "the server answered, and generated no tokens"
        enough = measured.completed * fewest_tokens(least_tokens)
        if measured.output_tokens is not None and measured.output_tokens < enough:
            return (
                f"answers are empty or cut short: {measured.completed} hold {measured.output_tokens:.0f} tokens in all"
            )
        if not measured.requests_per_s:
            return "it holds no request throughput"
        return None


def fewest_tokens(least_tokens: int | None) -> float:
    """What an answer must hold, given the least that was insisted on."""
    return max((least_tokens or 0) * SHORTEST_SHARE, 1)


def _reduced(rate: float | None, lost: float, whole: float | None) -> float | None:
    """A rate without a part of what it was computed from. If the whole is unknown, so is the rest."""
    if rate is None or not lost:
        return rate
    return rate * max(1 - lost / whole, 0) if whole else None
