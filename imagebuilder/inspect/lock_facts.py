"""A lock as named facts, to set beside another lock's or an image's."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import msgspec
from packaging.utils import canonicalize_version

from imagebuilder.common.credentials import shown_value
from imagebuilder.common.digests import hex_of, short
from imagebuilder.image.image import Image
from imagebuilder.inspect.inventory import Inventory, ManifestComponent, Package, inventory_of, inventory_of_view
from imagebuilder.model.env_values import names_in
from imagebuilder.model.image_config import environment
from imagebuilder.model.lock import ComponentPin, Lock
from imagebuilder.model.patches import patch_hashes, patch_summary

Group = Literal["image", "base", "component", "package", "system", "env", "setting", "file"]
Facts = dict[tuple[Group, str], str]
"""Values as they are shown, by group and name. Two sides differ where their facts do."""

# Checksums of the target follow from the rest, or say nothing about the image.
_DERIVED = ("target-checksum", "source-checksum", "checksum")


def described(version: str | None, identity: str | None, patches: Sequence[str] = ()) -> str:
    """Return a version, then its commit or hash unless it shows that already, then its patches."""
    words = []
    if version:
        words.append(version)
    if identity and identity not in (version or ""):
        words.append(f"({hex_of(identity)})")
    if patches:
        words.append(patch_summary(patches))
    return " ".join(words) or "no version"


def in_group(group: Group, values: Mapping[str, str]) -> Facts:
    """Return values, given by name, as the facts of one group."""
    return {(group, name): value for name, value in values.items()}


def lock_facts(lock: Lock) -> Facts:
    """Return a lock's facts. Every field that determines the build is in one, so that no change goes unseen."""
    # Each step takes its fields out, and all that are left become settings.
    rest = msgspec.to_builtins(lock)
    of_the_image = [name for name in ("target", "hardware", "platform", "gpu-arch") if name in rest]
    facts = in_group("image", {name: rest.pop(name) for name in of_the_image})
    facts |= in_group("base", dict(_flattened("", rest.pop("base"))))
    for name, pin in rest.pop("components", {}).items():
        identity = _pop_identity(pin)
        facts["component", name] = described(pin.pop("version", None), identity)
        facts |= in_group("component", dict(_flattened(f"{name} ", pin)))
    facts |= in_group("package", {pin.name: described(pin.version, pin.sha256) for pin in lock.packages})
    facts |= in_group("system", {deb.name: described(deb.version, deb.sha256) for deb in lock.debs})
    facts |= _env_facts(lock.env)
    others = {name: value for name, value in rest.items() if name not in ("packages", "debs", "env")}
    return facts | in_group("setting", dict(_flattened("", others)))


def _pop_identity(pin: dict[str, Any]) -> str | None:
    """Take the commit or hash that identifies a component out of its table."""
    commit: str | None = pin.get("git", {}).pop("commit", None) or pin.pop("declared-commit", None)
    if commit:
        return commit
    for field in ("wheel", "sdist", "file"):
        download = pin.get(field, {})
        sha256: str | None = download.pop("sha256", None)
        if sha256:
            for follows_from_hash in ("version", "filename", "contents"):
                download.pop(follows_from_hash, None)
            return sha256
    return None


