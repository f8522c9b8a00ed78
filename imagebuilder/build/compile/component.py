"""Building one component from its source."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping

from imagebuilder.build.assemble.parts import built_part, published_part
from imagebuilder.build.compile import lfs_pointers
from imagebuilder.build.compile.base_changes import BaseChanges, needed_pieces, paths_of
from imagebuilder.build.compile.base_stage import prepare_base
from imagebuilder.build.compile.buildkit import BuildJob, Compiler
from imagebuilder.build.compile.cargo import write_crates
from imagebuilder.build.compile.ingest import component_artefact
from imagebuilder.build.compile.working_tree import WorkingTree
from imagebuilder.build.failures.diagnosis import BuildFailed
from imagebuilder.build.failures.early_checks import foreseen_failures
from imagebuilder.common.errors import BadInput, ImagebuilderError, together
from imagebuilder.fetch.sources import write_source
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.model.dockerfile import is_generic
from imagebuilder.model.image_config import build_arguments
from imagebuilder.model.interpreter import same_version
from imagebuilder.model.lock import BuildPin
from imagebuilder.model.manifest import Checkout
from imagebuilder.model.project import is_earlier_generic
from imagebuilder.store.archives import copy_file, inside
from imagebuilder.store.artefacts import Artefact
from imagebuilder.store.records import Record

_FAILED_STEPS = Record("failed-steps", int)


class ComponentBuild:
    """`check` comes first, for all components. It lays the sources out, and they stay for `run`."""

    def __init__(self, compiler: Compiler, upstream: Upstream, name: str, job: BuildJob) -> None:
        self.name, self.job, self._compiler, self._upstream = name, job, compiler, upstream
        self._pin = compiler.lock.components[name]
        assert self._pin.build
        self.pin: BuildPin = self._pin.build
        self._commit: str | None = None
        self._checkout: Checkout | None = None
        self._placeholders: lfs_pointers.Placeholders = {}

    @property
    def dockerfile(self) -> str:
        return self._upstream.store.read(self.pin.dockerfile.sha256, self.pin.dockerfile.path).decode()

    def check(self) -> None:
        """Raises all that is sure to stop this build."""
        self.write_sources()
        self.arguments(jobs=1)
        if failures := foreseen_failures(self._compiler, self.name, self.job, self.dockerfile, self._arriving()):
            raise together(failures)

    def write_sources(self) -> None:
        """Its `src` and `inputs`."""
        self._write_source()
        _write_inputs(self._upstream, self.job, self.name, self.pin)

    def failed_step(self, key: str) -> int | None:
        """Where its last build under this key failed."""
        return _FAILED_STEPS.recall(self._upstream.store, self._attempt(key))

    def _attempt(self, key: str) -> str:
        """Steps are numbered with those that make `base`."""
        return f"{key} {len(self.job.preparation)} {self._compiler.options.no_cache}"

    def arguments(self, jobs: int) -> dict[str, str]:
        """For its Dockerfile."""
        arguments = build_arguments(self._compiler.lock, self.name, self._compiler.base.config.env, jobs)
        if is_generic(self.dockerfile):
            arguments["SUBDIR"] = self.pin.subdir or "."
        return arguments

    def run(self, key: str, needed: Mapping[str, Artefact | None], changes: BaseChanges, jobs: int) -> Artefact:
        """`needed` has all that it needs, directly or not: the artefact of each, or None for a wheel or the base's."""
        compiler, name = self._compiler, self.name
        prepare_base(compiler, self.job, name, needed, changes)
        try:
            with lfs_pointers.named_on_failure(compiler.workspace.progress, name, self._placeholders):
                compiler.run(name, self.job, self.dockerfile, self.arguments(jobs))
        except ImagebuilderError as error:
            _FAILED_STEPS.remember(self._upstream.store, self._attempt(key), self.job.failed_step)
            if isinstance(error, BuildFailed) and is_earlier_generic(self.pin.dockerfile):
                update = f"imagebuilder lock {compiler.lock.target} --update {name}"
                newer = f"`{update}` takes up the newer generic Dockerfile, which is given CMake, ninja and Rust"
                error.hint = "; or ".join(filter(None, (error.hint, newer)))
            if isinstance(error, BuildFailed):
                error.hint = f"{error.hint}\n      to look: imagebuilder build {compiler.lock.target} --shell {name}"
            raise
        _FAILED_STEPS.remember(self._upstream.store, self._attempt(key), None)
        artefact = component_artefact(self._upstream.store, name, key, self.job.output)
        artefact.commit, artefact.checkout, artefact.base_changes = self._commit, self._checkout, changes.digest
        artefact.working_tree = name in compiler.options.sources or any(a.working_tree for a in needed.values() if a)
        _check_result(compiler, name, artefact)
        lfs_pointers.refuse_in(self._upstream.store, name, artefact, self._placeholders)
        return artefact

    def _write_source(self) -> None:
        name, tree = self.name, self.job.folder / "tree"
        if name in self._compiler.options.sources:
            working_tree = WorkingTree(self._compiler.options.sources[name])
            working_tree.copy_to(tree)
            for patch in working_tree.add_patches(self._upstream.store, name, self._pin.patches, tree):
                self._compiler.workspace.progress.say(f"the working tree of {name} has {patch.path} already")
            self._checkout = working_tree.checkout()
        else:
            self._commit = write_source(self._upstream, name, self._pin, tree)
        is_checkout = name in self._compiler.options.sources
        self._placeholders = lfs_pointers.of_build(self._upstream, name, self._pin, tree, is_checkout=is_checkout)
        folder = inside(tree, self.pin.subdir, f"the subdir of {name}")
        if not folder.is_dir():
            raise BadInput(f"{self.pin.subdir}, the subdir of {name}, is no folder of its source")
        # A package in a larger repository often reaches out of its folder.
        (tree if is_generic(self.dockerfile) else folder).rename(self.job.src)

    def _arriving(self) -> set[str] | None:
        """The names of the files that wheels add to its base. None if it needs a build, which may hold anything."""
        lock, store = self._compiler.lock, self._upstream.store
        pieces = [published_part(store, self.name, self.pin.packages)]
        needs = lock.all_needs(self.name)
        if any(lock.components[other].build for other in needs):
            return None
        pieces += needed_pieces(store, lock, dict.fromkeys(needs))
        return {posixpath.basename(path) for piece in pieces for path in paths_of(lock, piece)}


