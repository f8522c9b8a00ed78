"""What was not the same in the runs that a report compares.

Images are compared across all cells, so also between the arms of one run. All else is compared
between runs, a cell with the cells of its name: what a sweep varies is no difference.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from imagebuilder.model.experiment import source_of
from imagebuilder.model.facts import (
    UNKNOWN,
    FactKind,
    Facts,
    FactValue,
    Key,
    differ,
    differing_files,
    some_of,
    told_apart,
)
from imagebuilder.model.verdict import ComponentVerdict
from imagebuilder.report.rows import Row, one_for_each_cell
from imagebuilder.report.runs import Run

_IMAGE_KINDS = (FactKind.COMPONENT, FactKind.PATCHES, FactKind.BUILD, FactKind.IMAGE)
_SUBJECTS = {
    FactKind.COMPONENT: "components",
    FactKind.PATCHES: "patches",
    FactKind.BUILD: "compiled parts",
    FactKind.IMAGE: "images",
    FactKind.IMAGE_VARIABLE: "variables",
    FactKind.CELL: "cells",
    FactKind.PROCESS: "processes",
    FactKind.INPUT: "inputs",
    FactKind.SCRIPT: "scripts",
    FactKind.FLAG: "flags",
    FactKind.VARIABLE: "variables",
    FactKind.MOUNT: "mounts",
    FactKind.FILE: "generated files",
    FactKind.OUTSIDE_CODE: "code from outside the image",
    FactKind.CACHE: "caches",
    FactKind.HOST_LIBRARY: "host libraries",
    FactKind.HOST: "nodes",
    FactKind.SITE: "site settings",
    FactKind.SLURM: "site settings",
}


@dataclass(frozen=True, eq=False)
class _Cell:
    """One cell of one run, with its description."""

    row: Row
    facts: Facts

    @property
    def run(self) -> Run:
        return self.row.run

    @property
    def name(self) -> str:
        return self.row.cell.name

    @property
    def point_name(self) -> str:
        return self.row.cell.point_name


@dataclass(frozen=True)
class SetupVariant:
    """One of the values of something that differed, and the runs that had it."""

    value: str
    runs: list[int]
    where: str
    """The runs as people read them: `#1-4, #6 (target or cells)`."""


@dataclass(frozen=True)
class SetupDifference:
    """Something that was not the same everywhere."""

    kind: FactKind
    name: str
    variants: list[SetupVariant]
    processes: list[str] = field(default_factory=list)
    """Those that it is about, for a flag, a variable and the like."""
    files: list[str] = field(default_factory=list)
    """Those of its files that differ."""


@dataclass(frozen=True)
class Unrecorded:
    """Something that some results do not say, so that it may have differed."""

    kind: FactKind
    name: str
    """Empty for everything of its kind."""
    runs: list[int]


@dataclass(frozen=True)
class Comparison:
    """All that differed, with a few sentences that sum it up."""

    summary: str
    """Empty if there is nothing to compare."""
    differences: list[SetupDifference]
    unknown: list[Unrecorded] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What could not be compared, in sentences."""


def compare(rows: list[Row]) -> Comparison:
    """Find what differed between the experiments that these rows come from."""
    if len({(row.run, tuple(row.images)) for row in rows}) < 2:
        return Comparison("", [])
    runs = _described(rows)
    cells = [cell for of_run in runs.values() for cell in of_run]
    differences = [*_fact_differences(runs, cells), *_cell_differences(runs)]
    differences.sort(key=lambda difference: Key(difference.kind, difference.name).order())
    unknown = _unknown(cells)
    notes = [*_unknown_notes(unknown), *_secret_notes(cells)]
    summary = _about_images(cells, differences)
    if len(runs) > 1:
        summary += f" {_about_the_rest(differences, bool(notes))}"
    return Comparison(summary, differences, unknown, notes)


def describe(component: ComponentVerdict) -> str:
    """Name a component's version and commit, or else its hash, and then its patches."""
    return f"{source_of(component)} {component.patch_summary}".strip()


def _described(rows: list[Row]) -> dict[Run, list[_Cell]]:
    runs: dict[Run, list[_Cell]] = {}
    for row in one_for_each_cell(rows):
        runs.setdefault(row.run, []).append(_Cell(row, row.run.experiment[row.cell.name]))
    return runs


def _fact_differences(runs: dict[Run, list[_Cell]], cells: list[_Cell]) -> list[SetupDifference]:
    """Return a difference for each fact that has one. Processes that differ alike share theirs."""
    found: dict[object, SetupDifference] = {}
    for key in sorted({key for cell in cells for key in cell.facts.values}, key=Key.order):
        values = {cell: cell.facts.get(key) for cell in cells if cell.facts.can_have(key)}
        if not differ(values.values()):
            continue
        if key.kind not in _IMAGE_KINDS:
            values = _between_runs(values)
        if not values:
            continue
        variants = _variants(values, runs, by_target=key.kind in _IMAGE_KINDS)
        new = SetupDifference(key.kind, key.name, variants, files=differing_files(set(values.values())))
        difference = found.setdefault((key.kind, key.name, *values.items()), new)
        if key.process:
            difference.processes.append(key.process)
    return list(found.values())


