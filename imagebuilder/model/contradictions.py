"""Finding where a lock says something else than its target.

The checksums show that a target was edited. They cannot show that the lock was, as by a merge, so
everything that the target states is compared too. A part that is pending contradicts nothing.

Each `in_…` function yields a sentence for each contradiction in one part of the lock. Its `what` or
`of` says in that sentence which part this is.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from imagebuilder.common.credentials import without_credentials
from imagebuilder.common.digests import digest_of_value
from imagebuilder.common.text import COMMIT, NAME
from imagebuilder.model.env_values import IN_BUILD_ARGS, IN_ENV, order_to_lock
from imagebuilder.model.lock import (
    BasePin,
    BuildPin,
    ComponentPin,
    DebPin,
    FilePin,
    GitPin,
    Lock,
    PackagePin,
    SourcePin,
)
from imagebuilder.model.target import Component, Source, Target, source_checksum, target_checksum

# Native code is bound to the torch that it was compiled against, so a build sees the image's and no other.
BOUND_AT_BUILD = ("torch", "torchvision", "torchaudio", "triton", "pytorch-triton-rocm")
_SHORT_COMMIT = re.compile(r"[0-9a-fA-F]{7,39}")


def stated_settings(target: Target) -> dict[str, Any]:
    """Return the fields of a lock that the target alone decides."""
    replaced = {name for component in target.components.values() for name in component.replaces}
    return {
        "hardware": target.built_for.name,
        "platform": target.built_for.platform,
        "described_arch": target.described_arch,
        "prebuilt": target.prebuilt,
        "bytecode": target.bytecode,
        "remove_paths": sorted(target.remove_paths),
        "unchecked_requirements": sorted({*target.dependencies, *replaced}),
        "apt": sorted(target.apt),
        "unset_env": sorted(target.unset_env),
        "env": target.env,
        "env_order": order_to_lock(target.env, IN_ENV),
    }


def stated_build_settings(component: Component) -> dict[str, Any]:
    """Return the fields of a build's pin that the component alone decides."""
    return {
        "subdir": component.subdir,
        "args": component.build_args,
        "args_order": order_to_lock(component.build_args, IN_BUILD_ARGS),
        "needs": sorted(component.needs),
        "network": component.network,
        "apt": sorted(component.build_apt),
        "compile_paths": component.compile_paths,
    }


def contradictions(target: Target, lock: Lock) -> Iterator[str]:
    """Yield each contradiction, with what the target says and what the lock says."""
    yield from _in_settings("", stated_settings(target), lock)
    yield from in_base(target.base, lock.base)
    yield from in_debs("", target.apt, lock.debs)
    yield from _in_packages("", _runtime_requirements(target), lock.packages)
    yield from _in_removals(target, lock)
    yield from _differ("the components", sorted(target.components), sorted(lock.components))
    for name in sorted(target.components.keys() & lock.components.keys()):
        yield from _in_component(name, target.components[name], lock.components[name])


def base_checksum(pin: BasePin) -> str | None:
    """Return a checksum that ties the image to a reference by digest, or None for a tag.

    That digest may be an index's, and so stand nowhere else in the pin.
    """
    if "@" not in pin.reference:
        return None
    return digest_of_value([pin.reference, pin.digest, pin.id])


def in_base(reference: str, pin: BasePin) -> Iterator[str]:
    """Compare the target's base with its pin."""
    yield from _differ("base", reference, pin.reference)
    if pin.checksum and pin.checksum != base_checksum(pin):
        yield from _differ("base", reference, f"{pin.digest}, with the ID {pin.id}")


def stated_commit(source: Source, pin: GitPin) -> str | None:
    """Return the commit's id, whole or short, if the target gives one."""
    if source.commit or COMMIT.fullmatch(source.ref or ""):
        return source.commit or source.ref
    if source.ref and pin.ref_kind == "commit" and _SHORT_COMMIT.fullmatch(source.ref):
        return source.ref.lower()
    return None


