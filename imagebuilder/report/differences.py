"""What was not the same in the runs that a report compares."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from imagebuilder.common.digests import short
from imagebuilder.model.result import ImageRecord
from imagebuilder.model.verdict import ComponentVerdict
from imagebuilder.report.rows import Row
from imagebuilder.report.runs import Run


class _Setup(NamedTuple):
    """The images of some of a run's cells. The arms of one run can have different ones."""

    run: Run
    targets: tuple[str, ...]

    @property
    def images(self) -> list[ImageRecord]:
        return [self.run.result.images[target] for target in self.targets]


class _Value(NamedTuple):
    shown: str
    exact: str = ""


@dataclass(frozen=True)
class SetupVariant:
    value: str
    runs: list[int]
    where: str
    """The runs as people read them: `#1-4, #6 (target)`."""


@dataclass(frozen=True)
class SetupDifference:
    kind: str
    name: str
    variants: list[SetupVariant]


@dataclass(frozen=True)
class Comparison:
    summary: str
    """Empty if there is nothing to compare."""
    differences: list[SetupDifference]


def compare(rows: list[Row]) -> Comparison:
    setups = list(dict.fromkeys(_Setup(row.run, tuple(row.images)) for row in rows))
    if len(setups) < 2:
        return Comparison("", [])
    components = sorted({part.name for setup in setups for image in setup.images for part in components_of(image)})
    facts = {("component", name): {setup: _component(setup, name) for setup in setups} for name in components}
    for setup in setups:
        for kind, name, value in _outside_the_images(setup.run):
            facts.setdefault((kind, name), {}).setdefault(setup, set()).add(value)
    differences = [
        SetupDifference(kind, name, _variants(values, setups))
        for (kind, name), values in facts.items()
        if len(set(map(frozenset, values.values()))) > 1
    ]
    return Comparison(_summary(setups, differences), differences)


def _summary(setups: list[_Setup], differences: list[SetupDifference]) -> str:
    if names := [difference.name for difference in differences if difference.kind == "component"]:
        return f"Components that differ: {', '.join(names)}."
    if not all(setup.images for setup in setups):
        return "Not every run names an image, so their components cannot be compared."
    if len({frozenset(image.image_id for image in setup.images) for setup in setups}) == 1:
        return "All of these results come from the same images."
    if not all(image.verified for setup in setups for image in setup.images):
        return "The images differ, and not all were verified; `imagebuilder diff` shows how they differ."
    return "The images differ, but not in a component's version, commit or hash; `imagebuilder diff` shows the rest."


def components_of(image: ImageRecord) -> list[ComponentVerdict]:
    """Without their bytecode, which would only repeat each difference."""
    return [part for part in image.components if part.kind != "bytecode"]


def describe(component: ComponentVerdict) -> str:
    words = [component.known_version] if component.known_version else []
    if component.commit:
        words.append(f"@{short(component.commit)}{' (declared)' if component.commit_evidence == 'declared' else ''}")
    if not words:
        words.append(f"sha256:{short(component.sha256)}" if component.sha256 else "no version")
    return " ".join(words) + ("" if component.ok else " (failed verification)")


def _component(setup: _Setup, name: str) -> set[_Value]:
    found = {
        _Value(describe(component), component.sha256 or component.commit or "")
        for image in setup.images
        for component in components_of(image)
        if component.name == name
    }
    known = setup.images and all(image.verified for image in setup.images)
    return found or {_Value("absent" if known else "unknown (not verified)")}


def _outside_the_images(run: Run) -> Iterable[tuple[str, str, _Value]]:
    for kind, files in (("host library", run.result.host_libraries), ("script", run.result.scripts)):
        for file in files:
            yield kind, file.path.rpartition("/")[2], _Value(f"sha256:{short(file.sha256)}", file.sha256)
    for host in run.result.hosts:
        yield from (("host", "GPU", _Value(gpu)) for gpu in host.gpus)
        if host.driver:
            yield "host", "driver", _Value(host.driver)


def _variants(values: dict[_Setup, set[_Value]], setups: list[_Setup]) -> list[SetupVariant]:
    holders: dict[_Value, list[_Setup]] = {}
    for setup, found in values.items():
        for value in sorted(found):
            holders.setdefault(value, []).append(setup)
    shown = [value.shown for value in holders]
    variants = []
    for value, held in holders.items():
        # The same version can be other bytes: a wheel that was published again, or a patch.
        text = f"{value.shown} [{short(value.exact)}]" if value.exact and shown.count(value.shown) > 1 else value.shown
        partly = {setup.run for setup in set(setups).difference(held)}
        where = _ranges({setup.run.number for setup in held if setup.run not in partly})
        where += [f"{setup.run.name} ({'+'.join(setup.targets)})" for setup in held if setup.run in partly]
        variants.append(SetupVariant(text, sorted({setup.run.number for setup in held}), ", ".join(where)))
    return variants


def _ranges(numbers: set[int]) -> list[str]:
    groups = itertools.groupby(enumerate(sorted(numbers)), key=lambda pair: pair[1] - pair[0])
    spans = [[number for _, number in group] for _, group in groups]
    return [f"#{span[0]}-{span[-1]}" if len(span) > 1 else f"#{span[0]}" for span in spans]
