"""Verify, as commands use it: by a target's name.

`check_target` finds a target's lock and image and verifies them, as before every run and push.
`select_targets` and `verify_selected` serve the `verify` command, where the project, the target,
the image and the lock may each be left out. `target_status` serves `list`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from imagebuilder.common.errors import BadInput, Refused
from imagebuilder.image.image import Image, open_image
from imagebuilder.image.index.published import borrow_base_index
from imagebuilder.image.places import Places
from imagebuilder.model.freshness import freshness, usable_lock
from imagebuilder.model.labels import TARGET_LABEL, is_built_from
from imagebuilder.model.lock import Lock
from imagebuilder.model.lock_file import read_lock
from imagebuilder.model.locked_target import LockedTarget
from imagebuilder.model.project import Project
from imagebuilder.model.target import Target
from imagebuilder.model.verdict import Verdict
from imagebuilder.store.images import RESTORED_FROM
from imagebuilder.store.roots import register_root
from imagebuilder.store.vouchers import Vouchers
from imagebuilder.store.workspace import Workspace
from imagebuilder.verify.repeats import few_of_each_kind, without_repeats
from imagebuilder.verify.signature import verify_trusted
from imagebuilder.verify.verifier import cached_results, verify_image

_FINDINGS_IN_A_MESSAGE = 10
_OF_ONE_KIND = 3


@dataclass
class CheckedTarget:
    """A verdict, with what it is about."""

    verdict: Verdict
    image: Image
    lock: Lock
    target: Target

    def require_ok(self) -> None:
        """Refuse the image if it failed."""
        require_ok(self.verdict)


def require_ok(verdict: Verdict) -> None:
    """Refuse an image that failed, naming the first few of its failures."""
    failures = [finding for finding in verdict.findings if finding.fails]
    if not failures:
        return
    shown = list(few_of_each_kind(without_repeats(failures), _OF_ONE_KIND))[:_FINDINGS_IN_A_MESSAGE]
    lines = [f"{verdict.image} does not match the lock of {verdict.target}:", *map(str, shown)]
    if len(shown) < len(failures):
        lines.append(f"and {len(failures) - len(shown)} more; `verify --json` lists them")
    hints = (finding.hint for finding in failures if finding.hint)
    hint = next(hints, f"`imagebuilder build {verdict.target}` makes an image that does")
    error = Refused("\n  ".join(lines), hint=hint)
    culprits = {finding.component for finding in failures}
    if len(culprits) == 1:
        error.component = culprits.pop()
    raise error


def check_target(
    workspace: Workspace,
    project: Project,
    name: str,
    *,
    image: str | None = None,
    lock_file: Path | None = None,
    probe_imports: bool = True,
    signature: bool = True,
    places: Places | None = None,
) -> CheckedTarget:
    """Verify a target's image, or the one named. A mismatch is in the verdict, and is not raised.

    A stale or pending lock is refused. `push` turns `signature` off, as it has yet to sign.
    """
    name = project.target_name(name)
    target = project.target(name)
    lock = usable_lock(project, name, target, lock_file)
    register_root(workspace.store, lock, lock_file or project.lock_path(name))
    places = places or Places(workspace, project)
    borrow_base_index(places, lock, project.lock_path(name), lock_file)
    opened = _named_or_found(places, name, lock, image)
    vouchers = Vouchers.beside(workspace.settings, project.lock_path(name), lock_file)
    locked = LockedTarget(lock, target)
    verdict = verify_trusted(workspace, opened, locked, vouchers, probe_imports=probe_imports, signature=signature)
    return CheckedTarget(verdict, opened, lock, target)


def _named_or_found(places: Places, name: str, lock: Lock, named: str | None) -> Image:
    if named:
        return open_image(places.workspace, named, lock.platform)
    return places.find(name, lock)


def select_targets(
    workspace: Workspace, project: Project | None, typed: Sequence[str], image: str | None, lock_file: Path | None
) -> list[str]:
    """Return the targets that `verify` is asked about.

    With none typed, that is the lock's, or the image's, or else every target that has an image.
    """
    if (image or lock_file) and len(typed) > 1:
        raise BadInput("--image and --lock go with one target")
    for name in typed:
        if ":" in name or "@" in name:
            raise BadInput(f"{name!r} names an image, not a target", hint="an image goes after --image")
    if lock_file and not typed:
        return [read_lock(lock_file).target]
    if lock_file and not project:
        return [name.lower() for name in typed]
    assert project
    if typed:
        return project.select(list(typed))
    names = project.select([])
    if image is None:
        return [name for name in names if _is_built(workspace, project, name)]
    if len(names) == 1:
        return names
    labelled = open_image(workspace, image).config.labels.get(TARGET_LABEL)
    if labelled not in names:
        raise BadInput(f"{image} does not say which of this project's targets it is", hint="name the target")
    return [labelled]


def _is_built(workspace: Workspace, project: Project, name: str) -> bool:
    lock = project.lock(name)
    if lock and (lock.prebuilt or RESTORED_FROM.recall(workspace.store, lock.digest)):
        return True
    return Places(workspace, project).on_this_machine(name, lock) is not None


def verify_selected(
    workspace: Workspace, project: Project | None, name: str, image: str | None, lock_file: Path | None
) -> tuple[Verdict, Image]:
    """Verify one of the selected targets. If the project has no such target, go by the lock alone."""
    if project and name in project.target_names():
        checked = check_target(workspace, project, name, image=image, lock_file=lock_file)
        return checked.verdict, checked.image
    assert lock_file
    lock = read_lock(lock_file)
    if lock.target != name:
        raise BadInput(f"{lock_file} is a lock of {lock.target}, not of {name}")
    workspace.progress.warn(
        f"there is no target {name} here, so its imports are not tried and its waivers do not apply"
    )
    places = Places(workspace, project)
    borrow_base_index(places, lock, lock_file)
    opened = _named_or_found(places, name, lock, image)
    vouchers = Vouchers.beside(workspace.settings, lock_file)
    return verify_trusted(workspace, opened, LockedTarget(lock), vouchers), opened


class TargetStatus(msgspec.Struct):
    """A target's state at a glance: one row of `list`."""

    name: str
    hardware: str | None = None
    description: str = ""
    lock: str = "invalid"
    """fresh, pending, stale, missing or invalid."""
    image: str = "unknown"
    """built, outdated (of another lock), none, or unknown where the store has none and no engine answers."""
    image_id: str | None = None
    verified: bool | None = None
    """By the static checks. None until `verify` has seen this image with this lock."""


def target_status(workspace: Workspace, project: Project, name: str) -> TargetStatus:
    """Return a target's state, without reading a layer."""
    try:
        target = project.target(name)
        lock = project.lock(name)
    except BadInput as error:
        return TargetStatus(name, description=error.message)
    status = TargetStatus(name, target.built_for.name, target.description, lock="missing")
    if lock:
        status.lock = freshness(project, name, target, lock).state
    places = Places(workspace, project)
    borrow_base_index(places, lock, project.lock_path(name))
    image = places.on_this_machine(name, lock)
    if image is None:
        if workspace.engine.reachable():
            status.image = "none"
        return status
    status.image_id = image.id
    status.image = "outdated"
    if lock is None:
        return status
    if is_built_from(image.id, image.config.labels, lock):
        status.image = "built"
    locked = LockedTarget(lock, target)
    if status.lock == "fresh" and cached_results(workspace, image, locked):
        vouchers = Vouchers.beside(workspace.settings, project.lock_path(name))
        status.verified = verify_image(workspace, image, locked, vouchers, probe_imports=False).ok
    return status
