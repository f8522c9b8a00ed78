"""Checks that the lock, versions.txt and the installed metadata give the same versions and commits."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from imagebuilder.common.digests import hex_of
from imagebuilder.common.files import CONFLICT_MARKER
from imagebuilder.image.contents.system_packages import system_packages
from imagebuilder.model import manifest
from imagebuilder.model.interpreter import same_version
from imagebuilder.model.lock import ComponentPin, Lock
from imagebuilder.model.patches import patches_line
from imagebuilder.model.verdict import ComponentVerdict, Finding, FindingCode
from imagebuilder.verify.checks.manifest import ImageManifest
from imagebuilder.verify.checks.subject import Subject


def describe_components(subject: Subject, image_manifest: ImageManifest) -> list[ComponentVerdict]:
    """Return what the lock, the manifest and the installed files say of each component."""
    return [_describe(subject, image_manifest, name, pin) for name, pin in subject.lock.installed().items()]


def _describe(subject: Subject, image_manifest: ImageManifest, name: str, pin: ComponentPin) -> ComponentVerdict:
    stated = dict(image_manifest.versions or ())
    component = ComponentVerdict(
        name=name,
        kind=pin.kind,
        distribution=pin.distribution,
        locked_version=pin.version,
        manifest_version=stated.get(_version_key(name, pin, stated)),
        patches=pin.patches,
    )
    if distribution := subject.distributions.get(pin.distribution or ""):
        component.version = distribution.version
    if pin.download:
        component.sha256 = pin.download.sha256
    if pin.build:
        component.network = pin.build.network
    part = image_manifest.parts.get(name)
    if pin.declared_commit:
        component.commit = pin.declared_commit
        component.commit_evidence = "declared"
        seen = _commit_seen(subject, pin)
        if seen and pin.declared_commit.startswith(seen):
            component.commit_evidence = "prefix seen"
    elif part and part.commit:
        component.commit = part.commit
        component.commit_evidence = "observed"
    return component


def check(subject: Subject, image_manifest: ImageManifest, components: list[ComponentVerdict]) -> Iterator[Finding]:
    """Yield a finding for each version, commit and line of versions.txt that is not the locked one."""
    for component in components:
        pin = subject.lock.components[component.name]
        yield from _three_versions(component, pin, image_manifest)
        yield from _declared_commit(subject, component.name, pin)
    yield from _python_packages(subject)
    yield from _system_packages(subject)
    if image_manifest.versions is not None:
        yield from _other_lines(subject.lock, image_manifest, image_manifest.versions)


def _commit_seen(subject: Subject, pin: ComponentPin) -> str | None:
    """Return the start of the commit that a component's installed files name, if they name one."""
    distribution = subject.distributions.get(pin.distribution or "")
    if distribution is None:
        return None
    return distribution.commit_seen()


def _declared_commit(subject: Subject, name: str, pin: ComponentPin) -> Iterator[Finding]:
    if not pin.declared_commit:
        return
    seen = _commit_seen(subject, pin)
    if seen and not pin.declared_commit.startswith(seen):
        message = "its own files name another commit than the target declares"
        yield Finding(check="commit", component=name, message=message, expected=pin.declared_commit, found=seen)


def _python_packages(subject: Subject) -> Iterator[Finding]:
    for package in subject.lock.packages:
        found = "not installed"
        if package.name in subject.distributions:
            found = subject.distributions[package.name].version
        if not same_version(package.version, found):
            yield Finding(
                check="version",
                component=package.name,
                message="another version is installed",
                expected=package.version,
                found=found,
            )


def _system_packages(subject: Subject) -> Iterator[Finding]:
    if not subject.lock.debs:
        return
    installed = system_packages(subject.view)
    for deb in subject.lock.debs:
        if installed.get(deb.name) != deb.version:
            yield Finding(
                check="version",
                component=manifest.SYSTEM,
                message=f"another version of {deb.name} is installed",
                expected=deb.version,
                found=installed.get(deb.name, "not installed"),
            )


def _version_key(name: str, pin: ComponentPin, stated: Mapping[str, str]) -> str:
    """Return the key of a component's version in versions.txt.

    An image of release 0.1 gives even a guess as NAME_VERSION.
    """
    guess = manifest.variable(name, "VERSION_GUESS")
    if pin.version_is_guess and guess in stated:
        return guess
    return manifest.variable(name, "VERSION")


