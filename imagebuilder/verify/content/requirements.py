"""Checks that the image has what the target asks for, and what the wheels that were added to it require.

Of a source, `lock` could read only the static metadata, and the real wheel may say more. Published wheels were
resolved together, but a lock that git has merged may hold pins that never were.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from packaging.requirements import Requirement

from imagebuilder.common.text import canonical
from imagebuilder.image.contents.python import Python
from imagebuilder.model.contradictions import lost_entries
from imagebuilder.model.interpreter import Interpreter, requirements, satisfies
from imagebuilder.model.verdict import Finding
from imagebuilder.verify.checks.subject import Subject

NAME = "requirements"
# The kernel is no part of an image, and extras are not followed. uv and packaging also disagree on such markers.
_UNDECIDED = re.compile(r"\b(extra|platform_release|platform_version)\b")


def check(subject: Subject) -> Iterator[Finding]:
    """Yield a finding for each requirement that the installed distributions do not meet."""
    if subject.python is None:
        return
    versions = {name: distribution.version for name, distribution in subject.distributions.items()}
    if subject.target:
        for message in lost_entries(subject.target, subject.lock, versions):
            yield Finding(check=NAME, message=message, hint=f"run `imagebuilder lock {subject.lock.target}`")
    yield from _unmet(subject, subject.python, versions)


def _unmet(subject: Subject, python: Python, versions: dict[str, str]) -> Iterator[Finding]:
    """Check what an added wheel requires, and what a component of the base requires of an unforeseen version."""
    lock = subject.lock
    pins = lock.installed()
    named = {pin.distribution: name for name, pin in pins.items() if pin.build and pin.distribution}
    unforeseen = {distribution for distribution, name in named.items() if pins[name].version is None}
    further = _further_wheels(subject, named)
    built = named | further
    published = {package.name: package.name for package in lock.packages}
    published |= {pin.wheel.name: name for name, pin in pins.items() if pin.wheel}
    added = published | built
    of_components = {pin.distribution for pin in pins.values()}
    interpreter = Interpreter(python.layout, lock.platform)
    for asker, distribution in python.distributions.items():
        if asker not in added and not (unforeseen and asker in of_components):
            continue
        decided = [each for each in requirements(distribution.metadata.requires) if _is_decided(each)]
        for requirement in filter(interpreter.applies, decided):
            name = canonical(requirement.name)
            found = versions.get(name)
            if name in lock.unchecked_requirements or satisfies(found, requirement):
                continue
            if asker not in added and name not in unforeseen:
                continue
            requirement.marker = requirement.url = None  # The message does without them.
            message = f"requires {requirement}, which the image does not meet"
            if asker in further:
                message = f"its wheel {asker} {message}"
            hint = f'add "{requirement}" to `packages`, or overrule it in [dependencies.{name}]'
            if asker in published and name not in built:
                hint = f"resolve the pins again with `imagebuilder lock {lock.target} --update {published[asker]}`"
            yield Finding(
                check=NAME,
                component=added.get(asker, asker),
                message=message,
                expected=str(requirement),
                found=found or "not installed",
                hint=hint,
            )


def _is_decided(requirement: Requirement) -> bool:
    return not _UNDECIDED.search(str(requirement.marker or ""))


def _further_wheels(subject: Subject, named: dict[str, str]) -> dict[str, str]:
    """Return the built distributions that the lock does not name, each with its component.

    One build may make several wheels, and the lock names at most one of them.
    """
    makers: dict[str, str] = {}
    for component, paths in subject.component_files.items():
        if subject.lock.components[component].build:
            makers.update(dict.fromkeys(paths, component))
    further = {}
    for name, distribution in subject.distributions.items():
        maker = makers.get(f"{distribution.info_path}/METADATA")
        if maker and name not in named:
            further[name] = maker
    return further
