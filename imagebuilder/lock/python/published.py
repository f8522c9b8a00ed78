"""Choosing one published file for a requirement."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import BuildTag, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from imagebuilder.common.credentials import without_credentials
from imagebuilder.common.errors import NotFound, Refused
from imagebuilder.common.text import canonical
from imagebuilder.fetch.inputs import package_input
from imagebuilder.fetch.package_index import Link
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.lock.moves import exact_version
from imagebuilder.model.interpreter import Interpreter
from imagebuilder.model.lock import PackagePin, ProjectFile
from imagebuilder.model.target import Component
from imagebuilder.store.wheels import StoredWheel

_VERSIONS_SHOWN = 8

Offer = tuple[Version, Link]


def known_pin(component: Component) -> PackagePin:
    """Return what the target alone says of a component's wheel or sdist."""
    line = component.wheel or component.sdist or ""
    pin = PackagePin(name=Requirement(line).name, version=exact_version(line))
    if component.sha256:
        pin.sha256 = f"sha256:{component.sha256}"
    if component.find_links:
        pin.find_links = without_credentials(component.find_links)
    return pin


def usable(links: Iterable[Link], name: str, interpreter: Interpreter | None) -> list[Offer]:
    """Return a package's wheels for the interpreter or, with none, its sdists.

    The best comes last.
    """
    ranked = []
    for position, link in enumerate(links):
        if interpreter:
            merit = _wheel_merit(link, name, interpreter)
        else:
            merit = _sdist_merit(link, name)
        if merit is not None:
            ranked.append((merit, -position, link))  # Of equal files, the first listed is best.
    ranked.sort(key=lambda entry: entry[:2])
    return [(merit.version, link) for merit, _, link in ranked]


class _Merit(NamedTuple):
    """How good a file is. More is better, and the fields count in this order."""

    version: Version
    fit: int = 0
    build_tag: BuildTag = ()


def _wheel_merit(link: Link, name: str, interpreter: Interpreter) -> _Merit | None:
    rank = interpreter.rank(link.filename)
    if rank is None:
        return None
    found_name, version, build_tag, _ = parse_wheel_filename(link.filename)
    if canonical(found_name) != name or not _python_fits(link, interpreter):
        return None
    return _Merit(version, -rank, build_tag)


def _sdist_merit(link: Link, name: str) -> _Merit | None:
    try:
        found_name, version = parse_sdist_filename(link.filename)
    except ValueError:
        return None
    if canonical(found_name) != name:
        return None
    return _Merit(version)


def _python_fits(link: Link, interpreter: Interpreter) -> bool:
    if not link.requires_python:
        return True
    try:
        return interpreter.version in SpecifierSet(link.requires_python)
    except InvalidSpecifier:
        return True


def matching(offers: list[Offer], requirement: Requirement) -> list[Offer]:
    """Return the offers that meet a requirement.

    A yanked file counts only if it is asked for with `==`.
    """
    exact = any(specifier.operator in ("==", "===") for specifier in requirement.specifier)
    offers = [(version, link) for version, link in offers if exact or not link.yanked]
    allowed = set(requirement.specifier.filter(version for version, _ in offers))
    return [(version, link) for version, link in offers if version in allowed]


def choices(
    upstream: Upstream,
    requirement: Requirement,
    interpreter: Interpreter | None,
) -> list[Link]:
    """Return the files that the user's index settings put up for a requirement."""

    def has_a_match(links: Iterable[Link]) -> bool:
        return bool(matching(usable(links, requirement.name, interpreter), requirement))

    return upstream.index.choices(requirement.name, has_a_match)


def offers_for(
    upstream: Upstream, pin: PackagePin, requirement: Requirement, interpreter: Interpreter | None
) -> list[Offer]:
    """Return the usable files in the place that a pin comes from.

    With `find-links` only that place counts, since an index may have another package of the name.
    """
    if pin.find_links:
        links = upstream.index.page(upstream.url(pin.find_links))
    else:
        links = choices(upstream, requirement, interpreter)
    return usable(links, pin.name, interpreter)


def no_match(
    place: str, requirement: Requirement, offers: list[Offer], interpreter: Interpreter | None
) -> tuple[str, str]:
    """Return the message and the hint for a requirement that none of the offers meets."""
    kind = "sdist"
    if interpreter:
        kind = f"wheel for Python {interpreter.version} on {interpreter.uv_platform}"
    message = f"{place} has no {kind} that matches {requirement}"
    if not offers:
        return message, "check the name, and your index settings"
    versions = list(dict.fromkeys(str(version) for version, _ in offers))
    return message, f"it offers {', '.join(versions[-_VERSIONS_SHOWN:])}"


def supports(requires_python: str | None, python: str) -> bool:
    """Return whether some release of that minor version of Python meets `requires_python`.

    The last number of a base's Python may be a guess, so it does not count.
    """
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
    """Put the newest matching file into the store, and return its pin. With no interpreter, it is an sdist."""
    pin = known_pin(component)
    requirement = Requirement(component.wheel or component.sdist or "")
    with upstream.asking(what):
        offers = [offer for offer in offers_for(upstream, pin, requirement, interpreter) if accepts(offer[1])]
        matches = matching(offers, requirement)
        if pin.sha256:
            # A link that states no hash may be the one. The download checks it.
            matches = [(version, link) for version, link in matches if link.sha256 in (None, pin.sha256)]
        if not matches:
            message, hint = no_match(pin.find_links or "the index", requirement, offers, interpreter)
            if pin.sha256:
                message += f" and {pin.sha256}"
            raise NotFound(message, hint=hint)
    version, link = matches[-1]
    pin.version = str(version)
    pin.filename = link.filename
    url = upstream.workspace.settings.mirrored(link.url)
    pin.sha256 = upstream.download(what, [url], pin.sha256 or link.sha256)
    return pin


def stored_wheel(
    upstream: Upstream,
    pin: PackagePin,
    patches: Sequence[ProjectFile] = (),
) -> StoredWheel:
    """Return a pinned wheel from the store, and fetch it first if it is not there."""
    download = package_input(upstream, pin)
    download.fetch(upstream)
    return StoredWheel(upstream.store, download.sha256, download.what, patches)


def with_contents(
    upstream: Upstream,
    pin: PackagePin,
    patches: Sequence[ProjectFile] = (),
) -> PackagePin:
    """Return the pin with the version and the contents digest that the patched wheel itself gives."""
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