def _from_working_tree(image_manifest: ImageManifest, name: str) -> bool:
    return name in image_manifest.parts and image_manifest.parts[name].working_tree


def _three_versions(component: ComponentVerdict, pin: ComponentPin, image_manifest: ImageManifest) -> Iterator[Finding]:
    if pin.distribution is None:
        return
    locked = pin.version
    if _from_working_tree(image_manifest, component.name):
        locked = None  # It may have any version. Another check fails it for where it came from.
    stated: list[str | None] = []
    if locked:
        stated.append(locked)
    if image_manifest.versions is not None:
        stated.append(component.manifest_version)
    installed = component.version
    if installed is not None and all(same_version(version, installed) for version in stated):
        return
    yield Finding(
        check="version",
        component=component.name,
        code=FindingCode.VERSIONS_DISAGREE,
        message=f"the versions disagree: lock {pin.version or 'any'}, "
        f"versions.txt {component.manifest_version or 'none'}, installed {installed or 'none'}",
        expected=locked or component.manifest_version,
        found=installed or "not installed",
    )


class _ExpectedLine(NamedTuple):
    component: str | None
    value: str | None
    """None for a line that must not be there."""


def _other_lines(lock: Lock, image_manifest: ImageManifest, lines: list[tuple[str, str]]) -> Iterator[Finding]:
    """Account for every line of versions.txt, since people and dashboards take it at its word."""
    stated = dict(lines)
    expected = _expected_lines(lock)
    checked_elsewhere: set[str] = set()
    for name, pin in lock.installed().items():
        if _from_working_tree(image_manifest, name):
            checked_elsewhere.update(_source_lines(name, pin))
        if pin.distribution:
            checked_elsewhere.add(_version_key(name, pin, stated))
        # An image of release 0.1 has no such line. Its files, not the line, show that it is patched.
        patches_key = manifest.variable(name, "PATCHES")
        if patches_key in stated:
            expected[patches_key] = _ExpectedLine(name, patches_line(pin.patches))
    yield from _stray_lines(lines, expected.keys() | checked_elsewhere)
    for key, line in expected.items():
        if key in checked_elsewhere or (line.value or "").lower() == stated.get(key, "").lower():
            continue
        yield Finding(
            check="commit" if key.endswith("COMMIT") else "manifest",
            component=line.component,
            path=manifest.VERSIONS,
            message=f"{key} is not what the lock says",
            expected=line.value or "no such line",
            found=stated.get(key, "no such line"),
        )


def _expected_lines(lock: Lock) -> dict[str, _ExpectedLine]:
    heading = manifest.heading(lock, lock.platform, str(lock.base.id))
    expected = {key: _ExpectedLine(None, value) for key, value in heading.items()}
    for name, pin in lock.installed().items():
        for key, value in _source_lines(name, pin).items():
            expected[key] = _ExpectedLine(name, value)
    return expected


def _source_lines(name: str, pin: ComponentPin) -> dict[str, str | None]:
    """Return the lines that say where a component came from, with None for those that it must not have."""
    commit = None
    if pin.git:
        commit = pin.git.commit
    sha256 = None
    if pin.download:
        sha256 = hex_of(str(pin.download.sha256))
    return {
        manifest.variable(name, "COMMIT"): commit,
        manifest.variable(name, "DECLARED_COMMIT"): pin.declared_commit,
        manifest.variable(name, "SHA256"): sha256,
        manifest.variable(name, "SOURCE"): None,
        manifest.variable(name, "CHECKOUT"): None,
        manifest.variable(name, "DIFF"): None,
    }


def _stray_lines(lines: list[tuple[str, str]], known_keys: set[str]) -> Iterator[Finding]:
    last_values = dict(lines)
    for key, value in lines:
        if not key and CONFLICT_MARKER.match(value):
            message = f"has a merge-conflict marker: {value}"
        elif key not in known_keys:
            line = f"{key}={value}" if key else value
            message = f"has a line that the lock does not account for: {line}"
        elif last_values[key] != value:
            message = f"gives {key} twice, as {value} and as {last_values[key]}"
        else:
            continue
        yield Finding(check="manifest", path=manifest.VERSIONS, message=message)
