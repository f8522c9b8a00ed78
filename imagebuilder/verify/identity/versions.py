"""The lock, versions.txt and the installed metadata give the same versions and commits."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from imagebuilder.common.digests import hex_of
from imagebuilder.common.files import CONFLICT_MARKER
from imagebuilder.image.contents.system_packages import system_packages
from imagebuilder.model import manifest
from imagebuilder.model.interpreter import same_version
from imagebuilder.model.lock import ComponentPin
from imagebuilder.model.verdict import ComponentVerdict, Finding, FindingCode
from imagebuilder.verify.checks.manifest import ImageManifest
from imagebuilder.verify.checks.subject import Subject


def describe_components(subject: Subject, claims: ImageManifest) -> list[ComponentVerdict]:
    installed, said = subject.python.distributions if subject.python else {}, dict(claims.versions or ())
    components = []
    for name, pin in subject.lock.installed().items():
        distribution = installed.get(pin.distribution or "")
        component = ComponentVerdict(
            name=name,
            kind=pin.kind,
            distribution=pin.distribution,
            locked_version=pin.version,
            manifest_version=said.get(_version_key(name, pin, said)),
            version=distribution.version if distribution else None,
            sha256=pin.download.sha256 if pin.download else None,
            network=pin.build.network if pin.build else None,
        )
        if pin.declared_commit:
            seen = distribution.commit_seen() if distribution else None
            component.commit = pin.declared_commit
            component.commit_evidence = "prefix seen" if seen and pin.declared_commit.startswith(seen) else "declared"
        elif name in claims.parts and claims.parts[name].commit:
            component.commit, component.commit_evidence = claims.parts[name].commit, "observed"
        components.append(component)
    return components


def check(subject: Subject, claims: ImageManifest, components: list[ComponentVerdict]) -> Iterator[Finding]:
    lock = subject.lock
    installed = subject.python.distributions if subject.python else {}
    for component in components:
        pin = lock.components[component.name]
        yield from _three_versions(component, pin, claims, has_manifest=claims.versions is not None)
        seen = (
            installed[pin.distribution].commit_seen() if pin.declared_commit and pin.distribution in installed else None
        )
        if seen and not str(pin.declared_commit).startswith(seen):
            message = "its own files name another commit than the target declares"
            yield Finding(
                check="commit", component=component.name, message=message, expected=pin.declared_commit, found=seen
            )
    for package in lock.packages:
        found = installed[package.name].version if package.name in installed else "not installed"
        if not same_version(package.version, found):
            message = "another version is installed"
            yield Finding(
                check="version", component=package.name, message=message, expected=package.version, found=found
            )
    debs = system_packages(subject.view) if lock.debs else {}
    for deb in (deb for deb in lock.debs if debs.get(deb.name) != deb.version):
        found = debs.get(deb.name, "not installed")
        message = f"another version of {deb.name} is installed"
        yield Finding(check="version", component=manifest.SYSTEM, message=message, expected=deb.version, found=found)
    if claims.versions is not None:
        yield from _other_lines(subject, claims, claims.versions)


def _version_key(name: str, pin: ComponentPin, said: Mapping[str, str]) -> str:
    """The line of versions.txt with its version. An image that was built earlier may give a guess as NAME_VERSION."""
    guess = manifest.variable(name, "VERSION_GUESS")
    return guess if pin.version_is_guess and guess in said else manifest.variable(name, "VERSION")


def _from_working_tree(claims: ImageManifest, name: str) -> bool:
    return name in claims.parts and claims.parts[name].working_tree


def _three_versions(
    component: ComponentVerdict, pin: ComponentPin, claims: ImageManifest, *, has_manifest: bool
) -> Iterator[Finding]:
    if pin.distribution is None:
        return
    locked = None if _from_working_tree(claims, component.name) else pin.version
    stated = [*([locked] if locked else []), *([component.manifest_version] if has_manifest else [])]
    if component.version is None or not all(same_version(version, component.version) for version in stated):
        yield Finding(
            check="version",
            component=component.name,
            code=FindingCode.VERSIONS_DISAGREE,
            message=f"the versions disagree: lock {pin.version or 'any'}, "
            f"versions.txt {component.manifest_version or 'none'}, installed {component.version or 'none'}",
            expected=locked or component.manifest_version,
            found=component.version or "not installed",
        )


def _other_lines(subject: Subject, claims: ImageManifest, lines: list[tuple[str, str]]) -> Iterator[Finding]:
    """Every line is accounted for, since people and dashboards take the file at its word."""
    lock = subject.lock
    expected: dict[str, tuple[str | None, str | None]] = {
        key: (None, value) for key, value in manifest.heading(lock, lock.platform, str(lock.base.id)).items()
    }
    judged_elsewhere: set[str] = set()
    said = dict(lines)
    for name, pin in lock.installed().items():
        values = {
            manifest.variable(name, "COMMIT"): pin.git.commit if pin.git else None,
            manifest.variable(name, "DECLARED_COMMIT"): pin.declared_commit,
            manifest.variable(name, "SHA256"): hex_of(str(pin.download.sha256)) if pin.download else None,
            manifest.variable(name, "SOURCE"): None,
            manifest.variable(name, "CHECKOUT"): None,
            manifest.variable(name, "DIFF"): None,
        }
        expected |= {key: (name, value) for key, value in values.items()}
        judged_elsewhere |= values.keys() if _from_working_tree(claims, name) else set()
        judged_elsewhere |= {_version_key(name, pin, said)} if pin.distribution else set()
    accounted_for = expected.keys() | judged_elsewhere
    for key, value in lines:
        if not key and CONFLICT_MARKER.match(value):
            message = f"has a merge-conflict marker: {value}"
        elif key not in accounted_for:
            message = f"has a line that the lock does not account for: {f'{key}=' if key else ''}{value}"
        elif said[key] != value:
            message = f"gives {key} twice, as {value} and as {said[key]}"
        else:
            continue
        yield Finding(check="manifest", path=manifest.VERSIONS, message=message)
    for key, (name_, value_) in expected.items():
        if key not in judged_elsewhere and (value_ or "").lower() != said.get(key, "").lower():
            yield Finding(
                check="commit" if key.endswith("COMMIT") else "manifest",
                component=name_,
                path=manifest.VERSIONS,
                message=f"{key} is not what the lock says",
                expected=value_ or "no such line",
                found=said.get(key, "no such line"),
            )
