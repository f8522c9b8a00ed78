"""A CycloneDX bill of materials: what the image's files show, with the origins that its lock gives.

It has no time in it, so one image and lock always give the same bytes.
"""

from __future__ import annotations

import importlib.metadata
import json
import re
import uuid
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from imagebuilder.common.code_version import code_version
from imagebuilder.common.digests import digest_of_value, hex_of
from imagebuilder.image.image import Image
from imagebuilder.model.lock import BuildPin, ComponentPin, Lock, SourcePin
from imagebuilder.store.records import Record
from imagebuilder.store.store import Store

if TYPE_CHECKING:
    from imagebuilder.inspect.inventory import Inventory, Package

MEDIA_TYPE = "application/vnd.cyclonedx+json"
_Json = dict[str, Any]
_SBOMS = Record("sboms", str)
"""By a digest of all that goes into one."""


def remembered_sbom(store: Store, image: Image, lock: Lock) -> bytes:
    """Return what `sbom_of` does, and keep it in the store.

    One that a published index showed counts only while the project vouches for that index.
    """
    code = code_version("publish", "inspect", "image", "model", "common")
    release = importlib.metadata.version("imagebuilder")

    def key(on_loan: list[str]) -> str:
        return digest_of_value([image.id, lock.digest, on_loan, code, release])

    layers = image.config.diff_ids
    text = _SBOMS.recall(store, key([])) or _SBOMS.recall(store, key(store.loans.vouched(layers)))
    if text is None:
        text = sbom_of(image, lock).decode()
        _SBOMS.remember(store, key(store.loans.relied_on(layers)), text)
    return text.encode()


def sbom_of(image: Image, lock: Lock) -> bytes:
    """Return the bill of materials of an image, as JSON."""
    from imagebuilder.inspect.inventory import inventory_of  # Late, as a repeated push does without it.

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


def _platform(inventory: Inventory, lock: Lock) -> Iterator[_Json]:
    """Yield the base image, the operating system, Python and the GPU toolkits."""
    base = lock.base
    yield _entry("container", "base", base.reference, base.digest or base.id, properties=_properties({"id": base.id}))
    if inventory.os_id:
        yield _entry("operating-system", "os", inventory.os_id, None, description=inventory.os)
    for name, version in {"python": inventory.python, **inventory.toolkits}.items():
        if version:
            yield _entry("platform", f"platform:{name}", name, version)


def _software(inventory: Inventory, lock: Lock) -> Iterator[_Json]:
    """Yield the Python packages, and then the lock's components that installed none."""
    owners = _owners(inventory, lock)
    hashes = {pin.name: pin.sha256 for pin in lock.packages}
    described = set()
    for package in inventory.packages:
        entry = _package(package)
        # A shadowed package has the name of another, and the lock speaks of that one.
        if not package.shadowed:
            owner = owners.get(package.name)
            if owner and owner in lock.components:
                entry = _with_origin(entry, owner, lock.components[owner])
                described.add(owner)
            elif hashes.get(package.name):
                entry["hashes"] = _hashes(hashes[package.name])
        yield entry
    for name, pin in sorted(lock.components.items()):
        if name not in described:
            entry = _entry("library", f"component:{name}", name, pin.version or pin.commit)
            yield _with_origin(entry, name, pin)


def _owners(inventory: Inventory, lock: Lock) -> dict[str, str]:
    """Return the component that installed each distribution. The image knows better than the lock."""
    owners = {pin.distribution: name for name, pin in lock.installed().items() if pin.distribution}
    for component in inventory.components:
        for distribution in component.distributions:
            owners[distribution] = component.name
    return owners


def _package(package: Package) -> _Json:
    facts = {
        "path": package.path,
        "commit-seen": package.commit,
        "gpu-architectures": ",".join(package.gpu_architectures),
    }
    if package.shadowed:
        facts["shadowed"] = "true"
    purl = _purl("pypi", package.name, package.version)
    reference = f"python:{package.path}"
    return _entry("library", reference, package.name, package.version, purl=purl, properties=_properties(facts))