def _write_inputs(upstream: Upstream, job: BuildJob, name: str, build: BuildPin) -> None:
    store = upstream.store
    for input_name, source in build.inputs.items():
        what = f"{name} (input {input_name})"
        if source.file:
            copy_file(store.path(str(source.file.sha256), what), job.inputs / input_name)
        else:
            write_source(upstream, what, source, job.inputs / input_name)
    write_crates(upstream, job.inputs, name, build)


def _check_result(compiler: Compiler, name: str, artefact: Artefact) -> None:
    pin, store = compiler.lock.components[name], compiler.workspace.store
    if not (artefact.wheels or artefact.files):
        raise BuildFailed(
            name, f"{name} built nothing", hint="the Dockerfile's last stage must hold /wheels, /rootfs or both"
        )
    made = {wheel.name: wheel.version for wheel in built_part(store, name, artefact).part.listing.wheels}
    if len(made) != len(artefact.wheels):
        raise BuildFailed(name, f"{name} made several wheels of one distribution: {', '.join(artefact.wheels)}")
    if made and compiler.lock.base.python is None:
        raise BuildFailed(name, f"{name} made wheels, and the base has no Python to install them in")
    if pin.distribution and pin.distribution not in made:
        hint = f'set distribution = "{next(iter(made))}"' if made else "set distribution = false"
        raise BuildFailed(
            name,
            f"{name} made no wheel of {pin.distribution}; it made {', '.join(made) or 'none'}",
            hint=f"{hint} for {name}",
        )
    if (
        pin.distribution
        and pin.version
        and not artefact.working_tree
        and not same_version(pin.version, made[pin.distribution])
    ):
        hint = f'have its Dockerfile pass VERSION on, or set version = "{made[pin.distribution]}" if that is right'
        raise BuildFailed(
            name,
            f"{name} was built as another version: expected {pin.version}, found {made[pin.distribution]}",
            hint=hint,
        )
