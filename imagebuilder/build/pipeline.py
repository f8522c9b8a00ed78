"""Builds an image from a lock: compile what is missing, assemble, load if wanted, verify. The caller tags it."""

from __future__ import annotations

import dataclasses
import functools
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from imagebuilder.build.options import BuildOptions
from imagebuilder.build.record import builds_to_record, record_builds
from imagebuilder.build.steps import BuildStep, drop_outdated, plan_steps, take_shared
from imagebuilder.common.digests import digest_of_value
from imagebuilder.common.errors import Refused
from imagebuilder.image.destinations.local import keep_image, name_image
from imagebuilder.image.image import Image, find_by_id
from imagebuilder.image.index.published import borrow_base_index
from imagebuilder.image.places import Places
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
from imagebuilder.store.store import Corrupt
from imagebuilder.store.vouchers import Vouchers
from imagebuilder.store.workspace import Workspace
from imagebuilder.verify.verifier import verify_image

T = TypeVar("T")
# How many damaged files of the store one build replaces before it gives up.
_MOST_REPAIRS = 20
# The ID of the image that a lock and its artefacts were last assembled into.
_IMAGES = Record("images", str)


@dataclass
class Built:
    """An image that was built, and what verify made of it."""

    image: Image
    verdict: Verdict
    rebuilt: list[str]
    """What went through BuildKit."""
    builds: set[RecordedBuild]
    """The lines for locks/T.built."""
    checkouts: dict[str, Checkout]
    """Of the components that were built from a working tree in git."""
    seconds: float = 0

    @property
    def reference(self) -> str:
        """A name for exactly this image, which `--image` takes."""
        return self.image.engine_id or self.image.name

    @property
    def taggable(self) -> bool:
        """Whether it passed, or fails only by being made from a working tree, as was asked."""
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
    """Build and verify the lock's image. One that fails verify is returned all the same.

    If components fail to build, one error is raised with the `failures` of them all.
    `lock_file` is where a lock other than the project's came from. `record` writes what was compiled beside the lock.
    """
    started = time.monotonic()
    lock = locked.lock
    lock_path = project.lock_path(lock.target)
    vouchers = Vouchers.beside(workspace.settings, lock_path, lock_file)
    require_complete(lock)
    asked = options or BuildOptions()
    load = asked.load and workspace.engine.reachable()
    options = dataclasses.replace(asked, vouchers=vouchers, load=load, for_registry=not asked.load)
    register_root(workspace.store, lock, lock_path)
    borrow_base_index(Places(workspace, project), lock, lock_path, lock_file)

    build = _ImageBuild(workspace, project, locked, options)
    built = with_repairs(workspace, build.run)
    if record and built.verdict.ok and not options.sources:
        write_record(workspace, lock_file or lock_path, lock, built.builds)
    built.seconds = time.monotonic() - started
    return built


def tag_image(workspace: Workspace, built: Built, tag: str) -> None:
    """Give the image the tag, unless it failed verify."""
    if not built.taggable:
        raise Refused(f"{built.image.id} failed verification, so {tag} stays as it was")
    name_image(workspace, built.image, tag)


def with_repairs(workspace: Workspace, build: Callable[[], T]) -> T:
    """Call `build` again for as long as it finds a damaged file in the store."""
    for _ in range(_MOST_REPAIRS):
        try:
            return build()
        except Corrupt as error:
            # The damaged file is gone from the store, so the next round fetches or makes it again.
            workspace.progress.warn(f"{error.message}; getting it again")
    return build()


def write_record(
    workspace: Workspace, lock_path: Path, lock: Lock, builds: set[RecordedBuild], *, shed: bool = True
) -> None:
    """Write the builds to the .built file beside the lock. `shed` drops the keys that the lock has left."""
    if not lock_path.is_file():  # As in `--lock <(git show …)`.
        return
    path = built_path(lock_path.absolute())
    try:
        if record_builds(workspace.store, lock_path, lock, builds, shed=shed):
            workspace.progress.say(f"wrote {path.parent.name}/{path.name}; commit it with the lock")
    except OSError as error:
        # A checkout may be read-only, and the image is still good on this machine.
        workspace.progress.warn(f"cannot write {path}, so other machines will refuse this image: {error.strerror}")


