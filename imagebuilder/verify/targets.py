"""The gate in front of every run: find a target's image and its lock, and verify.

What `verify` is asked about, when any of the project, the target, the image and the lock may be left out.

A target's state at a glance. No layer is read.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from imagebuilder.common.errors import BadInput, NotFound, Refused
from imagebuilder.image.image import Image, find_in_engine, open_image
from imagebuilder.model.freshness import freshness, usable_lock
from imagebuilder.model.image_ref import ImageRef
from imagebuilder.model.labels import TARGET_LABEL, default_tag, is_built_from
from imagebuilder.model.lock import Lock, read_lock
from imagebuilder.model.locked_target import LockedTarget
from imagebuilder.model.project import Project
from imagebuilder.model.target import Target
from imagebuilder.model.verdict import Verdict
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
    verdict: Verdict
    image: Image
    lock: Lock
    target: Target

    def require_ok(self) -> None:
        require_ok(self.verdict)


def require_ok(verdict: Verdict) -> None:
    if failures := [finding for finding in verdict.findings if finding.fails]:
        lines = [*map(str, few_of_each_kind(without_repeats(failures), _OF_ONE_KIND))][:_FINDINGS_IN_A_MESSAGE]
        if more := len(failures) - len(lines):
            lines.append(f"and {more} more; `verify --json` lists them")
        error = Refused(
            f"{verdict.image} does not match the lock of {verdict.target}:" + "".join(f"\n  {line}" for line in lines),
            hint=next(
                (f.hint for f in failures if f.hint), f"`imagebuilder build {verdict.target}` makes an image that does"
            ),
        )
        culprits = {finding.component for finding in failures}
        error.component = culprits.pop() if len(culprits) == 1 else None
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
) -> CheckedTarget:
    """A stale or pending lock is refused. A mismatch is in the verdict. `push` cannot ask for a `signature` yet."""
    name = project.target_name(name)
    target = project.target(name)
    lock = usable_lock(project, name, target, lock_file)
    register_root(workspace.store, lock, lock_file or project.lock_path(name))
    opened = open_image(workspace, image, lock.platform) if image else built_image(workspace, name, lock)
    if opened is None and lock.prebuilt and lock.base.digest:
        from imagebuilder.image.base import LockedBase

        opened = LockedBase(workspace, lock.base, lock.platform).remote()
    if opened is None:
        message = f"the engine at {workspace.engine.address} has no image {default_tag(name)}"
        raise NotFound(message, hint=f"run `imagebuilder build {name}`, or name an image with --image")
    vouchers = Vouchers.beside(workspace.settings, project.lock_path(name), lock_file)
    verdict = verify_trusted(
        workspace, opened, LockedTarget(lock, target), vouchers, probe_imports=probe_imports, signature=signature
    )
    return CheckedTarget(verdict, opened, lock, target)


def built_image(workspace: Workspace, name: str, lock: Lock | None) -> Image | None:
    """The target's image in the local engine. An adopted one is also found under its own name, or by its ID."""
    adopted = lock.base if lock and lock.prebuilt else None
    if adopted and adopted.digest and not workspace.engine.reachable():
        return None
    for candidate in (default_tag(name), *([ImageRef(adopted.reference).name] if adopted else [])):
        if workspace.engine.inspect(candidate):
            return open_image(workspace, candidate, lock.platform if lock else None)
    return find_in_engine(workspace, adopted.id) if adopted and adopted.id else None


def select_targets(
    workspace: Workspace, project: Project | None, typed: Sequence[str], image: str | None, lock_file: Path | None
) -> list[str]:
    if (image or lock_file) and len(typed) > 1:
        raise BadInput("--image and --lock go with one target")
    for name in (name for name in typed if ":" in name or "@" in name):
        raise BadInput(f"{name!r} names an image, not a target", hint="an image goes after --image")
    if lock_file and not (typed and project):
        return [name.lower() for name in typed] or [read_lock(lock_file).target]
    assert project
    if typed:
        return project.select(list(typed))
    names = project.select([])
    if image is None:
        return [name for name in names if _is_built(workspace, project, name)]
    labelled = names[0] if len(names) == 1 else open_image(workspace, image).config.labels.get(TARGET_LABEL)
    if labelled not in names:
        raise BadInput(f"{image} does not say which of this project's targets it is", hint="name the target")
    return [labelled]


def _is_built(workspace: Workspace, project: Project, name: str) -> bool:
    lock = project.lock(name)
    return bool(lock and lock.prebuilt) or built_image(workspace, name, lock) is not None


def verify_selected(
    workspace: Workspace, project: Project | None, name: str, image: str | None, lock_file: Path | None
) -> tuple[Verdict, Image]:
    if project and name in project.target_names():
        gated = check_target(workspace, project, name, image=image, lock_file=lock_file)
        return gated.verdict, gated.image
    assert lock_file
    lock = read_lock(lock_file)
    if lock.target != name:
        raise BadInput(f"{lock_file} is a lock of {lock.target}, not of {name}")
    workspace.progress.warn(
        f"there is no target {name} here, so its imports are not tried and its waivers do not apply"
    )
    opened = open_image(workspace, image or default_tag(name), lock.platform)
    return verify_trusted(workspace, opened, LockedTarget(lock), Vouchers.beside(workspace.settings, lock_file)), opened


class TargetStatus(msgspec.Struct):
    name: str
    hardware: str | None = None
    description: str = ""
    lock: str = "invalid"
    """fresh, pending, stale, missing or invalid."""
    image: str = "unknown"
    """built, outdated (of another lock), none, or unknown where there is no engine."""
    image_id: str | None = None
    verified: bool | None = None
    """By the static checks. None until `verify` has seen this image with this lock."""


def target_status(workspace: Workspace, project: Project, name: str) -> TargetStatus:
    try:
        target, lock = project.target(name), project.lock(name)
    except BadInput as error:
        return TargetStatus(name, description=error.message)
    state = freshness(project, name, target, lock).state if lock else "missing"
    status = TargetStatus(name, target.hardware, target.description, state)
    if not workspace.engine.reachable():
        return status
    image = built_image(workspace, name, lock)
    if image is None:
        status.image = "none"
        return status
    status.image_id = image.id
    current = lock and is_built_from(image.id, image.config.labels, lock)
    status.image = "built" if current else "outdated"
    if lock and state == "fresh" and cached_results(workspace, image, LockedTarget(lock, target)):
        vouchers = Vouchers.beside(workspace.settings, project.lock_path(name))
        status.verified = verify_image(workspace, image, LockedTarget(lock, target), vouchers, probe_imports=False).ok
    return status
