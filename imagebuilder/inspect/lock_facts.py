"""A lock as named facts, to set beside another lock's or an image's."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal

import msgspec
from packaging.utils import canonicalize_version

from imagebuilder.common.credentials import shown_value
from imagebuilder.common.digests import hex_of, short
from imagebuilder.image.image import Image
from imagebuilder.inspect.inventory import Inventory, inventory_of, inventory_of_view
from imagebuilder.model.env_values import names_in
from imagebuilder.model.image_config import environment
from imagebuilder.model.lock import Lock

Group = Literal["image", "base", "component", "package", "system", "env", "setting", "file"]
Facts = dict[tuple[Group, str], str]

# Checksums of the target follow from the rest, or say nothing about the image.
_DERIVED = ("target-checksum", "source-checksum", "checksum")


def described(version: str | None, identity: str | None) -> str:
    shown = f"({hex_of(identity)})" if identity and identity not in (version or "") else None
    return " ".join(filter(None, (version, shown))) or "no version"


def lock_facts(lock: Lock) -> Facts:
    """Every field that determines the build is in some fact, so that no change goes unseen."""
    rest = msgspec.to_builtins(lock)
    facts: Facts = {("image", name): rest.pop(name) for name in ("target", "hardware", "platform")}
    facts.update({("base", name): value for name, value in _flattened("", rest.pop("base"))})
    for name, pin in rest.pop("components", {}).items():
        identity = pin.get("git", {}).pop("commit", None) or pin.pop("declared-commit", None)
        for field in ("wheel", "sdist", "file"):
            download = pin.get(field, {})
            if not identity and (identity := download.pop("sha256", None)):
                for named_by_hash in ("version", "filename", "contents"):
                    download.pop(named_by_hash, None)
        facts["component", name] = described(pin.pop("version", None), identity)
        facts.update({("component", key): value for key, value in _flattened(f"{name} ", pin)})
    facts.update({("package", pin.name): described(pin.version, pin.sha256) for pin in lock.packages})
    facts.update({("system", deb.name): described(deb.version, deb.sha256) for deb in lock.debs})
    facts.update({("env", name): shown_value(name, value) for name, value in lock.env.items()})
    others = {name: value for name, value in rest.items() if name not in ("packages", "debs", "env")}
    facts.update({("setting", name): value for name, value in _flattened("", others)})
    return facts


def _flattened(prefix: str, table: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for key, value in table.items():
        if key in _DERIVED:
            continue
        if key == "diff-ids":
            yield "layers", " ".join(map(short, value))
        elif isinstance(value, dict):
            yield from _flattened(f"{prefix}{key}.", value)
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            names = [item.get("name") or item["path"] for item in value]
            if key == "patches":  # Their order counts.
                yield f"{prefix}{key}", " ".join(names)
            for name, item in zip(names, value, strict=True):
                yield f"{prefix}{key}.{name}", described(item.get("version"), item.get("sha256") or item.get("commit"))
        else:
            yield f"{prefix}{key}", " ".join(map(str, value)) if isinstance(value, list) else str(value)


def expected_and_found(lock: Lock, image: Image) -> tuple[Facts, Facts]:
    """What a lock and an image both can speak of. Files are not compared: `verify` does that."""
    inventory, count = inventory_of(image), len(lock.base.diff_ids)
    expected: Facts = {("image", "platform"): lock.platform}
    found: Facts = {("image", "platform"): inventory.platform}
    if inventory.lock_digest and not lock.prebuilt:
        expected["image", "lock"], found["image", "lock"] = lock.digest, inventory.lock_digest
    layers = image.config.diff_ids if lock.prebuilt or not count else image.config.diff_ids[:count]
    expected["base", "layers"] = " ".join(map(short, lock.base.diff_ids)) or "pending"
    found["base", "layers"] = " ".join(map(short, layers))
    packages, debs = _installed(inventory), inventory.system_packages
    accounted = _compare_components(lock, inventory, expected, found)
    wanted = {pin.name: pin.version or "pending" for pin in lock.packages}
    wanted_debs = {deb.name: deb.version for deb in lock.debs}
    if count and layers == lock.base.diff_ids:
        base = inventory_of_view("", "", image.config, image.view(count))
        wanted = {name: version for name, version in _installed(base).items() if name not in lock.remove} | wanted
        wanted_debs = base.system_packages | wanted_debs
    else:  # What the locked base holds is unknown, so only the lock's own packages are looked for.
        packages = {name: version for name, version in packages.items() if name in wanted}
        debs = {name: version for name, version in debs.items() if name in wanted_debs}
    for name in (wanted.keys() | packages.keys()) - accounted:
        if name in packages:
            found["package", name] = packages[name]
        if name in wanted:
            expected["package", name] = _spelled_as(wanted[name], packages.get(name))
    expected.update({("system", name): version for name, version in wanted_debs.items()})
    found.update({("system", name): version for name, version in debs.items()})
    expected.update({("env", name): shown_value(name, value) for name, value in _known_without_base(lock).items()})
    found.update({("env", n): v for n, v in inventory.env.items() if ("env", n) in expected or n in lock.unset_env})
    return expected, found


def _known_without_base(lock: Lock) -> dict[str, str]:
    """The lock's variables that take nothing from the base."""
    names = [name for name in lock.env_order or lock.env if names_in(lock.env[name]) <= {"GPU_ARCH"} - lock.env.keys()]
    order = names if lock.env_order else []
    return environment(msgspec.structs.replace(lock, env={name: lock.env[name] for name in names}, env_order=order), {})


def _compare_components(lock: Lock, inventory: Inventory, expected: Facts, found: Facts) -> set[str]:
    """Adds their facts, and returns the distributions that they account for."""
    packages = {package.name: package for package in inventory.packages if not package.shadowed}
    built = {component.name: component for component in inventory.components}
    accounted = set()
    for name, pin in lock.installed().items():
        component, package = built.pop(name, None), packages.get(pin.distribution or "")
        accounted |= {pin.distribution or "", *(component.distributions if component else ())}
        version = package.version if package else None
        commit = (component.commit if component else None) or (package.commit if package else None)
        # A commit that the image does not show is no difference, and the start of one stands for the whole.
        commit = pin.commit if not pin.commit or not commit or pin.commit.startswith(commit) else commit
        expected["component", name] = described(
            _spelled_as(pin.version, version) if pin.version else version, pin.commit
        )
        if package or (component and not pin.distribution):
            found["component", name] = described(version or (None if pin.distribution else pin.version), commit)
    found.update({("component", name): described(extra.version, extra.commit) for name, extra in built.items()})
    return accounted


def _installed(inventory: Inventory) -> dict[str, str]:
    return {package.name: package.version for package in inventory.packages if not package.shadowed}


def _spelled_as(version: str, other: str | None) -> str:
    return other if other and canonicalize_version(other) == canonicalize_version(version) else version
