"""Reading a recipe's `repeats` and `compare`, which hold for all of its arms."""

from __future__ import annotations

import re

from imagebuilder.common.yaml import fail
from imagebuilder.model.compared import ComparedMetric, usually_better
from imagebuilder.model.repeats import MAX_REPEATS
from imagebuilder.noise.scale import Tolerance
from imagebuilder.plan.recipe.schema import Compare, RecipeBody
from imagebuilder.plan.recipe.values import as_list

MAX_METRICS = 100
_DEFAULT_MARGIN = 0.03
_MARGIN = re.compile(r"(?P<number>(\d+[.,]?\d*|\.\d+)(e-?\d+)?)\s*(?P<percent>%|percent)?", re.ASCII | re.IGNORECASE)


def repeats_of(body: RecipeBody) -> int:
    """Return how often the recipe measures each cell."""
    typed = body.repeats.strip()
    if not re.fullmatch(r"[0-9]{1,9}", typed) or not 1 <= int(typed) <= MAX_REPEATS:
        message = f"`repeats` takes a whole number from 1 to {MAX_REPEATS}, and is {typed[:80]!r}"
        fail(body.repeats, message, "--repeats sets it for one run")
    return int(typed)


def compared_in(body: RecipeBody) -> list[ComparedMetric]:
    """Return the metrics that the recipe's `compare` names."""
    found: dict[str, ComparedMetric] = {}
    for entry in as_list(body.compare):
        if isinstance(entry, str):
            entry = Compare(metric=entry)
        if not entry.metric:
            fail(entry, "`compare` names no metric", "write compare: {metric: output_throughput}")
        for name in as_list(entry.metric):
            if name.strip() in found:
                fail(name, f"`compare` has {name} twice")
            found[name.strip()] = _metric(name, entry)
    if len(found) > MAX_METRICS:
        fail(body.compare, f"`compare` has more than the limit of {MAX_METRICS} metrics")
    return list(found.values())


def _metric(name: str, entry: Compare) -> ComparedMetric:
    usual = usually_better(name.strip())
    better = entry.better or usual
    if better is None:
        fail(name, f"it is not known which way {name} is better", "add `better: higher` or `better: lower`")
    # One `better` over a throughput and a latency would pass every slowdown of one of them.
    if usual and better != usual:
        fail(name, f"{name} is better when {usual}, and `better` says {better}", "leave `better` out")
    return ComparedMetric(str(name).strip(), Tolerance(better, _margin(entry.margin)))


def _margin(typed: str | None) -> float:
    if typed is None:
        return _DEFAULT_MARGIN
    hint = "write 3% or 0.03"
    found = _MARGIN.fullmatch(typed.strip())
    if not found:
        fail(typed, f"{typed[:80]!r} is no margin", hint)
    margin = float(found["number"].replace(",", "."))
    if found["percent"]:
        margin /= 100
    if not 0 < margin < 1:
        fail(typed, f"a margin lies between 0 and 100%, and {typed} is {margin:.0%}", hint)
    return margin