def _between_runs(values: dict[_Cell, FactValue]) -> dict[_Cell, FactValue]:
    """Keep the cells in which a fact differs from run to run."""
    by_name: dict[str, list[FactValue]] = {}
    by_run: dict[Run, set[FactValue]] = {}
    for cell, value in values.items():
        by_name.setdefault(cell.name, []).append(value)
        if value != UNKNOWN:
            by_run.setdefault(cell.run, set()).add(value)
    differing = {name for name, found in by_name.items() if differ(found)}
    names = {cell.point_name for cell in values if cell.name in differing}

    # Two runs may have no cell of the same name. They still differ if they have no value in common.
    distinct = {frozenset(found) for found in by_run.values()}
    for one, other in itertools.combinations(distinct, 2):
        if one.isdisjoint(other) and differ([*one, *other]):
            return values
    return {cell: value for cell, value in values.items() if cell.point_name in names}


def _cell_differences(runs: dict[Run, list[_Cell]]) -> Iterator[SetupDifference]:
    """Yield a difference for the cells that the same runs lack."""
    holders: dict[str, set[int]] = {}
    for run, cells in runs.items():
        for cell in cells:
            holders.setdefault(cell.point_name, set()).add(run.number)
    names: dict[frozenset[int], list[str]] = {}
    for name, numbers in holders.items():
        if name and len(numbers) < len(runs):
            names.setdefault(frozenset(numbers), []).append(name)
    for having, its_names in names.items():
        lacking = {run.number for run in runs} - having
        variants = [
            SetupVariant("present", sorted(having), _ranges(having)),
            SetupVariant("absent", sorted(lacking), _ranges(lacking)),
        ]
        yield SetupDifference(FactKind.CELL, some_of(its_names), variants)


def _variants(values: dict[_Cell, FactValue], runs: dict[Run, list[_Cell]], *, by_target: bool) -> list[SetupVariant]:
    holders: dict[FactValue, dict[Run, list[_Cell]]] = {}
    for cell, value in values.items():
        holders.setdefault(value, {}).setdefault(cell.run, []).append(cell)
    variants = []
    for text, held in zip(told_apart(list(holders)), holders.values(), strict=True):
        whole = {run.number for run, cells in held.items() if len(cells) == len(runs[run])}
        places = [_ranges(whole)]
        for run, cells in held.items():
            if run.number not in whole:
                places.append(f"{run.name} ({_part_of_run(cells, by_target)})")
        variants.append(SetupVariant(text, sorted(run.number for run in held), ", ".join(filter(None, places))))
    return variants


def _part_of_run(cells: list[_Cell], by_target: bool) -> str:
    if by_target:
        return ", ".join(dict.fromkeys("+".join(cell.row.images) for cell in cells))
    return some_of([cell.name for cell in cells])


def _unknown(cells: list[_Cell]) -> list[Unrecorded]:
    holders: dict[Key, set[int]] = {}
    for cell in cells:
        keys = [Key(kind, "") for kind in cell.facts.unrecorded]
        keys += [key for key, values in cell.facts.values.items() if UNKNOWN in values]
        for key in keys:
            holders.setdefault(key, set()).add(cell.run.number)
    return [Unrecorded(key.kind, key.name, sorted(holders[key])) for key in sorted(holders, key=Key.order)]


def _unknown_notes(unknown: list[Unrecorded]) -> Iterator[str]:
    subjects: dict[str, dict[str, None]] = {}
    for each in unknown:
        subject = _subject(each.kind)
        # These are of single components, which are too many to name.
        if each.name and each.kind not in (FactKind.PATCHES, FactKind.BUILD):
            subject = f"{each.kind.value} {each.name}"
        subjects.setdefault(_ranges(each.runs), {})[subject] = None
    for where, its_subjects in subjects.items():
        yield f"Not recorded in {where}, and so unknown: {', '.join(its_subjects)}."


def _secret_notes(cells: list[_Cell]) -> Iterator[str]:
    if names := sorted({name for cell in cells for name in cell.facts.secrets}):
        yield f"The values of secrets are not recorded, and cannot be compared: {', '.join(names)}."


def _about_images(cells: list[_Cell], differences: list[SetupDifference]) -> str:
    if names := _names(differences, FactKind.COMPONENT, FactKind.PATCHES):
        return f"Components that differ: {', '.join(names)}."
    images = [cell.row.images.values() for cell in cells]
    if not all(images):
        return "Not every run names an image, so their components cannot be compared."
    if len({frozenset(image.image_id for image in of_cell) for of_cell in images}) == 1:
        return "All of these results come from the same images."
    if not all(image.verified for of_cell in images for image in of_cell):
        return "The images differ, and not all were verified; `imagebuilder diff` shows how they differ."
    return "The images differ, but not in a component's version, commit or hash; `imagebuilder diff` shows the rest."


def _about_the_rest(differences: list[SetupDifference], has_gaps: bool) -> str:
    kinds = [difference.kind for difference in differences if difference.kind not in _IMAGE_KINDS]
    if kinds:
        return f"The runs differ in: {', '.join(dict.fromkeys(map(_subject, kinds)))}."
    if has_gaps:
        return "Nothing else differed among what can be compared."
    return "Nothing else differed."


def _subject(kind: FactKind) -> str:
    return _SUBJECTS.get(kind, "settings")


def _names(differences: Iterable[SetupDifference], *kinds: FactKind) -> list[str]:
    return sorted({difference.name for difference in differences if difference.kind in kinds})


def _ranges(numbers: Collection[int]) -> str:
    """Write 1, 2, 3 and 6 as `#1-3, #6`."""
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
    return ", ".join(ranges)