class _ImageBuild:
    """The way from a lock to a verified image. `run` may be called again after a damaged file stopped it."""

    def __init__(self, workspace: Workspace, project: Project, locked: LockedTarget, options: BuildOptions) -> None:
        self._workspace = workspace
        self._project = project
        self._locked = locked
        self._options = options
        self._rebuilt: list[str] = []

    def run(self) -> Built:
        workspace = self._workspace
        vouchers = self._options.vouchers
        steps = plan_steps(workspace.store, self._locked.lock, self._options)
        take_shared(workspace, steps, self._options)
        image = self._known_image(steps)
        if image is None:
            drop_outdated(workspace, self._locked, steps, self._options)
            self._rebuilt += [step.name for step in steps if step.artefact is None]
            image = self._new_image(steps)
        verdict = verify_image(workspace, image, self._locked, vouchers)
        if verdict.ok:
            self._share_what_waited(steps)
        return Built(
            image=image,
            verdict=verdict,
            rebuilt=list(dict.fromkeys(self._rebuilt)),
            builds=builds_to_record(workspace.store, vouchers, steps, verdict),
            checkouts=_checkouts(steps),
        )

    def _share_what_waited(self, steps: list[BuildStep]) -> None:
        shared = self._workspace.shared
        if shared is None:
            return
        for step in steps:
            if step.artefact and self._options.vouchers.vouch_for(self._workspace.store, step.artefact):
                shared.offer_if_held_back(step.name, step.artefact)

    def _known_image(self, steps: list[BuildStep]) -> Image | None:
        """Return the image that these artefacts were last assembled into, if it is still where it is wanted."""
        if self._options.no_cache:
            return None
        image_id = _IMAGES.recall(self._workspace.store, self._image_key(steps))
        if not image_id:
            return None
        image = find_by_id(self._workspace, image_id)
        if image and self._options.load and not image.engine_id:
            return None
        return image

    def _new_image(self, steps: list[BuildStep]) -> Image:
        # Late, as these take longer to import than a build with nothing to do takes.
        from imagebuilder.build.assemble.assembly import assemble
        from imagebuilder.build.assemble.parts import image_parts
        from imagebuilder.build.compile.buildkit import Compiler
        from imagebuilder.build.compile.bytecode import bytecode_artefact
        from imagebuilder.build.compile.lfs_pointers import refuse_in_stored
        from imagebuilder.build.compile.replaced_libraries import refuse_links_to_replaced
        from imagebuilder.build.compile.schedule import make_missing
        from imagebuilder.build.failures.preflight import gather_inputs, remember_inputs
        from imagebuilder.build.load import load_while_checking
        from imagebuilder.fetch.upstream import Upstream
        from imagebuilder.image.base import LockedBase

        workspace = self._workspace
        lock = self._locked.lock
        target = self._locked.target
        base = LockedBase(workspace, lock.base, lock.platform)
        if lock.prebuilt and self._options.load:
            return base.in_engine()
        if lock.prebuilt:
            return base.image()

        compiler = Compiler(workspace, lock, base, self._options)
        upstream = Upstream(workspace, self._project.root, target)
        inputs = gather_inputs(compiler, upstream, steps)
        make_missing(compiler, upstream, self._locked, steps)
        artefacts = {step.name: step.artefact for step in steps if step.artefact}
        refuse_in_stored(upstream, lock, artefacts)
        refuse_links_to_replaced(workspace.store, base, self._locked, artefacts)
        parts = image_parts(workspace.store, lock, artefacts, functools.partial(bytecode_artefact, compiler))

        config = assemble(
            workspace,
            lock,
            base,
            parts,
            reuse_layers=not self._options.no_cache,
            for_registry=self._options.for_registry,
        )
        image = keep_image(workspace, lock, config)
        del parts  # Verify reads the image's own lists, which are as large.
        if self._options.load:
            image = load_while_checking(workspace, base, image, self._locked, self._options.vouchers)
        remember_inputs(compiler, inputs)
        _IMAGES.remember(workspace.store, self._image_key(steps), image.id)
        return image

    def _image_key(self, steps: list[BuildStep]) -> str:
        installed: list[list[str] | None] = []
        for step in steps:
            if step.artefact:
                installed.append([step.key, installed_digest(self._workspace.store, step.artefact)])
            else:
                installed.append(None)
        return digest_of_value([self._locked.lock.digest, installed])


def _checkouts(steps: list[BuildStep]) -> dict[str, Checkout]:
    checkouts = {}
    for step in steps:
        if step.artefact and step.artefact.checkout:
            checkouts[step.name] = step.artefact.checkout
    return checkouts