def _with_origin(entry: _Json, name: str, pin: ComponentPin) -> _Json:
    """Return an entry with what the lock says of where its component came from."""
    entry = dict(entry)
    entry["properties"] = [*entry.get("properties", ()), *_properties(_origin_facts(name, pin))]
    if pin.wheel and pin.wheel.sha256:
        entry["hashes"] = _hashes(pin.wheel.sha256)
    if addresses := _addresses(pin):
        entry["externalReferences"] = addresses
    if pin.patches:
        patches = ", ".join(f"{patch.path} ({patch.sha256})" for patch in pin.patches)
        entry["pedigree"] = {"notes": f"patched with {patches}"}
    if parts := list(_compiled_in(entry["bom-ref"], pin)):
        entry["components"] = parts
    return entry


def _origin_facts(name: str, pin: ComponentPin) -> dict[str, str | None]:
    facts = {
        "component": name,
        "kind": pin.kind,
        "commit": _commit(pin),
        "declared-commit": pin.declared_commit,
    }
    if pin.download and not pin.wheel:
        facts["source-sha256"] = pin.download.sha256
    if pin.build_only:
        facts["build-only"] = "true"
    return facts


def _compiled_in(parent: str, pin: ComponentPin) -> Iterator[_Json]:
    """Yield what a component's build was given, of which the installed files may show no trace."""
    if pin.git:
        for submodule in pin.git.submodules:
            reference = f"{parent}:submodule:{submodule.path}"
            addresses = [_address("vcs", submodule.url)]
            yield _entry("library", reference, submodule.path, submodule.commit, externalReferences=addresses)
    if pin.build:
        yield from _build_inputs(parent, pin.build)
        yield from _crates(parent, pin.build)


def _build_inputs(parent: str, build: BuildPin) -> Iterator[_Json]:
    for name, source in build.inputs.items():
        hashes = []
        if source.file:
            hashes = _hashes(source.file.sha256)
        reference = f"{parent}:input:{name}"
        yield _entry("library", reference, name, _commit(source), hashes=hashes, externalReferences=_addresses(source))


def _crates(parent: str, build: BuildPin) -> Iterator[_Json]:
    for crate, sha256 in build.crates.items():
        name, _, version = crate.partition("@")
        purl = _purl("cargo", name, version)
        yield _entry("library", f"{parent}:crate:{crate}", name, version, purl=purl, hashes=_hashes(sha256))
    for repository in build.git_crates:
        commit = _commit(repository)
        for crate in repository.crates:
            reference = f"{parent}:crate:{crate}@{repository.source}#{commit}"
            yield _entry("library", reference, crate, commit, externalReferences=_addresses(repository))


def _commit(source: SourcePin) -> str | None:
    if source.git:
        return source.git.commit
    return None


def _system_packages(inventory: Inventory, lock: Lock) -> Iterator[_Json]:
    """Yield the Debian packages, with the hashes of those that the lock adds."""
    hashes = {(deb.name, deb.version): deb.sha256 for deb in lock.debs}
    for name, version in inventory.system_packages.items():
        purl = _purl(f"deb/{quote(inventory.os_id or 'debian', safe='')}", name, version)
        yield _entry("library", f"deb:{name}", name, version, purl=purl, hashes=_hashes(hashes.get((name, version))))


def _entry(kind: str, reference: str, name: str, version: str | None, **more: object) -> _Json:
    """Return a CycloneDX component, without the fields that are empty."""
    fields = {"type": kind, "bom-ref": reference, "name": name, "version": version, **more}
    return {key: value for key, value in fields.items() if value}


def _purl(kind: str, name: str, version: str) -> str:
    return f"pkg:{kind}/{quote(name, safe='')}@{quote(version, safe=':')}"


def _hashes(digest: str | None) -> list[_Json]:
    if not digest:
        return []
    return [{"alg": "SHA-256", "content": hex_of(digest)}]


def _properties(facts: Mapping[str, str | None]) -> list[_Json]:
    return [{"name": f"imagebuilder:{name}", "value": value} for name, value in facts.items() if value]


def _addresses(source: SourcePin) -> list[_Json]:
    if source.git:
        return [_address("vcs", source.git.url)]
    if source.file:
        return [_address("source-distribution", source.file.url)]
    return []


def _address(kind: str, url: str) -> _Json:
    # The schema wants a URL, which git's host:path and a path with spaces are not.
    url = re.sub(r"^([^/:]+):(?!//)/?", r"ssh://\1/", url)
    return {"type": kind, "url": quote(url, safe="%/:?#@!$&'()*+,;=")}
