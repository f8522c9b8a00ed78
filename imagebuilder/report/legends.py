"""Names for the runs of one plot that say how they differ."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

from imagebuilder.model.facts import FactKind
from imagebuilder.report.differences import Comparison, SetupDifference
from imagebuilder.report.runs import Run

_MOST_NAMED = 2
_LONGEST_VALUE = 32
# These differ between most runs, and would crowd out what somebody changed.
_UNNAMED = (FactKind.CELL, FactKind.OUTSIDE_CODE, FactKind.CACHE, FactKind.RUN)
_NAME_SAYS_IT = (FactKind.COMPONENT, FactKind.FLAG, FactKind.VARIABLE, FactKind.IMAGE_VARIABLE)


def run_legends(runs: Collection[Run], comparison: Comparison) -> dict[Run, str]:
    """Return what sets each run apart from the others of its recipe. Runs that are alike get their times."""
    by_recipe: dict[str, list[Run]] = {}
    for run in runs:
        by_recipe.setdefault(run.result.recipe, []).append(run)
    legends = {}
    for siblings in by_recipe.values():
        names = _what_differed(siblings, comparison)
        counts = Counter(names.values())
        times = Counter(map(_time, siblings))
        for run, name in names.items():
            if counts[name] > 1:
                name = f"{name} {_time(run) if times[_time(run)] == 1 else run.result.run_id}".strip()
            legends[run] = name
    return legends


def _what_differed(runs: list[Run], comparison: Comparison) -> dict[Run, str]:
    found: dict[Run, list[str]] = {run: [] for run in runs}
    for difference in comparison.differences:
        if difference.kind in _UNNAMED:
            continue
        values = {run: _value_in(difference, run) for run in runs}
        if len(set(values.values())) > 1:
            for run, value in values.items():
                found[run].append(f"{_subject(difference)} {value}")

    names = {}
    for run, parts in found.items():
        names[run] = ", ".join(parts[:_MOST_NAMED])
        if len(parts) > _MOST_NAMED:
            names[run] += f" and {len(parts) - _MOST_NAMED} more"
    return names


def _value_in(difference: SetupDifference, run: Run) -> str:
    values = [variant.value for variant in difference.variants if run.number in variant.runs]
    text = "/".join(values) or "absent"
    if len(text) > _LONGEST_VALUE:
        return f"{text[:_LONGEST_VALUE]}…"
    return text


def _subject(difference: SetupDifference) -> str:
    if difference.kind in _NAME_SAYS_IT:
        return difference.name
    return f"{difference.kind.value} {difference.name}".strip()


def _time(run: Run) -> str:
    return (run.result.started or run.result.run_id)[: len("YYYY-MM-DDTHH:MM")].replace("T", " ")
