"""One run of the resolver, uv.

What no index has, such as the base's packages and our own builds, takes part as a stub: a wheel
that holds only metadata.
"""

from __future__ import annotations

import contextlib
import re
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.version import Version

from imagebuilder.common.errors import Refused, Unavailable
from imagebuilder.common.text import canonical
from imagebuilder.fetch.inputs import package_input
from imagebuilder.fetch.package_index import Link, as_url, local_path, with_login_of
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.lock.python.published import stored_wheel, usable, with_contents
from imagebuilder.model.interpreter import Interpreter, requirements, same_version, satisfies
from imagebuilder.model.lock import PackagePin
from imagebuilder.tools import uv
from imagebuilder.tools.parallel import each


class Solver:
    """Collects one problem for uv, solves it, and pins the wheels of the solution."""

    def __init__(
        self,
        upstream: Upstream,
        interpreter: Interpreter,
        scratch: Path,
        find_links: Iterable[str],
    ) -> None:
        self._upstream = upstream
        self._interpreter = interpreter
        self._scratch = scratch
        self._offered = scratch / "offered"  # uv is given it as a find-links folder.
        self.problem = uv.SolverProblem(interpreter.version, interpreter.uv_platform, [])
        self._preferred: dict[str, str] = {}
        # What is there already and needs no pin: the offered version, or None for a fixed one.
        self._given: dict[str, str | None] = {}
        self._earlier: dict[str, PackagePin] = {}
        self._stubs_are_whole = True  # Whether those of stored wheels have all of their requirements.
        self._pages = self._reachable(find_links)
        self._offered.mkdir()

    def fix(
        self,
        name: str,
        version: str,
        requires: Iterable[Requirement] = (),
        extras: Iterable[str] = (),
    ) -> str:
        """Add a distribution that is there whatever the others want.

        Returns the line that asks for it.
        """
        self._given[name] = None
        stub = _stub(self._scratch, name, version, requires)
        if extras:
            return f"{name}[{','.join(sorted(extras))}] @ {stub.as_uri()}"
        return f"{name} @ {stub.as_uri()}"

    def offer(self, name: str, version: str, requires: Iterable[Requirement]) -> None:
        """Add a distribution that is there, and stays unless something needs another version."""
        _stub(self._offered, name, version, requires)
        self._given[name] = version
        self._preferred[name] = version

    def prefer(self, pins: Iterable[PackagePin], *, same_python: bool) -> None:
        """Keep earlier pins unless something forces them to move."""
        for pin in pins:
            if self._is_fixed(pin.name) or not (pin.version and pin.filename and pin.sha256):
                continue
            self._earlier[pin.name] = pin
            self._preferred[pin.name] = pin.version
            if same_python:
                self._offer_from_store(pin)

    def _offer_from_store(self, pin: PackagePin) -> None:
        """Offer a stored wheel, so that its pin stays even when its index has dropped it."""
        assert pin.version and pin.sha256
        store = self._upstream.store
        shared = self._upstream.workspace.shared
        if shared and not store.has(pin.sha256):
            shared.take_file(f"{pin.name} ({pin.filename})", pin.sha256)
        if store.has(pin.sha256):
            metadata = stored_wheel(self._upstream, pin).metadata()
            requires = requirements(metadata.requires)
            _stub(self._offered, pin.name, pin.version, requires)
            if len(requires) < len(metadata.requires):
                self._stubs_are_whole = False

    def solve(self) -> dict[str, PackagePin]:
        """Return the wheels to add, each in the store and with its contents digest."""
        self.problem.preferred = self._preferred
        solution = self._solved_as_before()
        if solution is None:
            solution = self._solved_with_indexes()
        added = [package for package in solution if not self._is_given(package)]
        return {pin.name: pin for pin in each(self._pin, added, workers=4)}

    def _solved_as_before(self) -> list[dict[str, Any]] | None:
        """Return the solution if the stubs alone give one in which nothing moves. No index could change that."""
        if not self._stubs_are_whole or not all(map(self._is_met_already, requirements(self.problem.requirements))):
            return None
        self.problem.find_links = [self._offered.as_uri()]
        try:
            solution = uv.solve(self.problem, None, self._scratch)
        except uv.NoSolution:
            return None
        for package in solution:
            preferred = self._preferred.get(canonical(package["name"]))
            if preferred and not same_version(preferred, package.get("version")):
                return None
        return solution

    def _is_met_already(self, requirement: Requirement) -> bool:
        name = canonical(requirement.name)
        if requirement.url:
            return self._is_fixed(name)
        return satisfies(self._preferred.get(name), requirement)

    def _is_fixed(self, name: str) -> bool:
        return name in self._given and self._given[name] is None

    def _solved_with_indexes(self) -> list[dict[str, Any]]:
        self.problem.find_links = [self._offered.as_uri(), *map(self._upstream.url, self._pages)]
        try:
            solution = self._run_uv()
        except uv.NoSolution as error:
            self._raise_if_out_of_reach(error)
            raise
        drifted = self._drifted_to_local_versions(solution)
        if drifted:
            self.problem.constraints += [f"{pin.name}==={pin.version}" for pin in drifted]
            with contextlib.suppress(uv.NoSolution):  # Then they were forced to move.
                solution = self._run_uv()
        return solution

    def _run_uv(self) -> list[dict[str, Any]]:
        settings = self._upstream.index.settings
        if self._upstream.workspace.offline:
            settings = settings._replace(indexes=[], find_links=[])
        return uv.solve(self.problem, settings, self._scratch)

    def _raise_if_out_of_reach(self, error: uv.NoSolution) -> None:
        """Raise `Unavailable` if what uv calls a conflict is an index that it could not ask."""
        if self._upstream.workspace.offline:
            raise Unavailable("the Python packages cannot be resolved without a network") from error
        # To uv an index that refuses us is one that lacks the package.
        # Asking it ourselves tells them apart.
        for name in error.unknown_packages():
            with self._upstream.asking(name):
                list(self._upstream.index.offers(canonical(name)))

    def _drifted_to_local_versions(self, solution: list[dict[str, Any]]) -> list[PackagePin]:
        """Return the earlier pins for which uv took a version such as 1.0+cu130 in place of 1.0.

        To uv that is the preferred version, but it would move a pin to another vendor's build unasked.
        """
        chosen = {canonical(package["name"]): str(package.get("version")) for package in solution}
        drifted = []
        for name, pin in self._earlier.items():
            if chosen.get(name, "").startswith(f"{Version(str(pin.version))}+"):
                drifted.append(pin)
        return drifted

    def _is_given(self, package: dict[str, Any]) -> bool:
        version = self._given.get(canonical(package["name"]), "")
        return version is None or same_version(version, package.get("version"))

    def _pin(self, package: dict[str, Any]) -> PackagePin:
        """Return the pin for a package of the solution: the earlier one if that still fits."""
        name = canonical(package["name"])
        earlier = self._earlier.get(name)
        if earlier and self._interpreter.rank(str(earlier.filename)) is not None:
            if same_version(earlier.version, package.get("version")):
                return self._kept(earlier)
            # It must have been forced to move, and not merely have vanished.
            package_input(self._upstream, earlier).fetch(self._upstream)
        return self._download(name, package)

    def _kept(self, earlier: PackagePin) -> PackagePin:
        if earlier.contents and not self._upstream.store.has(str(earlier.sha256)):
            return earlier
        # A stored wheel is read again, as the earlier digest may be of a patched copy.
        return with_contents(self._upstream, earlier)

    def _download(self, name: str, package: dict[str, Any]) -> PackagePin:
        """Put the package's best wheel into the store, and return its pin."""
        links = [link for link in map(self._link, package.get("wheels", [])) if not self._is_stub(link)]
        offers = usable(links, name, self._interpreter)
        if not offers:
            raise Refused(f"{name} {package.get('version', '')} has no wheel that the base's Python can install")
        _, link = offers[-1]
        url = link.url
        page = next((page for page, files in self._pages.items() if link.filename in files), None)
        if page:
            url = self._pages[page][link.filename]
        url = self._upstream.workspace.settings.mirrored(url)
        sha256 = self._upstream.download(f"{name} ({link.filename})", [url], link.sha256)
        pin = PackagePin(name=name, filename=link.filename, sha256=sha256, find_links=page)
        return with_contents(self._upstream, pin)

    def _is_stub(self, link: Link) -> bool:
        path = local_path(link.url)
        return path is not None and path.resolve().is_relative_to(self._scratch.resolve())

    def _link(self, wheel: dict[str, Any]) -> Link:
        """Return the link for a wheel of uv's solution, with the login of its index."""
        url = wheel.get("url") or as_url(wheel["path"], self._scratch)
        settings = self._upstream.index.settings
        for place in (*(index.url for index in settings.indexes), *settings.find_links):
            url = with_login_of(place, url)
        sha256 = wheel.get("hashes", {}).get("sha256")
        if sha256:
            sha256 = f"sha256:{sha256}"
        return Link(url, sha256)

    def _reachable(self, find_links: Iterable[str]) -> Mapping[str, dict[str, str]]:
        """Return the URL of each file, by its name, on each page that can be read.

        A component's page may offer its dependencies too. If it is gone, the pins in the store still do.
        """
        pages = {}
        for page in dict.fromkeys(find_links):
            with contextlib.suppress(Unavailable), self._upstream.asking(page):
                links = self._upstream.index.page(self._upstream.url(page))
                pages[page] = {link.filename: link.url for link in links}
        return pages


def _stub(folder: Path, name: str, version: str, requires: Iterable[Requirement]) -> Path:
    """Write a wheel that holds only metadata, and return its path."""
    lines = [_without_url(requirement) for requirement in requires]
    extras = sorted(set(re.findall(r'extra == "([^"\n]+)"', "\n".join(lines))))
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    metadata += [f"Provides-Extra: {extra}" for extra in extras]
    metadata += [f"Requires-Dist: {line}" for line in lines]

    stem = f"{name.replace('-', '_')}-{Version(version)}"
    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(metadata) + "\n")
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{stem}.dist-info/RECORD", "")
    return path


def _without_url(requirement: Requirement) -> str:
    """Return the requirement by name alone if it has a URL, which the resolver would fetch and build."""
    if not requirement.url:
        return str(requirement)
    if requirement.marker:
        return f"{requirement.name}; {requirement.marker}"
    return requirement.name
