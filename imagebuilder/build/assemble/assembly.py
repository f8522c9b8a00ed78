"""From artefacts and wheels to layers and a config."""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping

from imagebuilder.build.assemble.layers import largest_first, layer_blob, within_depth
from imagebuilder.build.assemble.parts import StoredPart, built_part, contents_of, published_part
from imagebuilder.build.compile.buildkit import Compiler
from imagebuilder.build.compile.bytecode import build_bytecode
from imagebuilder.build.compile.schedule import once
from imagebuilder.build.failures.diagnosis import BuildFailed
from imagebuilder.common.digests import digest_of
from imagebuilder.compose.base_patches import patch_base_package
from imagebuilder.compose.composition import compose, part_bytes, part_names
from imagebuilder.compose.planned_tree import Change, PlannedTree
from imagebuilder.image.base import LockedBase
from imagebuilder.model import manifest
from imagebuilder.model.artefact_keys import bytecode_key
from imagebuilder.model.image_config import runtime_config
from imagebuilder.model.lock import Lock
from imagebuilder.store.artefacts import Artefact
from imagebuilder.tools.parallel import each

_CREATED = "1980-01-02T00:00:00Z"


def assemble(compiler: Compiler, artefacts: Mapping[str, Artefact]) -> bytes:
    """The image's config. Its layers are in the store."""
    workspace, lock, base = compiler.workspace, compiler.lock, compiler.base
    store, pieces = workspace.store, _pieces(compiler, artefacts)
    _refuse_second_copies(lock, base, pieces)
    for name, pin in lock.components.items():
        if not all(map(store.has, pin.patched_files.values())):
            patch_base_package(store, base, name, pin)
    own_files = {manifest.part_path(name): part_bytes(piece.part) for name, piece in pieces.items()}
    own_files[manifest.VERSIONS] = manifest.versions_text(_observed(lock, base, pieces)).encode()
    own_files[manifest.BASE_CONFIG] = base.config_bytes
    if (theirs := base.view.read(manifest.VERSIONS)) is not None:
        own_files[manifest.BASE_VERSIONS] = theirs
    parts = {name: piece.part for name, piece in pieces.items()}
    composed = compose(PlannedTree(base.view), base.python, lock, parts, own_files)
    layers = within_depth({name: changes for name, changes in composed if changes}, len(lock.base.diff_ids))

    def write(changes: dict[str, Change]) -> str:
        with contents_of(store, list(pieces.values())) as contents:
            return layer_blob(store, changes, contents, reuse=not compiler.options.no_cache)

    with workspace.progress.task("writing layers"):
        diff_ids = dict(zip(layers, each(write, layers.values(), workers=4), strict=True))
    sizes = {name: store.blob_path(diff_id).stat().st_size for name, diff_id in diff_ids.items()}
    return _config(lock, base, {name: diff_ids[name] for name in largest_first(layers, sizes)})


def _pieces(compiler: Compiler, artefacts: Mapping[str, Artefact]) -> dict[str, StoredPart]:
    lock, store = compiler.lock, compiler.workspace.store
    pieces: dict[str, StoredPart] = {}
    for name in part_names(lock):
        owner = name.partition(".")[0]
        pin = lock.components.get(name)
        if name != owner:
            key = bytecode_key(lock, pieces[owner].part.listing.digest)
            compiled = once(compiler, name, key, functools.partial(build_bytecode, compiler, name, key, pieces[owner]))
            pieces[name] = built_part(store, owner, compiled)
        elif name in artefacts:
            pieces[name] = built_part(store, name, artefacts[name])
        elif pin and pin.wheel:
            pieces[name] = published_part(store, name, [pin.wheel], pin.patches)
        else:
            pieces[name] = published_part(store, name, lock.packages)
    return pieces


def _refuse_second_copies(lock: Lock, base: LockedBase, pieces: Mapping[str, StoredPart]) -> None:
    """A build may make wheels that the lock could not foresee."""
    owners = dict.fromkeys((base.python.distributions.keys() if base.python else set()) - set(lock.remove), "the base")
    for name, piece in pieces.items():
        for distribution in piece.wheels:
            if owners.setdefault(distribution, name) != name:
                hint = f'add replaces = ["{distribution}"] to {name}, or leave that wheel out of /wheels'
                raise BuildFailed(name, f"{name} made {distribution}, which {owners[distribution]} has too", hint=hint)


def _observed(lock: Lock, base: LockedBase, pieces: Mapping[str, StoredPart]) -> dict[str, str]:
    """Versions as the wheels and the base give them, and commits as they were checked out."""
    values = manifest.heading(lock, base.config.platform, base.id)
    for name, pin in lock.installed().items():
        part = pieces[name].part if name in pieces else None
        versions = {wheel.name: wheel.version for wheel in part.listing.wheels} if part else {}
        if part is None and base.python and pin.distribution in base.python.distributions:
            versions[pin.distribution] = base.python.distributions[pin.distribution].version
        from_tree = part is not None and part.working_tree
        seen = {
            manifest.variable(name, "VERSION_GUESS" if pin.version_is_guess else "VERSION"): versions.get(
                pin.distribution or ""
            ),
            manifest.variable(name, "COMMIT"): part.commit if part else None,
            manifest.variable(name, "DECLARED_COMMIT"): pin.declared_commit,
            # The store checked the bytes against this hash when it handed them over.
            manifest.variable(name, "SHA256"): pin.download.sha256 if pin.download and not from_tree else None,
            manifest.variable(name, "SOURCE"): "working-tree" if from_tree else None,
        }
        if part and part.checkout:
            seen[manifest.variable(name, "CHECKOUT")] = part.checkout.commit
            seen[manifest.variable(name, "DIFF")] = part.checkout.diff and digest_of(part.checkout.diff.encode())
        values |= {key: value.removeprefix("sha256:") for key, value in seen.items() if value}
    return values


def _config(lock: Lock, base: LockedBase, layers: Mapping[str, str]) -> bytes:
    theirs = json.loads(base.config_bytes)
    config = {key: theirs[key] for key in ("architecture", "os", "variant") if key in theirs}
    config["created"] = _CREATED
    config["config"] = runtime_config(lock, base.config.runtime, base.config.env)
    config["rootfs"] = {"type": "layers", "diff_ids": [*base.config.diff_ids, *layers.values()]}
    if theirs.get("history"):
        config["history"] = [
            *theirs["history"],
            *({"created": _CREATED, "created_by": f"imagebuilder: {n}"} for n in layers),
        ]
    return json.dumps(config, sort_keys=True, separators=(",", ":")).encode()
