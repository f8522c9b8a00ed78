"""Choosing one published file for a requirement."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from imagebuilder.common.credentials import without_credentials
from imagebuilder.common.errors import NotFound, Refused
from imagebuilder.common.text import canonical
from imagebuilder.fetch.inputs import package_input
from imagebuilder.fetch.package_index import Link
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.model.interpreter import Interpreter
from imagebuilder.model.lock import PackagePin, ProjectFile
from imagebuilder.model.target import Component
from imagebuilder.store.wheels import StoredWheel

_VERSIONS_SHOWN = 8


def known_pin(component: Component) -> PackagePin:
    """What the target alone says."""
    requirement = Requirement(component.wheel or component.sdist or "")
    exact = [s.version for s in requirement.specifier if s.operator in ("==", "===") and "*" not in s.version]
    return PackagePin(
        name=requirement.name,
        version=exact[0] if exact else None,
        sha256=f"sha256:{component.sha256}" if component.sha256 else None,
        find_links=without_credentials(component.find_links) if component.find_links else None,
    )


def usable(links: Iterable[Link], name: str, interpreter: Interpreter | None) -> list[tuple[Version, Link]]:
    """Wheels for the interpreter or, with none, sdists. The best comes last."""
    found = []
    for order, link in enumerate(links):
        try:
            parsed = parse_wheel_filename(link.filename) if interpreter else parse_sdist_filename(link.filename)
        except ValueError:
            continue
        rank = interpreter.rank(link.filename) if interpreter else 0
        if canonical(parsed[0]) == name and rank is not None and _python_fits(link, interpreter):
            found.append(((parsed[1], -rank, parsed[2:3], -order), link))
    return [(key[0], link) for key, link in sorted(found, key=lambda item: item[0])]


def _python_fits(link: Link, interpreter: Interpreter | None) -> bool:
    try:
        return not (interpreter and link.requires_python) or interpreter.version in SpecifierSet(link.requires_python)
    except InvalidSpecifier:
        return True


def matching(offers: list[tuple[Version, Link]], requirement: Requirement) -> list[tuple[Version, Link]]:
    exact = any(specifier.operator in ("==", "===") for specifier in requirement.specifier)
    offers = [(version, link) for version, link in offers if exact or not link.yanked]
    allowed = set(requirement.specifier.filter(version for version, _ in offers))
    return [(version, link) for version, link in offers if version in allowed]


def choices(upstream: Upstream, requirement: Requirement, interpreter: Interpreter | None) -> list[Link]:
    """The files that the user's index settings put up for a requirement."""
    name = requirement.name
    return upstream.index.choices(name, lambda links: bool(matching(usable(links, name, interpreter), requirement)))


def no_match(
    place: str, requirement: Requirement, offers: list[tuple[Version, Link]], interpreter: Interpreter | None
) -> tuple[str, str]:
    """The message and its hint."""
    kind = f"wheel for Python {interpreter.version} on {interpreter.uv_platform}" if interpreter else "sdist"
    versions = list(dict.fromkeys(str(version) for version, _ in offers))[-_VERSIONS_SHOWN:]
    hint = f"it offers {', '.join(versions)}" if versions else "check the name, and your index settings"
    return f"{place} has no {kind} that matches {requirement}", hint


def supports(requires_python: str | None, python: str) -> bool:
    """Whether some release of that minor version does, since the last digit of a base's Python may be a guess."""
    minor = ".".join(python.split(".")[:2])
    try:
        return any(version in SpecifierSet(requires_python or "") for version in (python, f"{minor}.0", f"{minor}.99"))
    except InvalidSpecifier:
        return True


def choose(
    upstream: Upstream,
    what: str,
    component: Component,
    interpreter: Interpreter | None,
    accepts: Callable[[Link], bool] = lambda _link: True,
) -> PackagePin:
    """The newest match, into the store. With `find-links` only that place counts: an index may have a namesake."""
    pin, requirement = known_pin(component), Requirement(component.wheel or component.sdist or "")
    with upstream.asking(what):
        if pin.find_links:
            links = upstream.index.page(upstream.url(pin.find_links))
        else:
            links = choices(upstream, requirement, interpreter)
        offers = usable(filter(accepts, links), pin.name, interpreter)
        matches = [
            (v, link)
            for v, link in matching(offers, requirement)
            if not pin.sha256 or link.sha256 in (None, pin.sha256)
        ]
        if not matches:
            message, hint = no_match(pin.find_links or "the index", requirement, offers, interpreter)
            raise NotFound(message + (f" and {pin.sha256}" if pin.sha256 else ""), hint=hint)
    version, link = matches[-1]
    pin.version, pin.filename = str(version), link.filename
    pin.sha256 = upstream.download(what, [upstream.workspace.settings.mirrored(link.url)], pin.sha256 or link.sha256)
    return pin


def stored_wheel(upstream: Upstream, pin: PackagePin, patches: Sequence[ProjectFile] = ()) -> StoredWheel:
    download = package_input(upstream, pin)
    download.fetch(upstream)
    return StoredWheel(upstream.store, download.sha256, download.what, patches)


def with_contents(upstream: Upstream, pin: PackagePin, patches: Sequence[ProjectFile] = ()) -> PackagePin:
    contents = stored_wheel(upstream, pin, patches).contents()
    if contents.name != pin.name:
        raise Refused(f"{pin.filename} holds the distribution {contents.name}, not {pin.name}")
    return PackagePin(
        name=pin.name,
        version=contents.version,
        filename=pin.filename,
        sha256=pin.sha256,
        contents=contents.digest,
        find_links=pin.find_links,
    )
