"""Targets that extend one another, and so are meant to share their artefacts."""

from __future__ import annotations

import copy
from collections.abc import Iterator

from imagebuilder.common.errors import BadInput
from imagebuilder.model.lock import BuildPin, Lock
from imagebuilder.model.project import Project
from imagebuilder.model.target_file import target_files


def extended_targets(project: Project, name: str) -> list[str]:
    """Return the targets that this one extends, directly or not.

    Files of shared settings are none.
    """
    extended = target_files(project.target_path(name))[1:]
    return [other for other in project.target_names() if project.target_path(other) in extended]


def with_pins_of_relatives(project: Project, name: str, base: str, pending: Lock) -> Lock:
    """Return a copy of a pending lock that has a related target's packages where it had none.

    The resolvers keep those where they fit. Otherwise a tool that was released between the first
    builds of two targets would change every artefact key.
    """
    lock = copy.deepcopy(pending)
    for relative in _related_locks(project, name):
        is_alike = relative.base.reference == base and relative.platform == lock.platform
        if relative.pending or not is_alike:
            continue
        if not lock.packages:
            lock.packages = relative.packages
        for shared in lock.components.keys() & relative.components.keys():
            ours = lock.components[shared].build
            theirs = relative.components[shared].build
            if ours and theirs:
                _fill_in_build(ours, theirs)
    return lock


def _fill_in_build(ours: BuildPin, theirs: BuildPin) -> None:
    if not ours.packages:
        ours.packages = theirs.packages
    if not ours.debs and ours.apt == theirs.apt:
        ours.debs = theirs.debs


def _related_locks(project: Project, name: str) -> Iterator[Lock]:
    """Yield the locks of the targets that this one extends, and of those that extend it."""
    extended = extended_targets(project, name)
    for other in project.target_names():
        try:
            if other not in extended and name not in extended_targets(project, other):
                continue
            lock = project.lock(other)
        except BadInput:
            continue  # A mistake in another target must not stop this one.
        if lock:
            yield lock
