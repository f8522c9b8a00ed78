"""Builds one component from its source."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping
from pathlib import Path

from imagebuilder.build.assemble.parts import built_part, published_part
from imagebuilder.build.compile import lfs_pointers
from imagebuilder.build.compile.base_changes import BaseChanges, needed_parts, paths_of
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
from imagebuilder.model.image_config import build_arguments, given_to_build
from imagebuilder.model.interpreter import same_version
from imagebuilder.model.lock import BuildPin
from imagebuilder.model.manifest import Checkout
from imagebuilder.model.project import is_earlier_generic
from imagebuilder.store.archives import copy_file, inside
from imagebuilder.store.artefacts import Artefact
from imagebuilder.store.records import Record

# The step at which a build last failed, for `build --shell`.
_FAILED_STEPS = Record("failed-steps", int)


class ComponentBuild:
    """The build of one source component.

    `check` is called for all components before any of them runs. It lays the sources out, and they stay for `run`.
    """

    def __init__(self, compiler: Compiler, upstream: Upstream, name: str, job: BuildJob) -> None:
        self.name = name
        self.job = job
        self.compiler = compiler
        self.upstream = upstream
        self._store = upstream.store
        self._component = compiler.lock.components[name]
        assert self._component.build
        self.pin: BuildPin = self._component.build
        self.version = self._component.version
        self._working_tree = compiler.options.sources.get(name)
        # These three are known once the source is laid out.
        self._commit: str | None = None
        self._checkout: Checkout | None = None
        self.placeholders: lfs_pointers.LfsPlaceholders = {}

    @property
    def dockerfile(self) -> str:
        """The text of the component's Dockerfile, as it was locked."""
        return self._store.read(self.pin.dockerfile.sha256, self.pin.dockerfile.path).decode()

    def check(self) -> None:
        """Lay the sources out, and raise all that is sure to stop this build."""
        self.write_sources()
        self.arguments(jobs=1)  # Only for the errors that it may raise.
        failures = foreseen_failures(self.compiler, self.name, self.job, self.dockerfile, self._arriving())
        if failures:
            raise together(failures)

    def write_sources(self) -> None:
        """Write the contexts `src` and `inputs`."""
        self._write_source()
        _write_inputs(self.upstream, self.job, self.name, self.pin)

    def arguments(self, jobs: int) -> dict[str, str]:
        """Return the build arguments for its Dockerfile."""
        given = given_to_build(self.compiler.lock, self.name, jobs) | {"VERSION": self.version or ""}
        arguments = build_arguments(self.pin, self.compiler.base.config.env, given)
        if is_generic(self.dockerfile):
            arguments["SUBDIR"] = self.pin.subdir or "."
        return arguments

    def run(self, key: str, needed: Mapping[str, Artefact | None], changes: BaseChanges, jobs: int) -> Artefact:
        """Compile the component, and return its checked artefact. `needed` is as `needed_artefacts` gives it."""
        self._compile(key, needed, changes, jobs)
        artefact = component_artefact(self._store, self.name, key, self.job.output)
        artefact.commit = self._commit
        artefact.checkout = self._checkout
        artefact.base_changes = changes.digest
        needs_a_working_tree = any(other.working_tree for other in needed.values() if other)
        artefact.working_tree = self._working_tree is not None or needs_a_working_tree
        _check_result(self.compiler, self.name, artefact)
        lfs_pointers.refuse_in(self._store, self.name, artefact, self.placeholders)
        return artefact

    def failed_step(self, key: str) -> int | None:
        """Return the step at which the last build under this key failed."""
        return _FAILED_STEPS.recall(self._store, self._attempt(key))

    def _attempt(self, key: str) -> str:
        """Return a name for all that decides the steps' numbers, which count those that make `base` too."""
        return f"{key} {len(self.job.preparation)} {self.compiler.options.no_cache}"

    def _compile(self, key: str, needed: Mapping[str, Artefact | None], changes: BaseChanges, jobs: int) -> None:
        prepare_base(self.compiler, self.job, self.name, needed, changes)
        progress = self.compiler.workspace.progress
        try:
            with lfs_pointers.named_on_failure(progress, self.name, self.placeholders):
                self.compiler.run(self.name, self.job, self.dockerfile, self.arguments(jobs))
        except ImagebuilderError as error:
            _FAILED_STEPS.remember(self._store, self._attempt(key), self.job.failed_step)
            if isinstance(error, BuildFailed):
                error.hint = self._with_next_steps(error.hint)
            raise
        _FAILED_STEPS.remember(self._store, self._attempt(key), None)

    def _with_next_steps(self, hint: str | None) -> str:
        target = self.compiler.lock.target
        if is_earlier_generic(self.pin.dockerfile):
            update = f"imagebuilder lock {target} --update {self.name}"
            newer = f"`{update}` takes up the newer generic Dockerfile, which is given CMake, ninja and Rust"
            hint = "; or ".join(filter(None, (hint, newer)))
        return f"{hint}\n      to look: imagebuilder build {target} --shell {self.name}"

    def _write_source(self) -> None:
        name = self.name
        tree = self.job.folder / "tree"
        if self._working_tree:
            self._copy_working_tree(WorkingTree(self._working_tree), tree)
        else:
            self._commit = write_source(self.upstream, name, self._component, tree)
        self.placeholders = lfs_pointers.of_build(
            self.upstream, name, self._component, tree, is_checkout=self._working_tree is not None
        )
        subdir = inside(tree, self.pin.subdir, f"the subdir of {name}")
        if not subdir.is_dir():
            raise BadInput(f"{self.pin.subdir}, the subdir of {name}, is no folder of its source")
        if is_generic(self.dockerfile):
            # It gets the whole tree, as a package in a larger repository often reaches out of its folder.
            tree.rename(self.job.src)
        else:
            subdir.rename(self.job.src)

    def _copy_working_tree(self, working_tree: WorkingTree, copy: Path) -> None:
        working_tree.copy_to(copy)
        for patch in working_tree.add_patches(self._store, self.name, self._component.patches, copy):
            self.compiler.workspace.progress.say(f"the working tree of {self.name} has {patch.path} already")
        self._checkout = working_tree.checkout()

    def _arriving(self) -> set[str] | None:
        """Return the names of the files that wheels add to its base. None if it needs a build, which may add any."""
        lock = self.compiler.lock
        parts = [published_part(self._store, self.name, self.pin.packages)]
        needs = lock.all_needs(self.name)
        if any(lock.components[other].build for other in needs):
            return None
        parts += needed_parts(self._store, lock, dict.fromkeys(needs))
        return {posixpath.basename(path) for stored in parts for path in paths_of(lock, stored)}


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
    """Refuse an artefact that cannot be installed, or is not the distribution and version that the lock names."""
    if not (artefact.wheels or artefact.files):
        hint = "the Dockerfile's last stage must hold /wheels, /rootfs or both"
        raise BuildFailed(name, f"{name} built nothing", hint=hint)
    wheels = built_part(compiler.workspace.store, name, artefact).files.wheels
    versions = {wheel.name: wheel.version for wheel in wheels}
    if len(versions) != len(artefact.wheels):
        raise BuildFailed(name, f"{name} made several wheels of one distribution: {', '.join(artefact.wheels)}")
    if versions and compiler.lock.base.python is None:
        raise BuildFailed(name, f"{name} made wheels, and the base has no Python to install them in")

    pin = compiler.lock.components[name]
    if not pin.distribution:
        return
    if pin.distribution not in versions:
        raise _other_distribution(name, pin.distribution, list(versions))
    found = versions[pin.distribution]
    if pin.version and not artefact.working_tree and not same_version(pin.version, found):
        raise BuildFailed(
            name,
            f"{name} was built as another version: expected {pin.version}, found {found}",
            hint=f'have its Dockerfile pass VERSION on, or set version = "{found}" if that is right',
        )


def _other_distribution(name: str, expected: str, made: list[str]) -> BuildFailed:
    problem = f"{name} made no wheel of {expected}"
    if not made:
        return BuildFailed(name, f"{problem}; it made none", hint=f"set distribution = false for {name}")
    hint = f'set distribution = "{made[0]}" for {name}'
    return BuildFailed(name, f"{problem}; it made {', '.join(made)}", hint=hint)