def in_source(what: str, source: Source, pin: SourcePin) -> Iterator[str]:
    """Compare a source with its pin. A pin with any contradiction has to be looked up again."""
    yield from _differ(f"the checksum of the source of {what}", source_checksum(source), pin.source_checksum)
    yield from _differ(f"git of {what}", source.git and without_credentials(source.git), pin.git and pin.git.url)
    yield from _differ(f"url of {what}", source.url and without_credentials(source.url), pin.file and pin.file.url)
    if pin.git:
        yield from _in_git(what, source, pin.git)
    download: FilePin | PackagePin | None = pin.file
    if isinstance(pin, ComponentPin):
        download = pin.download
    if source.stated_digest and download and download.sha256:
        yield from _differ(f"sha256 of {what}", source.stated_digest, download.sha256)
    if isinstance(source, Component) and isinstance(pin, ComponentPin):
        yield from _differ(f"the kind of {what}", source.kind, pin.kind)
        requirement = source.wheel or source.sdist
        package = pin.wheel or pin.sdist
        if requirement and package:
            yield from _in_published(what, requirement, source.find_links, package)


def in_debs(of: str, asked: Sequence[str], debs: Sequence[DebPin]) -> Iterator[str]:
    """Compare the versions of system packages that were asked for with their pins."""
    versions = {deb.name: deb.version for deb in debs}
    for package in asked:
        name, _, version = package.partition("=")
        if version and name in versions:  # The base may have it already.
            yield from _differ(f"the system package {name}{of}", version, versions[name])


def _in_git(what: str, source: Source, pin: GitPin) -> Iterator[str]:
    if not (isinstance(source, Component) and source.follow):
        yield from _differ(f"ref of {what}", source.ref, pin.ref)
    stated = stated_commit(source, pin)
    if stated and pin.commit and not pin.commit.startswith(pin.peeled.get(stated, stated)):
        yield from _differ(f"the commit of {what}", stated, pin.commit)


def _in_published(what: str, requirement: str, find_links: str | None, pin: PackagePin) -> Iterator[str]:
    if _name(requirement) != pin.name or not _allows(requirement, pin.version):
        yield from _differ(what, requirement, f"{pin.name} {pin.version}")
    elif not _allows(requirement, _version_in(pin)):
        yield from _differ(what, requirement, pin.filename)
    if find_links:  # With none, the resolver may still find it on another component's page.
        yield from _differ(f"find-links of {what}", without_credentials(find_links), pin.find_links)


def _in_component(name: str, component: Component, pin: ComponentPin) -> Iterator[str]:
    yield from in_source(name, component, pin)
    yield from _in_parts(name, component, pin.git)
    yield from _differ(f"build-only of {name}", component.build_only, pin.build_only)
    yield from _differ(f"patches of {name}", component.patches, [patch.path for patch in pin.patches])
    if component.from_base:
        yield from _differ(f"the commit of {name}", component.commit, pin.declared_commit)
    if component.distribution is not None:
        yield from _differ(f"distribution of {name}", component.distribution or None, pin.distribution)
    if component.version and component.version != pin.version:
        from imagebuilder.model.interpreter import same_version

        if not same_version(component.version, pin.version):
            yield from _differ(f"version of {name}", component.version, pin.version)
    elif pin.wheel and pin.wheel.version and pin.version != pin.wheel.version:
        yield f"{name} has two versions in the lock, {pin.version} and {pin.wheel.version}"
    if pin.build:
        yield from _in_build(name, component, pin.build)


def _in_build(name: str, component: Component, build: BuildPin) -> Iterator[str]:
    of = f" of the build of {name}"
    yield from _in_settings(of, stated_build_settings(component), build)
    yield from in_debs(of, component.build_apt, build.debs)
    unbound = [package for package in build.packages if package.name not in BOUND_AT_BUILD]
    yield from _in_packages(of, component.build_requires, unbound)
    yield from _differ(f"inputs of {name}", sorted(component.inputs), sorted(build.inputs))
    for key in sorted(component.inputs.keys() & build.inputs.keys()):
        what = f"{name} (input {key})"
        yield from in_source(what, component.inputs[key], build.inputs[key])
        yield from _in_parts(what, component.inputs[key], build.inputs[key].git)


def _in_parts(what: str, source: Source, pin: GitPin | None) -> Iterator[str]:
    """Compare the LFS files and submodules. Another choice of these does not move the commit."""
    if pin is None:
        return
    if not all(map(source.takes_from_lfs, pin.lfs)):
        yield from _differ(f"lfs of {what}", source.lfs, list(pin.lfs))
    if source.submodules is True:
        return
    chosen = [f"{path.strip('/')}/" for path in source.submodules or []]
    pinned = [f"{submodule.path}/" for submodule in pin.submodules]
    unasked = [path for path in pinned if not any(c.startswith(path) or path.startswith(c) for c in chosen)]
    missing = set(chosen) - set(pinned)
    if unasked or (missing and pinned):  # A source that is pending has none yet.
        yield from _differ(f"submodules of {what}", source.submodules, [path.rstrip("/") for path in pinned])


