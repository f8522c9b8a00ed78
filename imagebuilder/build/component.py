"""Building one component from its source."""

from __future__ import annotations

import os
from collections.abc import Mapping

from imagebuilder.build.cargo import prepare_with_rust, write_crates
from imagebuilder.build.compiler import Compiler, Job
from imagebuilder.build.diagnosis import BuildFailed
from imagebuilder.build.ingest import component_artefact
from imagebuilder.build.layers import write_tar
from imagebuilder.build.parts import Piece, built_piece, contents_of, published_piece
from imagebuilder.build.system_packages import prepare_with_debs
from imagebuilder.build.working_tree import WorkingTree
from imagebuilder.image.composition import add_listing
from imagebuilder.image.entry import Kind
from imagebuilder.image.planned_tree import PlannedTree
from imagebuilder.image.removal import distribution_paths
from imagebuilder.image.view import View
from imagebuilder.model.component_dockerfile import is_generic
from imagebuilder.model.interpreter import same_version
from imagebuilder.model.lock import BuildPin
from imagebuilder.model.manifest import Listing
from imagebuilder.model.runtime_config import build_arguments
from imagebuilder.store.archives import copy_file
from imagebuilder.store.artefacts import Artefact
from imagebuilder.store.sources import apply_patches, inside, write_source
from imagebuilder.store.upstream import Upstream


def build_component(
    compiler: Compiler, upstream: Upstream, name: str, key: str, needed: Mapping[str, Artefact | None], jobs: int
) -> Artefact:
    """`needed` has all that it needs, directly or not: the artefact of each, or None for a wheel or the base's."""
    lock, store = compiler.lock, upstream.store
    pin = lock.components[name]
    build = pin.build
    assert build
    with compiler.job() as job:
        tree, commit = job.folder / "tree", None
        if name in compiler.options.sources:
            WorkingTree(compiler.options.sources[name]).copy_to(tree)
            apply_patches(store, name, pin.patches, tree)
        else:
            commit = write_source(upstream, name, pin, tree)
        dockerfile = store.read(build.dockerfile.sha256, build.dockerfile.path).decode()
        folder = inside(tree, build.subdir, f"the subdir of {name}")
        # A package in a larger repository often reaches out of its folder.
        (tree if is_generic(dockerfile) else folder).rename(job.src)
        _write_inputs(upstream, job, name, build)
        prepare_with_rust(store, job, build)
        prepare_with_debs(store, job, build.debs)
        _prepare_packages(compiler, job, name, build, needed)
        arguments = build_arguments(lock, name, compiler.base.config.env, jobs)
        if is_generic(dockerfile):
            arguments["SUBDIR"] = build.subdir or "."
        compiler.run(name, job, dockerfile, arguments, network=bool(build.network))
        artefact = component_artefact(store, name, key, job.output)
    artefact.commit = commit
    artefact.working_tree = name in compiler.options.sources or any(a.working_tree for a in needed.values() if a)
    _check_result(compiler, name, artefact)
    return artefact


def _write_inputs(upstream: Upstream, job: Job, name: str, build: BuildPin) -> None:
    store = upstream.store
    for input_name, source in build.inputs.items():
        what = f"{name} (input {input_name})"
        if source.file:
            copy_file(store.path(str(source.file.sha256), what), job.inputs / input_name)
        else:
            write_source(upstream, what, source, job.inputs / input_name)
    write_crates(upstream, job.inputs, name, build)


def _prepare_packages(
    compiler: Compiler, job: Job, name: str, build: BuildPin, needed: Mapping[str, Artefact | None]
) -> None:
    """Install the build packages and what it needs into `base`, and lay the latter out as `deps` too."""
    lock, store = compiler.lock, compiler.workspace.store
    pieces = [published_piece(store, name, build.packages)] if build.packages else []
    (job.deps / "wheels").mkdir(parents=True)
    (job.deps / "rootfs").mkdir()
    for other, artefact in needed.items():
        pin = lock.components[other]
        wheels = artefact.wheels if artefact else {str(pin.wheel.filename): str(pin.wheel.sha256)} if pin.wheel else {}
        for filename, blob in wheels.items():
            copy_file(store.path(blob, filename), job.deps / "wheels" / filename)
        if artefact:
            pieces.append(built_piece(store, other, artefact))
        elif pin.wheel:
            pieces.append(published_piece(store, other, [pin.wheel], pin.patches))
    if not pieces:
        return
    _write_deps_rootfs(compiler, job, pieces)
    base, tree = compiler.base, PlannedTree(compiler.base.view)
    arriving = {distribution for piece in pieces for distribution in piece.wheels}
    leaving = [path for _, path in distribution_paths(base.python, arriving)] if base.python else []
    if removed := list(filter(None, (tree.remove(name, path) for path in leaving))):
        (job.context / "removed").write_bytes(b"\0".join(map(os.fsencode, removed)))
        job.preparation.append(
            "RUN --mount=type=bind,source=removed,target=/.imagebuilder xargs -0 rm -rf < /.imagebuilder"
        )
    tree.end_layer()
    for piece in pieces:
        add_listing(tree, piece.owner, piece.part.listing, lock.base.python)
    with (job.context / "packages.tar").open("wb") as tar, contents_of(store, pieces) as contents:
        write_tar(tar, tree.end_layer(), contents)
    job.preparation.append("ADD packages.tar /")


def _write_deps_rootfs(compiler: Compiler, job: Job, pieces: list[Piece]) -> None:
    """Through a tree of its own, whose paths hold no link, so that nothing is written outside the folder."""
    tree = PlannedTree(View([]))
    for piece in pieces:
        add_listing(tree, piece.owner, Listing(files=piece.part.listing.files), None)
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


def _check_result(compiler: Compiler, name: str, artefact: Artefact) -> None:
    pin, store = compiler.lock.components[name], compiler.workspace.store
    if not (artefact.wheels or artefact.files):
        raise BuildFailed(
            name, f"{name} built nothing", hint="the Dockerfile's last stage must hold /wheels, /rootfs or both"
        )
    made = {wheel.name: wheel.version for wheel in built_piece(store, name, artefact).part.listing.wheels}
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
