"""A CycloneDX bill of materials: what the image's files show, with the origins that its lock gives.

It has no time in it, so one image and lock always give the same bytes.
"""

from __future__ import annotations

import importlib.metadata
import json
import re
import uuid
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote

from imagebuilder.common.digests import hex_of
from imagebuilder.image.image import Image
from imagebuilder.inspect.inventory import Inventory, Package, inventory_of
from imagebuilder.model.lock import ComponentPin, Lock, SourcePin

MEDIA_TYPE = "application/vnd.cyclonedx+json"
Entry = dict[str, Any]


def sbom_of(image: Image, lock: Lock) -> bytes:
    inventory = inventory_of(image)
    components = [*_platform(inventory, lock), *_software(inventory, lock), *_system_packages(inventory, lock)]
    facts = {"lock": lock.digest, "hardware": lock.hardware, "platform": lock.platform}
    tool = {"type": "application", "name": "imagebuilder", "version": importlib.metadata.version("imagebuilder")}
    document = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "serialNumber": uuid.uuid5(uuid.NAMESPACE_URL, f"{image.id} {lock.digest} {tool['version']}").urn,
        "version": 1,
        "metadata": {
            "tools": {"components": [tool]},
            "component": _entry("container", "image", lock.target, image.id, properties=_properties(facts)),
        },
        "components": components,
        "dependencies": [{"ref": "image", "dependsOn": [component["bom-ref"] for component in components]}],
    }
    return json.dumps(document, indent=1).encode() + b"\n"


def _platform(inventory: Inventory, lock: Lock) -> Iterator[Entry]:
    base = lock.base
    yield _entry("container", "base", base.reference, base.digest or base.id, properties=_properties({"id": base.id}))
    if inventory.os_id:
        yield _entry("operating-system", "os", inventory.os_id, None, description=inventory.os)
    for name, version in {"python": inventory.python, **inventory.toolkits}.items():
        if version:
            yield _entry("platform", f"platform:{name}", name, version)


def _software(inventory: Inventory, lock: Lock) -> Iterator[Entry]:
    made = {name: component.name for component in inventory.components for name in component.distributions}
    owners = {pin.distribution: name for name, pin in lock.installed().items() if pin.distribution} | made
    hashes = {pin.name: pin.sha256 for pin in lock.packages}
    described = set()
    for package in inventory.packages:
        entry, owner = _package(package), None if package.shadowed else owners.get(package.name)
        if owner in lock.components:
            assert owner
            entry = _with_origin(entry, owner, lock.components[owner])
            described.add(owner)
        elif not package.shadowed and hashes.get(package.name):
            entry["hashes"] = _hashes(hashes[package.name])
        yield entry
    for name, pin in sorted(lock.components.items()):
        if name not in described:
            yield _with_origin(_entry("library", f"component:{name}", name, pin.version or pin.commit), name, pin)


def _package(package: Package) -> Entry:
    facts = {
        "path": package.path,
        "commit-seen": package.commit,
        "gpu-architectures": ",".join(package.gpu_architectures),
        "shadowed": "true" if package.shadowed else None,
    }
    purl = _purl("pypi", package.name, package.version)
    reference = f"python:{package.path}"
    return _entry("library", reference, package.name, package.version, purl=purl, properties=_properties(facts))


def _with_origin(entry: Entry, name: str, pin: ComponentPin) -> Entry:
    facts = {
        "component": name,
        "kind": pin.kind,
        "commit": pin.git.commit if pin.git else None,
        "declared-commit": pin.declared_commit,
        "source-sha256": pin.download.sha256 if pin.download and not pin.wheel else None,
        "build-only": "true" if pin.build_only else None,
    }
    patches = ", ".join(f"{patch.path} ({patch.sha256})" for patch in pin.patches)
    more = {
        "properties": [*entry.get("properties", ()), *_properties(facts)],
        "hashes": _hashes(pin.wheel.sha256 if pin.wheel else None),
        "externalReferences": _addresses(pin),
        "pedigree": {"notes": f"patched with {patches}"} if patches else None,
        "components": list(_compiled_in(entry["bom-ref"], pin)),
    }
    return entry | {key: value for key, value in more.items() if value}


def _compiled_in(parent: str, pin: ComponentPin) -> Iterator[Entry]:
    """What its build was given, of which the installed files may show no trace."""
    for submodule in pin.git.submodules if pin.git else ():
        reference, addresses = f"{parent}:submodule:{submodule.path}", [_address("vcs", submodule.url)]
        yield _entry("library", reference, submodule.path, submodule.commit, externalReferences=addresses)
    for name, source in pin.build.inputs.items() if pin.build else ():
        commit, hashes = source.git.commit if source.git else None, _hashes(source.file.sha256 if source.file else None)
        reference = f"{parent}:input:{name}"
        yield _entry("library", reference, name, commit, hashes=hashes, externalReferences=_addresses(source))
    for crate, sha256 in pin.build.crates.items() if pin.build else ():
        name, _, version = crate.partition("@")
        purl = _purl("cargo", name, version)
        yield _entry("library", f"{parent}:crate:{crate}", name, version, purl=purl, hashes=_hashes(sha256))
    for repository in pin.build.git_crates if pin.build else ():
        commit = repository.git.commit if repository.git else None
        for crate in repository.crates:
            reference = f"{parent}:crate:{crate}@{repository.source}#{commit}"
            yield _entry("library", reference, crate, commit, externalReferences=_addresses(repository))


def _system_packages(inventory: Inventory, lock: Lock) -> Iterator[Entry]:
    hashes = {(deb.name, deb.version): deb.sha256 for deb in lock.debs}
    for name, version in inventory.system_packages.items():
        purl = _purl(f"deb/{quote(inventory.os_id or 'debian', safe='')}", name, version)
        yield _entry("library", f"deb:{name}", name, version, purl=purl, hashes=_hashes(hashes.get((name, version))))


def _entry(kind: str, reference: str, name: str, version: str | None, **more: object) -> Entry:
    fields = {"type": kind, "bom-ref": reference, "name": name, "version": version, **more}
    return {key: value for key, value in fields.items() if value}


def _purl(kind: str, name: str, version: str) -> str:
    return f"pkg:{kind}/{quote(name, safe='')}@{quote(version, safe=':')}"


def _hashes(digest: str | None) -> list[Entry]:
    return [{"alg": "SHA-256", "content": hex_of(digest)}] if digest else []


def _properties(facts: Mapping[str, str | None]) -> list[Entry]:
    return [{"name": f"imagebuilder:{name}", "value": value} for name, value in facts.items() if value]


def _addresses(source: SourcePin) -> list[Entry]:
    if source.git:
        return [_address("vcs", source.git.url)]
    return [_address("source-distribution", source.file.url)] if source.file else []


def _address(kind: str, url: str) -> Entry:
    """The schema wants a URL, which git's host:path and a path with spaces are not."""
    url = re.sub(r"^([^/:]+):(?!//)/?", r"ssh://\1/", url)
    return {"type": kind, "url": quote(url, safe="%/:?#@!$&'()*+,;=")}
