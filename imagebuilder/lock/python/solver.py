"""One run of the resolver. What no index has (the base's packages, our builds) takes part as metadata alone."""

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
from imagebuilder.model.interpreter import Interpreter, requirements, same_version
from imagebuilder.model.lock import PackagePin
from imagebuilder.tools import uv
from imagebuilder.tools.parallel import each


class Solver:
    def __init__(self, upstream: Upstream, interpreter: Interpreter, scratch: Path, find_links: Iterable[str]) -> None:
        self._upstream, self._interpreter, self._scratch = upstream, interpreter, scratch
        self.problem = uv.SolverProblem(interpreter.version, interpreter.uv_platform, [])
        self._preferred: dict[str, str] = {}
        self._given: dict[str, str | None] = {}
        self._earlier: dict[str, PackagePin] = {}
        self._pages = self._reachable(find_links)
        (scratch / "offered").mkdir()

    def fix(self, name: str, version: str, requires: Iterable[Requirement] = (), extras: Iterable[str] = ()) -> str:
        """A distribution that is there whatever the others want. Returns the line that asks for it."""
        self._given[name] = None
        wanted = f"[{','.join(sorted(extras))}]" if extras else ""
        return f"{name}{wanted} @ {_stub(self._scratch, name, version, requires).as_uri()}"

    def offer(self, name: str, version: str) -> None:
        """A distribution that is there, and stays unless something needs another version."""
        _stub(self._scratch / "offered", name, version, ())
        self._given[name] = self._preferred[name] = version

    def prefer(self, pins: Iterable[PackagePin], *, same_python: bool) -> None:
        """Earlier pins stay unless forced. One that is in the store stays even when its index has dropped it."""
        shared = self._upstream.workspace.shared
        for pin in pins:
            if pin.version and pin.filename and pin.sha256 and self._given.get(pin.name, "") is not None:
                self._earlier[pin.name], self._preferred[pin.name] = pin, pin.version
                if same_python and shared and not self._upstream.store.has(pin.sha256):
                    shared.take_file(f"{pin.name} ({pin.filename})", pin.sha256)
                if same_python and self._upstream.store.has(pin.sha256):
                    requires = requirements(stored_wheel(self._upstream, pin).metadata().requires)
                    _stub(self._scratch / "offered", pin.name, pin.version, requires)

    def solve(self) -> dict[str, PackagePin]:
        """The wheels to add, each in the store with its contents digest."""
        self.problem.preferred = self._preferred
        self.problem.find_links = [(self._scratch / "offered").as_uri(), *map(self._upstream.url, self._pages)]
        settings = self._upstream.index.settings
        if self._upstream.workspace.offline:
            settings = settings._replace(indexes=[], find_links=[])
        try:
            solution = uv.solve(self.problem, settings, self._scratch)
        except uv.NoSolution as error:
            if self._upstream.workspace.offline:
                raise Unavailable("the Python packages cannot be resolved without a network") from error
            # To uv an index that refuses us is one that lacks the package. Asking it ourselves tells them apart.
            for name in error.unknown_packages():
                with self._upstream.asking(name):
                    list(self._upstream.index.offers(canonical(name)))
            raise
        # uv takes 1.0+cu130 for a preferred 1.0, which would move a pin to another vendor's build unasked.
        chosen = {canonical(package["name"]): str(package.get("version")) for package in solution}
        drifted = [p for n, p in self._earlier.items() if chosen.get(n, "").startswith(f"{Version(str(p.version))}+")]
        if drifted:
            self.problem.constraints += [f"{pin.name}==={pin.version}" for pin in drifted]
            with contextlib.suppress(uv.NoSolution):
                solution = uv.solve(self.problem, settings, self._scratch)
        added = [package for package in solution if not self._is_given(package)]
        return {pin.name: pin for pin in each(self._pin, added, workers=4)}

    def _is_given(self, package: dict[str, Any]) -> bool:
        version = self._given.get(canonical(package["name"]), "")
        return version is None or same_version(version, package.get("version"))

    def _pin(self, package: dict[str, Any]) -> PackagePin:
        name, earlier = canonical(package["name"]), self._earlier.get(canonical(package["name"]))
        if earlier and same_version(earlier.version, package.get("version")):
            if self._interpreter.rank(str(earlier.filename)) is not None:
                # A stored wheel is read again, as the earlier digest may be of a patched copy.
                unread = earlier.contents and not self._upstream.store.has(str(earlier.sha256))
                return earlier if unread else with_contents(self._upstream, earlier)
        elif earlier and self._interpreter.rank(str(earlier.filename)) is not None:
            # It must have been forced to move, and not merely have vanished.
            package_input(self._upstream, earlier).fetch(self._upstream)
        links = [link for link in map(self._link, package.get("wheels", [])) if not self._is_stub(link)]
        offers = usable(links, name, self._interpreter)
        if not offers:
            raise Refused(f"{name} {package.get('version', '')} has no wheel that the base's Python can install")
        link = offers[-1][1]
        page = next((page for page, files in self._pages.items() if link.filename in files), None)
        url = self._pages[page][link.filename] if page else link.url
        sha256 = self._upstream.download(
            f"{name} ({link.filename})", [self._upstream.workspace.settings.mirrored(url)], link.sha256
        )
        return with_contents(
            self._upstream, PackagePin(name=name, filename=link.filename, sha256=sha256, find_links=page)
        )

    def _is_stub(self, link: Link) -> bool:
        path = local_path(link.url)
        return path is not None and path.resolve().is_relative_to(self._scratch.resolve())

    def _link(self, wheel: dict[str, Any]) -> Link:
        url = wheel.get("url") or as_url(wheel["path"], self._scratch)
        settings = self._upstream.index.settings
        for place in (*(index.url for index in settings.indexes), *settings.find_links):
            url = with_login_of(place, url)
        sha256 = wheel.get("hashes", {}).get("sha256")
        return Link(url, sha256 and f"sha256:{sha256}")

    def _reachable(self, find_links: Iterable[str]) -> Mapping[str, dict[str, str]]:
        """A component's page may offer its dependencies too. If it is gone, the pins in the store still do."""
        pages = {}
        for page in dict.fromkeys(find_links):
            try:
                with self._upstream.asking(page):
                    pages[page] = {
                        link.filename: link.url for link in self._upstream.index.page(self._upstream.url(page))
                    }
            except Unavailable:
                continue
        return pages


def _stub(folder: Path, name: str, version: str, requires: Iterable[Requirement]) -> Path:
    stem = f"{name.replace('-', '_')}-{Version(version)}"
    # A requirement by URL would have the resolver fetch and build it.
    lines = [f"{r.name}{f'; {r.marker}' if r.marker else ''}" if r.url else str(r) for r in requires]
    extras = sorted({extra for line in lines for extra in re.findall(r'extra == "([^"]+)"', line)})
    fields = [f"Name: {name}", f"Version: {version}", *(f"Provides-Extra: {extra}" for extra in extras)]
    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        metadata = ["Metadata-Version: 2.1", *fields, *(f"Requires-Dist: {line}" for line in lines), ""]
        wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(metadata))
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{stem}.dist-info/RECORD", "")
    return path
