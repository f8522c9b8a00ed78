"""Building an image from a lock: make what is missing, assemble, load, verify. Tagging is the caller's last step."""

from __future__ import annotations

import dataclasses
import time
from dataclasses import dataclass
from pathlib import Path

from imagebuilder.build.options import BuildOptions
from imagebuilder.build.record import builds_to_record, record_builds
from imagebuilder.build.steps import BuildStep, drop_outdated, plan_steps, take_shared
from imagebuilder.common.digests import digest_of_value
from imagebuilder.common.errors import Refused
from imagebuilder.image.destinations.destination import Destination
from imagebuilder.image.destinations.engine import EngineDestination
from imagebuilder.image.image import Image
from imagebuilder.model.built_file import RecordedBuild, built_path
from imagebuilder.model.freshness import require_complete
from imagebuilder.model.lock import Lock
from imagebuilder.model.locked_target import LockedTarget
from imagebuilder.model.manifest import Checkout
from imagebuilder.model.project import Project
from imagebuilder.model.verdict import WORKING_TREE, Verdict
from imagebuilder.store.artefacts import installed_digest
from imagebuilder.store.records import Record
from imagebuilder.store.roots import register_root
from imagebuilder.store.store import Corrupt, Store
from imagebuilder.store.vouchers import Vouchers
from imagebuilder.store.workspace import Workspace
from imagebuilder.verify.verifier import verify_image

_MOST_REPAIRS = 20

_IMAGES = Record("images", str)


@dataclass
class Built:
    image: Image
    verdict: Verdict
    rebuilt: list[str]
    """What went through BuildKit."""
    seconds: float
    builds: set[RecordedBuild]
    """The lines for locks/T.built."""
    checkouts: dict[str, Checkout]
    """Of the components that were built from a working tree in git."""
    destination: Destination
    """Where the image is."""

    @property
    def taggable(self) -> bool:
        """It passed, or fails only by being made from a working tree, as was asked."""
        return all(finding.check == WORKING_TREE for finding in self.verdict.findings if finding.fails)


def build_image(
    workspace: Workspace,
    project: Project,
    locked: LockedTarget,
    options: BuildOptions | None = None,
    *,
    lock_file: Path | None = None,
    record: bool = True,
) -> Built:
    """Raises one error with the `failures` of all that does not build. An image that fails verify is returned.

    `lock_file` is where a lock other than the project's came from. `record` writes what was compiled beside the lock.
    """
    lock = locked.lock
    started = time.monotonic()
    vouchers = Vouchers.beside(workspace.settings, project.lock_path(lock.target), lock_file)
    options = dataclasses.replace(options or BuildOptions(), vouchers=vouchers)
    require_complete(lock)
    workspace.engine.require_modern()
    register_root(workspace.store, lock, project.lock_path(lock.target))
    destination = EngineDestination(workspace)
    rebuilt: dict[str, None] = {}
    repairs = 0
    while True:
        try:
            steps = plan_steps(workspace.store, lock, options)
            take_shared(workspace, steps, options)
            image = _known_image(workspace, destination, lock, options, steps)
            if image is None:
                drop_outdated(workspace, locked, steps, options)
                rebuilt |= dict.fromkeys(step.name for step in steps if step.artefact is None)
                image = _new_image(workspace, destination, project, locked, options, steps)
            verdict = verify_image(workspace, image, locked, vouchers)
            builds = builds_to_record(workspace.store, vouchers, steps, verdict)
            if record and verdict.ok and not options.sources:
                _record(workspace, lock_file or project.lock_path(lock.target), lock, builds)
            checkouts = {s.name: s.artefact.checkout for s in steps if s.artefact and s.artefact.checkout}
            return Built(image, verdict, list(rebuilt), time.monotonic() - started, builds, checkouts, destination)
        except Corrupt as error:
            # The damaged file is gone from the store, so the next round fetches or makes it again.
            repairs += 1
            if repairs > _MOST_REPAIRS:
                raise
            workspace.progress.warn(f"{error.message}; getting it again")


def _record(workspace: Workspace, lock_path: Path, lock: Lock, builds: set[RecordedBuild]) -> None:
    if not lock_path.is_file():  # As in `--lock <(git show …)`.
        return
    path = built_path(lock_path.absolute())
    try:
        if record_builds(workspace.store, lock_path, lock, builds):
            workspace.progress.say(f"wrote {path.parent.name}/{path.name}; commit it with the lock")
    except OSError as error:
        # A checkout may be read-only, and the image is still good on this machine.
        workspace.progress.warn(f"cannot write {path}, so other machines will refuse this image: {error.strerror}")


def tag_image(built: Built, tag: str) -> None:
    if not built.taggable:
        raise Refused(f"{built.image.id} failed verification, so {tag} stays as it was")
    built.destination.tag(built.image, tag)


def _known_image(
    workspace: Workspace, destination: Destination, lock: Lock, options: BuildOptions, steps: list[BuildStep]
) -> Image | None:
    """The one that these artefacts were last assembled into, if the destination still has it."""
    store = workspace.store
    known = None if options.no_cache else _IMAGES.recall(store, _image_key(store, lock, steps))
    return destination.find(known) if known else None


def _new_image(
    workspace: Workspace,
    destination: Destination,
    project: Project,
    locked: LockedTarget,
    options: BuildOptions,
    steps: list[BuildStep],
) -> Image:
    # Late, as these take longer to import than a build with nothing to do takes.
    from imagebuilder.build.assemble.assembly import assemble
    from imagebuilder.build.compile.buildkit import Compiler
    from imagebuilder.build.compile.lfs_pointers import refuse_in_stored
    from imagebuilder.build.compile.schedule import make_missing
    from imagebuilder.build.failures.preflight import gather_inputs, remember_inputs
    from imagebuilder.build.load import load_and_index
    from imagebuilder.fetch.upstream import Upstream
    from imagebuilder.image.base import LockedBase

    lock = locked.lock
    base = LockedBase(workspace, lock.base, lock.platform)
    if lock.prebuilt:
        return destination.get_base(base)
    compiler, upstream = Compiler(workspace, lock, base, options), Upstream(workspace, project.root, locked.target)
    inputs = gather_inputs(compiler, upstream, steps)
    make_missing(compiler, upstream, locked.target, steps)
    refuse_in_stored(upstream, lock, {step.name: step.artefact for step in steps})
    config = assemble(compiler, {step.name: step.artefact for step in steps if step.artefact})
    image = load_and_index(workspace, destination, destination.get_base(base), config, locked.target)
    remember_inputs(compiler, inputs)
    _IMAGES.remember(workspace.store, _image_key(workspace.store, lock, steps), image.id)
    return image


def _image_key(store: Store, lock: Lock, steps: list[BuildStep]) -> str:
    installed = [step.artefact and [step.key, installed_digest(store, step.artefact)] for step in steps]
    return digest_of_value([lock.digest, installed])
