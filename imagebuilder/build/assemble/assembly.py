"""Writes an image's layers and config from its parts. Nothing is compiled here."""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping

from imagebuilder.build.assemble.layers import largest_first, layer_blob, within_depth
from imagebuilder.build.assemble.parts import StoredPart, contents_of
from imagebuilder.build.failures.diagnosis import BuildFailed
from imagebuilder.common.digests import digest_of
from imagebuilder.compose.base_patches import patch_base_package
from imagebuilder.compose.composition import compose, part_bytes
from imagebuilder.compose.planned_tree import Change, PlannedTree
from imagebuilder.image.base import LockedBase
from imagebuilder.model import manifest
from imagebuilder.model.image_config import runtime_config
from imagebuilder.model.lock import ComponentPin, Lock
from imagebuilder.model.manifest import Part
from imagebuilder.model.patches import patches_line
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.parallel import BUSY_WORKERS, each

# The time of every file in our layers. A real time would give each build another image ID.
_CREATED = "1980-01-02T00:00:00Z"


def assemble(
    workspace: Workspace,
    lock: Lock,
    base: LockedBase,
    parts: Mapping[str, StoredPart],
    *,
    reuse_layers: bool,
    for_registry: bool,
) -> bytes:
    """Write the image's layers to the store, and return its config."""
    store = workspace.store
    _refuse_second_copies(lock, base, parts)
    for name, pin in lock.components.items():
        if not all(map(store.has, pin.patched_files.values())):
            patch_base_package(store, base, name, pin)
    layers = _planned_layers(lock, base, {name: stored.part for name, stored in parts.items()})
    open_contents = functools.partial(contents_of, store, list(parts.values()))

    def write(changes: dict[str, Change]) -> str:
        return layer_blob(store, changes, open_contents, reuse=reuse_layers, for_registry=for_registry)

    with workspace.progress.task("writing layers"):
        written = each(write, layers.values(), BUSY_WORKERS)
    diff_ids = dict(zip(layers, written, strict=True))
    sizes = {name: store.blob_path(diff_id).stat().st_size for name, diff_id in diff_ids.items()}
    in_order = {name: diff_ids[name] for name in largest_first(layers, sizes)}
    return _config(lock, base, in_order)


def _refuse_second_copies(lock: Lock, base: LockedBase, parts: Mapping[str, StoredPart]) -> None:
    """Refuse a distribution that the image would hold twice. A build may make wheels that the lock did not foresee."""
    owners: dict[str, str] = {}
    if base.python:
        owners = dict.fromkeys(base.python.distributions.keys() - set(lock.remove), "the base")
    for name, stored in parts.items():
        for distribution in stored.wheels:
            owner = owners.setdefault(distribution, name)
            if owner != name:
                hint = f'add replaces = ["{distribution}"] to {name}, or leave that wheel out of /wheels'
                raise BuildFailed(name, f"{name} made {distribution}, which {owner} has too", hint=hint)


def _planned_layers(lock: Lock, base: LockedBase, parts: Mapping[str, Part]) -> dict[str, dict[str, Change]]:
    """Return what each layer changes, by the layer's name."""
    own_files = _manifest_files(lock, base, parts)
    composed = compose(PlannedTree(base.view), base.python, lock, parts, own_files)
    layers = {name: changes for name, changes in composed if changes}
    return within_depth(layers, len(lock.base.diff_ids))


def _manifest_files(lock: Lock, base: LockedBase, parts: Mapping[str, Part]) -> dict[str, bytes]:
    """Return the files in which the image describes itself, by path."""
    files = {manifest.part_path(name): part_bytes(part) for name, part in parts.items()}
    files[manifest.VERSIONS] = manifest.versions_text(_observed(lock, base, parts)).encode()
    files[manifest.BASE_CONFIG] = base.config_bytes
    base_versions = base.view.read(manifest.VERSIONS)
    if base_versions is not None:
        files[manifest.BASE_VERSIONS] = base_versions
    return files


def _observed(lock: Lock, base: LockedBase, parts: Mapping[str, Part]) -> dict[str, str]:
    """Return the values of versions.txt, which are what the build saw rather than what the lock says."""
    values = manifest.heading(lock, base.config.platform, base.id)
    for name, pin in lock.installed().items():
        for variable, value in _component_facts(base, name, pin, parts.get(name)).items():
            if value:
                values[variable] = value.removeprefix("sha256:")
    return values


def _component_facts(base: LockedBase, name: str, pin: ComponentPin, part: Part | None) -> dict[str, str | None]:
    """Return one component's values, in their order in versions.txt. A package of the base has no part."""
    facts = {}
    version = _installed_version(base, pin, part)
    if pin.version_is_guess:
        facts[manifest.variable(name, "VERSION_GUESS")] = version
    else:
        facts[manifest.variable(name, "VERSION")] = version
    if part:
        facts[manifest.variable(name, "COMMIT")] = part.commit
    facts[manifest.variable(name, "DECLARED_COMMIT")] = pin.declared_commit
    if part and part.working_tree:
        facts[manifest.variable(name, "SOURCE")] = "working-tree"
    elif pin.download:
        # The store checked the bytes against this hash when it handed them over.
        facts[manifest.variable(name, "SHA256")] = pin.download.sha256
    # The patches, too, came from the store by these hashes.
    facts[manifest.variable(name, "PATCHES")] = patches_line(pin.patches)
    if part and part.checkout:
        facts[manifest.variable(name, "CHECKOUT")] = part.checkout.commit
        if part.checkout.diff:
            facts[manifest.variable(name, "DIFF")] = digest_of(part.checkout.diff.encode())
    return facts


def _installed_version(base: LockedBase, pin: ComponentPin, part: Part | None) -> str | None:
    if not pin.distribution:
        return None
    if part:
        versions = {wheel.name: wheel.version for wheel in part.listing.wheels}
        return versions.get(pin.distribution)
    if base.python and pin.distribution in base.python.distributions:
        return base.python.distributions[pin.distribution].version
    return None


def _config(lock: Lock, base: LockedBase, layers: Mapping[str, str]) -> bytes:
    """Return the image's config. `layers` has the diff ID of each new layer, by name."""
    base_config = json.loads(base.config_bytes)
    config = {key: base_config[key] for key in ("architecture", "os", "variant") if key in base_config}
    config["created"] = _CREATED
    config["config"] = runtime_config(lock, base.config.runtime, base.config.env)
    config["rootfs"] = {"type": "layers", "diff_ids": [*base.config.diff_ids, *layers.values()]}
    # A history must account for every layer, so a base without one gets none.
    if base_config.get("history"):
        added = [{"created": _CREATED, "created_by": f"imagebuilder: {name}"} for name in layers]
        config["history"] = [*base_config["history"], *added]
    return json.dumps(config, sort_keys=True, separators=(",", ":")).encode()