def _in_removals(target: Target, lock: Lock) -> Iterator[str]:
    """Find removals that nothing asks for. It takes the base to find missing ones: see `lost_entries`."""
    arriving = {pin.distribution for pin in lock.components.values()} | {pin.name for pin in lock.packages}
    if set(lock.remove) - arriving - {*target.remove, *lock.unchecked_requirements}:
        yield from _differ("remove", target.remove, lock.remove)


def consistent(pins: Iterable[PackagePin]) -> list[PackagePin]:
    """Return the pins without those whose file is of another version than they say."""
    return [pin for pin in pins if not pin.version or _allows(f"{pin.name}=={pin.version}", _version_in(pin))]


def _runtime_requirements(target: Target) -> list[str]:
    """Return what the target asks to install. `packages` wins over an entry in `dependencies`."""
    asked = set(map(_name, target.packages))
    overrides = [name + change.use for name, change in target.dependencies.items() if change.use and name not in asked]
    return [*target.packages, *overrides]


def _in_packages(of: str, requirements: Iterable[str], pins: Sequence[PackagePin]) -> Iterator[str]:
    by_name = {pin.name: pin for pin in pins}
    for requirement in requirements:
        pin = by_name.get(_name(requirement))
        # The base may meet it, and a marker may leave it out.
        if pin and ";" not in requirement:
            yield from _in_published(f"the package {pin.name}{of}", requirement, None, pin)


def _name(requirement: str) -> str:
    if found := NAME.match(requirement):
        return found[0]
    return ""


def _version_in(pin: PackagePin) -> str | None:
    """Return the version in a wheel's file name. An sdist's name may have dashes anywhere."""
    filename = pin.filename or ""
    if filename.endswith(".whl") and "-" in filename:
        return filename.split("-")[1]
    return None


def _allows(requirement: str, version: str | None) -> bool:
    # The usual cases come first, as importing the real parser takes a tenth of a command that has
    # nothing to do. That is why this module imports model/interpreter.py late.
    if version is None or requirement.removeprefix(_name(requirement)) in ("", f"=={version}"):
        return True
    from packaging.requirements import Requirement

    from imagebuilder.model.interpreter import satisfies

    return satisfies(version, Requirement(requirement))


def _in_settings(of: str, stated: dict[str, Any], locked: object) -> Iterator[str]:
    for field, value in stated.items():
        found = getattr(locked, field)
        key = field.replace("described_arch", "gpu-arch").replace("_", "-")
        if isinstance(value, dict):
            for name in sorted(value.keys() | found.keys()):
                yield from _differ(f"{key}.{name}{of}", value.get(name), found.get(name))
        elif field.endswith("_order") and value and not found:
            table = key.removesuffix("-order")
            yield f"the lock does not expand {table}{of} as a Dockerfile does: {_examples(stated[table])}"
        else:
            yield from _differ(f"{key}{of}", value, found)


def _examples(table: dict[str, str]) -> str:
    return ", ".join(f"{name} = {text!r}" for name, text in table.items() if "$" in text)


def _differ(what: str, stated: object, locked: object) -> Iterator[str]:
    if stated != locked:
        yield f"{what}: the target has {_shown(stated)}, and the lock has {_shown(locked)}"


def _shown(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list):
        return ", ".join(value) or "none"
    if value is None:
        return "none"
    return str(value) or '""'


def lost_entries(target: Target, lock: Lock, held: Mapping[str, str]) -> Iterator[str]:
    """Yield the entries that a lock lacks, as after a merge.

    A lock lists only changes to the base, so it takes the base to tell. `held` has the version of
    each distribution of the base, or of an image that was built from the lock.
    """
    from imagebuilder.model.interpreter import Interpreter, requirements, satisfies

    if lock.base.python is None or lock.target_checksum != target_checksum(target):
        return
    interpreter = Interpreter(lock.base.python, lock.platform)
    pinned = lock.pinned_distributions()
    for requirement in filter(interpreter.applies, requirements(target.packages)):
        found = held.get(requirement.name)
        if requirement.name not in pinned and not satisfies(found, requirement):
            yield f"the target asks for {requirement}, the lock pins none, and the base has {found or 'none'}"
    for name in target.remove:
        if name in held and name not in lock.remove:
            yield f"the target removes {name}, and the lock keeps it"
