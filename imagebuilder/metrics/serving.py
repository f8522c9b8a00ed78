"""What the summaries of all serving clients have in common, and when one counts as a success.

A request has failed if the client says so. It has also failed if its answer is empty, or far
shorter than the server was told to make it, although the clients count those as successes.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from imagebuilder.metrics.reader import RequestLimits
from imagebuilder.model.result import Measurement

SHORTEST_SHARE = 0.5
"""The share of the demanded length that an answer must have.

A client that counts with its own tokenizer is never this far off.
"""
_CAUSE_LENGTH = 300


class Unfinished(NamedTuple):
    """A request that the client took for a success, with the tokens that it counted for it."""

    input_tokens: float
    output_tokens: float


@dataclass
class Summary:
    """A client's summary in common terms, with what it tells of failures."""

    measurement: Measurement
    causes: list[str] = field(default_factory=list)
    """Why requests failed, as far as the client tells."""
    problems: list[str] = field(default_factory=list)
    """What is wrong with it, however few requests failed."""
    advice: str = "it does not say how many were sent"
    """Why the failures cannot be counted, if they cannot."""

    def take_out(self, unfinished: Sequence[Unfinished]) -> None:
        """Count these requests as failed, and leave them out of the totals and the rates."""
        measured = self.measurement
        if not unfinished or not measured.completed:
            return
        lost_in = sum(request.input_tokens for request in unfinished)
        lost_out = sum(request.output_tokens for request in unfinished)
        self.take_out_tokens(lost_in, lost_out)
        count = min(len(unfinished), measured.completed)
        measured.requests_per_s = _reduced(measured.requests_per_s, count, measured.completed)
        measured.completed -= count
        if measured.failed is not None:
            measured.failed += count
        self.causes.insert(0, f"{count} answers were empty or cut short")

    def take_out_tokens(self, lost_in: float, lost_out: float) -> None:
        """Leave these input and output tokens out of the totals and the rates."""
        measured = self.measurement
        total = (measured.input_tokens or 0) + (measured.output_tokens or 0)
        measured.output_tokens_per_s = _reduced(measured.output_tokens_per_s, lost_out, measured.output_tokens)
        measured.total_tokens_per_s = _reduced(measured.total_tokens_per_s, lost_in + lost_out, total)
        if measured.input_tokens is not None:
            measured.input_tokens = max(measured.input_tokens - lost_in, 0)
        if measured.output_tokens is not None:
            measured.output_tokens = max(measured.output_tokens - lost_out, 0)

    def all_problems(self, limits: RequestLimits) -> list[str]:
        """Return each reason why the measurement is no success, with the name of its file."""
        problems = [self._problem_with_requests(limits), *self.problems]
        return [f"{self.measurement.source}: {problem}" for problem in problems if problem]

    def _problem_with_requests(self, limits: RequestLimits) -> str | None:
        measured = self.measurement
        if measured.completed is None:
            return "it does not say how many requests succeeded"
        if not measured.completed:
            return self._with_causes("no request succeeded")
        if measured.failed is None:
            return f"its failed requests cannot be counted: {self.advice}"

        sent = measured.completed + measured.failed
        if measured.failed / sent > limits.max_failed:
            problem = f"{measured.failed} of {sent} requests failed"
            if limits.max_failed:
                problem += f" (at most {limits.max_failed * 100:g}% may)"
            return self._with_causes(problem)

        tokens = measured.output_tokens
        if tokens == 0:
            return "the server answered, and generated no tokens"
        if tokens is not None and tokens < measured.completed * fewest_tokens(limits):
            return f"answers are empty or cut short: {measured.completed} hold {tokens:.0f} tokens in all"
        if not measured.requests_per_s:
            return "it holds no request throughput"
        return None

    def _with_causes(self, problem: str) -> str:
        # A client's error is often a whole traceback, whose last line says what happened.
        lines = [cause.strip().splitlines()[-1][:_CAUSE_LENGTH] for cause in self.causes if cause.strip()]
        if not lines:
            return problem
        return f"{problem}: {'; '.join(lines)}"


def fewest_tokens(limits: RequestLimits) -> float:
    """Return how many tokens an answer must hold to count as a success."""
    demanded = limits.least_tokens or 0
    return max(demanded * SHORTEST_SHARE, 1)


def _reduced(rate: float | None, lost: float, whole: float | None) -> float | None:
    """Return a rate without a part of the whole that it was computed from."""
    if rate is None or not lost:
        return rate
    if not whole:
        return None  # If the whole is unknown, so is what remains.
    return rate * max(1 - lost / whole, 0)