def _flattened(prefix: str, table: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield each value of a nested table as text, under its dotted name."""
    for key, value in table.items():
        if key in _DERIVED:
            continue
        name = f"{prefix}{key}"
        if key == "diff-ids":
            yield "layers", _layers(value)
        elif isinstance(value, dict):
            yield from _flattened(f"{name}.", value)
        elif not isinstance(value, list):
            yield name, str(value)
        elif value and isinstance(value[0], dict):
            item_names = [item.get("name") or item["path"] for item in value]
            if key == "patches":  # Their order counts.
                yield name, " ".join(item_names)
            for item_name, item in zip(item_names, value, strict=True):
                identity = item.get("sha256") or item.get("commit")
                yield f"{name}.{item_name}", described(item.get("version"), identity)
        else:
            yield name, " ".join(map(str, value))


def expected_and_found(lock: Lock, image: Image) -> tuple[Facts, Facts]:
    """Return the lock's facts and the image's, where both can speak. Files are not compared: `verify` does that."""
    inventory = inventory_of(image)
    expected: Facts = {("image", "platform"): lock.platform}
    found: Facts = {("image", "platform"): inventory.platform}
    if inventory.lock_digest and not lock.prebuilt:
        expected["image", "lock"] = lock.digest
        found["image", "lock"] = inventory.lock_digest

    count = len(lock.base.diff_ids)
    layers = image.config.diff_ids
    if count and not lock.prebuilt:
        layers = layers[:count]
    expected["base", "layers"] = _layers(lock.base.diff_ids) or "pending"
    found["base", "layers"] = _layers(layers)
    base = None
    if count and layers == lock.base.diff_ids:
        base = inventory_of_view("", "", image.config, image.view(count))

    of_components = _compare_components(lock, inventory, expected, found)
    wanted, installed = _python_packages(lock, inventory, base)
    for name in wanted.keys() - of_components:
        expected["package", name] = _spelled_as(wanted[name], installed.get(name))
    for name in installed.keys() - of_components:
        found["package", name] = installed[name]

    wanted, installed = _system_packages(lock, inventory, base)
    expected |= in_group("system", wanted)
    found |= in_group("system", installed)

    expected |= _env_facts(_known_without_base(lock))
    for name, value in inventory.env.items():
        if ("env", name) in expected or name in lock.unset_env:
            found["env", name] = value
    return expected, found


def _python_packages(lock: Lock, image: Inventory, base: Inventory | None) -> tuple[dict[str, str], dict[str, str]]:
    """Return the wanted versions and the installed ones, by name.

    With no `base`, what the locked base holds is unknown, so only the lock's own packages are looked for.
    """
    wanted = {pin.name: pin.version or "pending" for pin in lock.packages}
    installed = _installed(image)
    if base is None:
        return wanted, {name: version for name, version in installed.items() if name in wanted}
    from_base = {name: version for name, version in _installed(base).items() if name not in lock.remove}
    return from_base | wanted, installed


def _system_packages(lock: Lock, image: Inventory, base: Inventory | None) -> tuple[dict[str, str], dict[str, str]]:
    """Return for system packages what `_python_packages` does for Python's."""
    wanted = {deb.name: deb.version for deb in lock.debs}
    installed = image.system_packages
    if base is None:
        return wanted, {name: version for name, version in installed.items() if name in wanted}
    return base.system_packages | wanted, installed


def _known_without_base(lock: Lock) -> dict[str, str]:
    """Return the lock's variables that take nothing from the base."""
    given = {"GPU_ARCH"} - lock.env.keys()
    names = [name for name in lock.env_order or lock.env if names_in(lock.env[name]) <= given]
    env = {name: lock.env[name] for name in names}
    order = [name for name in lock.env_order if name in env]
    return environment(msgspec.structs.replace(lock, env=env, env_order=order), {})


def _compare_components(lock: Lock, inventory: Inventory, expected: Facts, found: Facts) -> set[str]:
    """Add the components' facts to both sides, and return the distributions that they account for."""
    packages = {package.name: package for package in inventory.packages if not package.shadowed}
    in_manifest = {component.name: component for component in inventory.components}
    distributions = set()
    for name, pin in lock.installed().items():
        component = in_manifest.pop(name, None)
        package = packages.get(pin.distribution or "")
        if pin.distribution:
            distributions.add(pin.distribution)
        if component:
            distributions.update(component.distributions)

        patches = patch_hashes(pin.patches)
        expected["component", name] = described(_expected_version(pin, package), pin.commit, patches)
        if component and (component.patches or inventory.lock_digest != lock.digest):
            patches = component.patches  # Otherwise they are the lock's, which release 0.1 did not name.
        commit = _found_commit(pin, component, package)
        if package:
            found["component", name] = described(package.version, commit, patches)
        elif component and not pin.distribution:  # Only a Python distribution shows its own version.
            found["component", name] = described(pin.version, commit, patches)
    for name, unlocked in in_manifest.items():
        found["component", name] = described(unlocked.version, unlocked.commit, unlocked.patches)
    return distributions


def _expected_version(pin: ComponentPin, package: Package | None) -> str | None:
    if package is None:
        return pin.version
    if not pin.version:
        return package.version
    return _spelled_as(pin.version, package.version)


def _found_commit(pin: ComponentPin, component: ManifestComponent | None, package: Package | None) -> str | None:
    """A commit that the image does not show is no difference, and the start of one stands for the whole."""
    shown = None
    if component and component.commit:
        shown = component.commit
    elif package:
        shown = package.commit
    if pin.commit and shown and not pin.commit.startswith(shown):
        return shown
    return pin.commit


def _installed(inventory: Inventory) -> dict[str, str]:
    return {package.name: package.version for package in inventory.packages if not package.shadowed}


def _layers(diff_ids: list[str]) -> str:
    return " ".join(map(short, diff_ids))


def _env_facts(env: Mapping[str, str]) -> Facts:
    return in_group("env", {name: shown_value(name, value) for name, value in env.items()})


def _spelled_as(version: str, other: str | None) -> str:
    """Return a version in the other's spelling if they are the same, as `1.0` and `1.0.0` are."""
    if other and canonicalize_version(other) == canonicalize_version(version):
        return other
    return version
