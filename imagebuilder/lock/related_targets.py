"""Targets that extend one another, and so are meant to share their artefacts."""

from __future__ import annotations

import copy
from collections.abc import Iterator

from imagebuilder.common.errors import BadInput
from imagebuilder.model.lock import Lock
from imagebuilder.model.project import Project
from imagebuilder.model.target_file import target_files


def extended_targets(project: Project, name: str) -> list[str]:
    """The targets, as against files of shared settings, that this one extends, directly or not."""
    extended = target_files(project.target_path(name))[1:]
    return [other for other in project.target_names() if project.target_path(other) in extended]


def with_pins_of_relatives(project: Project, name: str, base: str, pending: Lock) -> Lock:
    """A copy of a pending lock that has, in place of none, the packages which a related target has pinned.

    The resolvers keep those where they fit. Else a tool released between two first builds would change every key.
    """
    lock = copy.deepcopy(pending)
    for relative in _related_locks(project, name):
        if relative.pending or (relative.base.reference, relative.platform) != (base, lock.platform):
            continue
        lock.packages = lock.packages or relative.packages
        for shared in lock.components.keys() & relative.components.keys():
            ours, theirs = lock.components[shared].build, relative.components[shared].build
            if ours and theirs:
                ours.packages = ours.packages or theirs.packages
                if ours.apt == theirs.apt:
                    ours.debs = ours.debs or theirs.debs
    return lock


def _related_locks(project: Project, name: str) -> Iterator[Lock]:
    """Of the targets that this one extends, and of those that extend it."""
    extended = extended_targets(project, name)
    for other in project.target_names():
        try:
            is_related = other in extended or name in extended_targets(project, other)
            lock = project.lock(other) if is_related else None
        except BadInput:
            continue  # A slip in another target must not stop this one.
        if lock:
            yield lock
