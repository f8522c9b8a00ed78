"""Prepares what a component's Dockerfile starts from: the stage `base`, and the context `deps`."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from imagebuilder.build.assemble.layers import write_tar
from imagebuilder.build.assemble.parts import StoredPart, built_part, contents_of, distributions_in, published_part
from imagebuilder.build.compile.base_changes import BaseChanges, needed_parts
from imagebuilder.build.compile.buildkit import BuildJob, Compiler
from imagebuilder.build.compile.cargo import prepare_with_rust
from imagebuilder.build.compile.system_packages import prepare_with_debs
from imagebuilder.compose.composition import add_file_list, add_patched_files
from imagebuilder.compose.planned_tree import PlannedTree
from imagebuilder.compose.removals import distribution_paths, removals
from imagebuilder.image.index.entry import Kind
from imagebuilder.image.index.view import View
from imagebuilder.model.compile_stage import STAGE
from imagebuilder.model.manifest import FileList
from imagebuilder.store.archives import copy_file
from imagebuilder.store.artefacts import Artefact


def prepare_base(
    compiler: Compiler, job: BuildJob, name: str, needed: Mapping[str, Artefact | None], changes: BaseChanges
) -> None:
    """Install the build's own packages, what it needs and the image's changes, and lay what it needs out as `deps`."""
    lock = compiler.lock
    store = compiler.workspace.store
    build = lock.components[name].build
    assert build
    prepare_with_rust(store, job, build)

    debs = list(build.debs)
    if changes.debs:
        # A development package that changes takes its libraries along.
        own = {deb.name for deb in build.debs}
        debs += [deb for deb in lock.debs if deb.name not in own]
    prepare_with_debs(store, job, debs)

    parts = []
    if build.packages:
        parts.append(published_part(store, name, build.packages))
    parts += needed_parts(store, lock, needed)
    _write_deps_wheels(compiler, job, needed)
    _write_rootfs(compiler, job.deps / "rootfs", parts)
    parts = _image_wheels(compiler, name, changes, parts) + parts
    if parts or changes.patched:
        tree = PlannedTree(compiler.base.view)
        _remove_replaced(compiler, job, name, tree, parts, changes)
        _install(compiler, job, tree, parts, changes)


def stand_in_for_compile(compiler: Compiler, job: BuildJob, name: str, compiled: Artefact) -> None:
    """Lay out what the stage `compile` made, so that the later stages read that and the stage does not run."""
    folder = job.folder / "compiled"
    _write_wheels(compiler, folder / "wheels", compiled.wheels)
    _write_rootfs(compiler, folder / "rootfs", [built_part(compiler.workspace.store, name, compiled)])
    job.stages[STAGE] = folder


def _image_wheels(compiler: Compiler, name: str, changes: BaseChanges, own: list[StoredPart]) -> list[StoredPart]:
    """Return the wheels that replace the base's, with the image's other packages, which they may import."""
    if not changes.wheels:
        return []
    lock = compiler.lock
    store = compiler.workspace.store
    taken = distributions_in(own)
    packages = [package for package in lock.packages if package.name not in taken]
    parts = [published_part(store, name, packages)]
    for owner, pin in lock.components.items():
        if pin.wheel and owner in changes.wheels:
            parts.append(published_part(store, owner, [pin.wheel], pin.patches))
    return parts


def _remove_replaced(
    compiler: Compiler, job: BuildJob, name: str, tree: PlannedTree, parts: list[StoredPart], changes: BaseChanges
) -> None:
    """Add a step that deletes the base's copies of what is about to be installed, and whatever is in its way."""
    base = compiler.base
    paths = []
    if base.python:
        paths += [path for _, path in distribution_paths(base.python, distributions_in(parts))]
    paths += changes.removed
    # The bytecode of the files that are patched.
    paths += [path for owner, path in removals(base.view, None, compiler.lock) if owner in changes.patched]
    removed = list(filter(None, (tree.remove(name, path) for path in paths)))
    if removed:
        (job.context / "removed").write_bytes(b"\0".join(map(os.fsencode, removed)))
        job.preparation.append(
            "RUN --mount=type=bind,source=removed,target=/.imagebuilder xargs -0 rm -rf < /.imagebuilder"
        )
    tree.end_layer()  # That step does the removing, so these changes go into no tar.


def _install(
    compiler: Compiler, job: BuildJob, tree: PlannedTree, parts: list[StoredPart], changes: BaseChanges
) -> None:
    """Add a step that unpacks the patched files and the parts, laid out as assembly would."""
    for owner, files in changes.patched.items():
        add_patched_files(tree, owner, files)
    for stored in parts:
        add_file_list(tree, stored.owner, stored.files, compiler.lock.base.python)
    with (job.context / "packages.tar").open("wb") as tar, contents_of(compiler.workspace.store, parts) as contents:
        write_tar(tar, tree.end_layer(), contents)
    job.preparation.append("ADD packages.tar /")


def _write_deps_wheels(compiler: Compiler, job: BuildJob, needed: Mapping[str, Artefact | None]) -> None:
    wheels: dict[str, str] = {}
    for other, artefact in needed.items():
        if artefact:
            wheels.update(artefact.wheels)
        if published := compiler.lock.components[other].wheel:
            wheels[str(published.filename)] = str(published.sha256)
    _write_wheels(compiler, job.deps / "wheels", wheels)


def _write_wheels(compiler: Compiler, folder: Path, wheels: Mapping[str, str]) -> None:
    folder.mkdir(parents=True)
    for filename, blob in wheels.items():
        copy_file(compiler.workspace.store.path(blob, filename), folder / filename)


def _write_rootfs(compiler: Compiler, folder: Path, parts: list[StoredPart]) -> None:
    folder.mkdir()
    # A tree of its own gives paths that hold no link, so that nothing is written outside the folder.
    tree = PlannedTree(View([]))
    for stored in parts:
        add_file_list(tree, stored.owner, FileList(files=stored.files.files), None)
    with contents_of(compiler.workspace.store, parts) as contents:
        for path, change in sorted(tree.end_layer().items()):
            assert change.entry
            place = folder / path.lstrip("/")
            if change.entry.kind is Kind.FOLDER:
                place.mkdir()
            elif change.entry.kind is Kind.SYMLINK:
                place.symlink_to(change.entry.link)
            else:
                with contents.open(change).stream as source, place.open("xb") as copy:
                    shutil.copyfileobj(source, copy)
                place.chmod(change.entry.mode & 0o777 | 0o400)  # buildx must be able to read it.
