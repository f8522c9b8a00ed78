"""What a recipe's `compare` judges, and where a cell's result has it."""

from __future__ import annotations

import re
from typing import Literal

import msgspec

from imagebuilder.model.result import Measurement, Metrics
from imagebuilder.noise.scale import Tolerance

# Each field of a measurement goes by its own name, and by the one that vLLM's client gives it.
_RATES = {
    "output_throughput": "output_tokens_per_s",
    "total_token_throughput": "total_tokens_per_s",
    "request_throughput": "requests_per_s",
}
_LATENCY = re.compile(r"(mean|median|p\d+(\.\d+)?)_(ttft|tpot|itl|e2el)(_ms)?")
SERVING_METRICS = (*_RATES, "duration", "median_ttft_ms", "mean_tpot_ms", "p99_itl_ms", "p90_e2el_ms")
"""Those of the serving clients, with examples of the latencies."""


class ComparedMetric(msgspec.Struct, frozen=True):
    """A figure that must not get worse by more than a margin."""

    name: str
    tolerance: Tolerance

    @property
    def percentile(self) -> float | None:
        """Which percentile of a latency it is, if it is one."""
        latency = _LATENCY.fullmatch(_spelled(self.name))
        if latency and latency[1].startswith("p"):
            return float(latency[1].removeprefix("p"))
        return None

    def figures(self, metrics: Metrics) -> dict[str, float]:
        """Return its values in a cell: one under ``, or one for each of several measurements."""
        if self.name in metrics.values:
            return {"": metrics.values[self.name]}
        # A client may put the time into a file's name, so the load is the better name where it tells them apart.
        loads = {measurement.concurrency for measurement in metrics.measurements}
        by_load = None not in loads and len(loads) == len(metrics.measurements)
        found = {}
        for measurement in metrics.measurements:
            value = _figure(self.name, measurement)
            if value is None:
                return {}
            part = f"concurrency {measurement.concurrency}" if by_load else measurement.source
            found[part] = value
        if len(found) == 1:
            return {"": found.popitem()[1]}
        return found


def usually_better(name: str) -> Literal["higher", "lower"] | None:
    """Return which way is better for a serving client's metric, or None for any other name."""
    name = _spelled(name)
    if name in _RATES or name in _RATES.values():
        return "higher"
    if name in ("duration", "duration_s") or _LATENCY.fullmatch(name):
        return "lower"
    return None


def _figure(name: str, measurement: Measurement) -> float | None:
    name = _spelled(name)
    if latency := _LATENCY.fullmatch(name):
        return measurement.latency_ms.get(latency[3], {}).get(latency[1])
    if name in ("duration", "duration_s"):
        return measurement.duration_s
    field = _RATES.get(name, name)
    if field not in _RATES.values():
        return None
    rate: float | None = getattr(measurement, field)
    return rate


def _spelled(name: str) -> str:
    return re.sub(r"[- ]", "_", name.lower())
