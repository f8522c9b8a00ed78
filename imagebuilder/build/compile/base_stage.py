"""The steps that make a component's `base` from the locked one, and its `deps`."""

from __future__ import annotations

import os
from collections.abc import Mapping

from imagebuilder.build.assemble.layers import write_tar
from imagebuilder.build.assemble.parts import StoredPart, contents_of, published_part
from imagebuilder.build.compile.base_changes import BaseChanges, needed_pieces
from imagebuilder.build.compile.buildkit import BuildJob, Compiler
from imagebuilder.build.compile.cargo import prepare_with_rust
from imagebuilder.build.compile.system_packages import prepare_with_debs
from imagebuilder.compose.composition import add_listing, add_patched_files, distribution_paths, removals
from imagebuilder.compose.planned_tree import PlannedTree
from imagebuilder.image.index.entry import Kind
from imagebuilder.image.index.view import View
from imagebuilder.model.manifest import FileList
from imagebuilder.store.archives import copy_file
from imagebuilder.store.artefacts import Artefact


def prepare_base(
    compiler: Compiler, job: BuildJob, name: str, needed: Mapping[str, Artefact | None], changes: BaseChanges
) -> None:
    """Install the build's own packages, what it needs and the image's changes, and lay what it needs out as `deps`."""
    lock, store = compiler.lock, compiler.workspace.store
    build = lock.components[name].build
    assert build
    prepare_with_rust(store, job, build)
    # A development package that changes takes its libraries along.
    own_debs = {deb.name for deb in build.debs}
    prepare_with_debs(store, job, [*build.debs, *(d for d in lock.debs if changes.debs and d.name not in own_debs)])
    pieces = [published_part(store, name, build.packages)] if build.packages else []
    pieces += needed_pieces(store, lock, needed)
    _write_deps(compiler, job, needed, pieces)
    _install(compiler, job, name, [*_image_wheels(compiler, name, changes, pieces), *pieces], changes)


def _image_wheels(compiler: Compiler, name: str, changes: BaseChanges, own: list[StoredPart]) -> list[StoredPart]:
    """With a replaced distribution come the image's other packages, which it may need in order to import."""
    lock, store = compiler.lock, compiler.workspace.store
    if not changes.wheels:
        return []
    taken = {distribution for piece in own for distribution in piece.wheels}
    pieces = [published_part(store, name, [package for package in lock.packages if package.name not in taken])]
    for owner, pin in lock.components.items():
        if pin.wheel and owner in changes.wheels:
            pieces.append(published_part(store, owner, [pin.wheel], pin.patches))
    return pieces


def _install(compiler: Compiler, job: BuildJob, name: str, pieces: list[StoredPart], changes: BaseChanges) -> None:
    if not (pieces or changes.patched):
        return
    lock, base, tree = compiler.lock, compiler.base, PlannedTree(compiler.base.view)
    arriving = {distribution for piece in pieces for distribution in piece.wheels}
    leaving = [path for _, path in distribution_paths(base.python, arriving)] if base.python else []
    stale_bytecode = [path for owner, path in removals(base.view, None, lock) if owner in changes.patched]
    if removed := list(filter(None, (tree.remove(name, p) for p in (*leaving, *changes.removed, *stale_bytecode)))):
        (job.context / "removed").write_bytes(b"\0".join(map(os.fsencode, removed)))
        job.preparation.append(
            "RUN --mount=type=bind,source=removed,target=/.imagebuilder xargs -0 rm -rf < /.imagebuilder"
        )
    tree.end_layer()
    for owner, files in changes.patched.items():
        add_patched_files(tree, owner, files)
    for piece in pieces:
        add_listing(tree, piece.owner, piece.part.listing, lock.base.python)
    with (job.context / "packages.tar").open("wb") as tar, contents_of(compiler.workspace.store, pieces) as contents:
        write_tar(tar, tree.end_layer(), contents)
    job.preparation.append("ADD packages.tar /")


def _write_deps(
    compiler: Compiler, job: BuildJob, needed: Mapping[str, Artefact | None], pieces: list[StoredPart]
) -> None:
    lock, store = compiler.lock, compiler.workspace.store
    (job.deps / "wheels").mkdir(parents=True)
    (job.deps / "rootfs").mkdir()
    for other, artefact in needed.items():
        wheels = dict(artefact.wheels) if artefact else {}
        if published := lock.components[other].wheel:
            wheels[str(published.filename)] = str(published.sha256)
        for filename, blob in wheels.items():
            copy_file(store.path(blob, filename), job.deps / "wheels" / filename)
    _write_deps_rootfs(compiler, job, pieces)


def _write_deps_rootfs(compiler: Compiler, job: BuildJob, pieces: list[StoredPart]) -> None:
    """Through a tree of its own, whose paths hold no link, so that nothing is written outside the folder."""
    tree = PlannedTree(View([]))
    for piece in pieces:
        add_listing(tree, piece.owner, FileList(files=piece.part.listing.files), None)
    with contents_of(compiler.workspace.store, pieces) as contents:
        for path, change in sorted(tree.end_layer().items()):
            assert change.entry
            place = job.deps / "rootfs" / path.lstrip("/")
            if change.entry.kind is Kind.FOLDER:
                place.mkdir()
            elif change.entry.kind is Kind.SYMLINK:
                place.symlink_to(change.entry.link)
            else:
                with contents.open(change)[1] as source, place.open("xb") as copy:
                    copy.writelines(iter(lambda: source.read(2**20), b""))
                place.chmod(change.entry.mode & 0o777 | 0o400)
