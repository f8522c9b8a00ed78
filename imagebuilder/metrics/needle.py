"""The output of our own needle test, which asks a model for a passcode hidden in a long prompt."""

from __future__ import annotations

from typing import Any

import msgspec

from imagebuilder.metrics.reader import ClientOutput, RequestLimits
from imagebuilder.metrics.values import abridged, count, member
from imagebuilder.model.result import Metrics, NeedleProbe

_BAD_OUTCOMES = {"missed": "missed the passcode", "error": "failed"}


def read(metrics: Metrics, output: ClientOutput, limits: RequestLimits) -> bool:
    """Add the probes of a needle test. Every one of them must have found its passcode."""
    data = output.data
    if member(data, "needle_format") != 1:
        return False
    try:
        probes = msgspec.convert(data.get("probes"), list[NeedleProbe])
    except (msgspec.ValidationError, UnicodeError) as error:
        metrics.problems.append(f"{output.source}: {error}")
    else:
        metrics.needles += probes
        metrics.problems += _problems(probes, data)
    metrics.raw[output.source] = abridged({key: value for key, value in data.items() if key != "probes"})
    return True


def _problems(probes: list[NeedleProbe], data: dict[str, Any]) -> list[str]:
    problems = []
    if not probes or len(probes) != count(data.get("planned")):
        problem = f"the needle test ended after {len(probes)} of {data.get('planned')} requests"
        if data.get("error"):
            problem += f": {data['error']}"
        problems.append(problem)
    for outcome, words in _BAD_OUTCOMES.items():
        bad = [probe for probe in probes if probe.outcome == outcome]
        if bad:
            first = bad[0]
            where = f"length {first.length}, depth {first.depth:g}, concurrency {first.concurrency}"
            problems.append(f"{len(bad)} of {len(probes)} requests {words}, first at {where}: {first.detail}")
    return problems
