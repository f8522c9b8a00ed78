"""What was not the same in the runs that a report compares."""

from __future__ import annotations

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
    """A value as it is shown, and the whole hash or commit that tells it from look-alikes."""

    shown: str
    exact: str = ""


@dataclass(frozen=True)
class SetupVariant:
    """One of the values of something that differed, and the runs that had it."""

    value: str
    runs: list[int]
    where: str
    """The runs as people read them: `#1-4, #6 (target)`."""


@dataclass(frozen=True)
class SetupDifference:
    """A component, script, host library or host fact that was not the same everywhere."""

    kind: str
    name: str
    variants: list[SetupVariant]


@dataclass(frozen=True)
class Comparison:
    """All that differed, with a sentence that sums it up."""

    summary: str
    """Empty if there is nothing to compare."""
    differences: list[SetupDifference]


def compare(rows: list[Row]) -> Comparison:
    """Find what differed between the images and hosts that these rows come from."""
    setups = list(dict.fromkeys(_Setup(row.run, tuple(row.images)) for row in rows))
    if len(setups) < 2:
        return Comparison("", [])
    differences = []
    for (kind, name), values in _facts(setups).items():
        distinct = {frozenset(found) for found in values.values()}
        if len(distinct) > 1:
            differences.append(SetupDifference(kind, name, _variants(values, setups)))
    return Comparison(_summary(setups, differences), differences)


def _facts(setups: list[_Setup]) -> dict[tuple[str, str], dict[_Setup, set[_Value]]]:
    """Return, for each kind and name of fact, the values that each setup has."""
    images = [image for setup in setups for image in setup.images]
    components = {part.name for image in images for part in components_of(image)}
    facts = {}
    for name in sorted(components):
        facts["component", name] = {setup: _component(setup, name) for setup in setups}
    for setup in setups:
        for kind, name, value in _outside_the_images(setup.run):
            values = facts.setdefault((kind, name), {})
            values.setdefault(setup, set()).add(value)
    return facts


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
    """Return an image's components, without their bytecode, which would repeat each difference."""
    return [part for part in image.components if part.kind != "bytecode"]


def describe(component: ComponentVerdict) -> str:
    """Name a component's version and commit, or else its hash."""
    words = []
    if component.known_version:
        words.append(component.known_version)
    if component.commit:
        words.append(f"@{short(component.commit)}")
        if component.commit_evidence == "declared":
            words.append("(declared)")
    if not words and component.sha256:
        words.append(f"sha256:{short(component.sha256)}")
    if not words:
        words.append("no version")
    if not component.ok:
        words.append("(failed verification)")
    return " ".join(words)


def _component(setup: _Setup, name: str) -> set[_Value]:
    found = set()
    for image in setup.images:
        for component in components_of(image):
            if component.name == name:
                found.add(_Value(describe(component), component.sha256 or component.commit or ""))
    if found:
        return found
    if setup.images and all(image.verified for image in setup.images):
        return {_Value("absent")}
    return {_Value("unknown (not verified)")}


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
        text = value.shown
        # The same version can be other bytes: a wheel that was published again, or a patch.
        if value.exact and shown.count(text) > 1:
            text += f" [{short(value.exact)}]"
        # Where only some of a run's cells have the value, their targets are named.
        partly = {setup.run for setup in set(setups).difference(held)}
        where = _ranges({setup.run.number for setup in held if setup.run not in partly})
        where += [f"{setup.run.name} ({'+'.join(setup.targets)})" for setup in held if setup.run in partly]
        variants.append(SetupVariant(text, sorted({setup.run.number for setup in held}), ", ".join(where)))
    return variants


def _ranges(numbers: set[int]) -> list[str]:
    """Write 1, 2, 3 and 6 as `#1-3` and `#6`."""
    ranges = []
    for first in sorted(numbers):
        if first - 1 in numbers:
            continue
        last = first
        while last + 1 in numbers:
            last += 1
        if last == first:
            ranges.append(f"#{first}")
        else:
            ranges.append(f"#{first}-{last}")
    return ranges
