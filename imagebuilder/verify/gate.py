"""The gate in front of every run: find a target's image and its lock, and verify."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from imagebuilder.image.image import Image, find_in_engine, open_image
from imagebuilder.model.errors import NotFound, Refused
from imagebuilder.model.freshness import usable_lock
from imagebuilder.model.labels import default_tag
from imagebuilder.model.lock import Lock
from imagebuilder.model.project import Project
from imagebuilder.model.target import Target
from imagebuilder.model.verdict import Verdict
from imagebuilder.store.roots import register_root
from imagebuilder.store.vouchers import Vouchers
from imagebuilder.store.workspace import Workspace
from imagebuilder.verify.repeats import few_of_each_kind, without_repeats
from imagebuilder.verify.signature import verify_trusted

_FINDINGS_IN_A_MESSAGE = 10
_OF_ONE_KIND = 3


@dataclass
class Gated:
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


def gate(
    workspace: Workspace,
    project: Project,
    name: str,
    *,
    image: str | None = None,
    lock_file: Path | None = None,
    probe_imports: bool = True,
    signature: bool = True,
) -> Gated:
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
        workspace, opened, lock, target, vouchers, probe_imports=probe_imports, signature=signature
    )
    return Gated(verdict, opened, lock, target)


def built_image(workspace: Workspace, name: str, lock: Lock | None) -> Image | None:
    """The target's image in the local engine. An adopted one is also found under its own name, or by its ID."""
    adopted = lock.base if lock and lock.prebuilt else None
    if adopted and adopted.digest and not workspace.engine.reachable():
        return None
    for candidate in (default_tag(name), *([adopted.reference.removeprefix("docker://")] if adopted else [])):
        if workspace.engine.inspect(candidate):
            return open_image(workspace, candidate, lock.platform if lock else None)
    return find_in_engine(workspace, adopted.id) if adopted and adopted.id else None
