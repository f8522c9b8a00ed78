"""Finding a Python package's files in the user's indexes and in find-links pages or folders."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from html.parser import HTMLParser
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

from imagebuilder.common.errors import NotFound, Unavailable
from imagebuilder.common.text import canonical
from imagebuilder.model.settings import UserSettings

_ACCEPT = "application/vnd.pypi.simple.v1+json, text/html;q=0.1"


class Link(NamedTuple):
    url: str
    sha256: str | None = None
    yanked: bool = False
    requires_python: str | None = None

    @property
    def filename(self) -> str:
        return unquote(urlsplit(self.url).path.rpartition("/")[2])


class PackageIndex:
    def __init__(self, settings: UserSettings, project: Path) -> None:
        from imagebuilder.tools.network import trust
        from imagebuilder.tools.uv_settings import index_settings

        own = index_settings(project)
        places = [settings.mirrored(place) for place in own.find_links]
        self.settings = own._replace(
            indexes=[index._replace(url=as_url(settings.mirrored(index.url))) for index in own.indexes],
            # pip passes over a folder that is not there, and uv would stop.
            find_links=[url for url in map(as_url, places) if (path := local_path(url)) is None or path.exists()],
        )
        trust.allow_insecure(own.insecure_hosts)
        self._pages: dict[str, list[Link]] = {}

    def offers(self, name: str) -> Iterator[Link]:
        """From every place. One that does not answer is an error only after the others have had their turn."""
        failure = None
        for url in (*self.settings.find_links, *(index.page_of(name) for index in self.settings.indexes)):
            try:
                yield from self._page_if_there(url)
            except Unavailable as error:
                failure = error
        if failure:
            raise failure

    def choices(self, name: str, has_match: Callable[[list[Link]], bool]) -> list[Link]:
        """Those of `offers` that uv would choose from: by default, it stops at the first index that has the name."""
        links = [link for url in self.settings.find_links for link in self._page_if_there(url)]
        for index in self.settings.indexes:
            page = self._page_if_there(index.page_of(name))
            page = [link for link in page if not index.flat or _is_file_of(name, link)]
            links += page
            if self.settings.strategy == "first-index" and page:
                break
            if self.settings.strategy == "unsafe-first-match" and has_match(page):
                break
        return links

    def _page_if_there(self, url: str) -> list[Link]:
        try:
            return self.page(url)
        except NotFound:
            return []

    def page(self, url: str) -> list[Link]:
        if url not in self._pages:
            path = local_path(url)
            self._pages[url] = _remote_page(url) if path is None else _local_page(path)
        return self._pages[url]


def _is_file_of(name: str, link: Link) -> bool:
    return canonical(re.split(r"-(?=\d)", link.filename)[0]) == name


def as_url(location: str, root: Path | None = None) -> str:
    return location if "://" in location else ((root or Path.cwd()) / Path(location).expanduser()).resolve().as_uri()


def local_path(url: str) -> Path | None:
    return Path(unquote(urlsplit(url).path)) if url.startswith("file:") else None


def _local_page(path: Path) -> list[Link]:
    page = path / "index.html" if path.is_dir() else path
    if page.is_file():
        return _html_links(page.read_text(errors="replace"), page.as_uri())
    if not path.is_dir():
        raise NotFound(f"there is no {path}")
    return [Link(file.as_uri()) for file in sorted(path.iterdir()) if file.is_file()]


def _remote_page(url: str) -> list[Link]:
    from imagebuilder.tools.network.http import get_page

    page = get_page(url, accept=_ACCEPT)
    if "json" not in page.content_type:
        links = _html_links(page.body.decode(errors="replace"), page.url)
    else:
        try:
            links = [
                Link(
                    urljoin(page.url, file["url"]),
                    f"sha256:{file['hashes']['sha256']}".lower() if "sha256" in file.get("hashes", {}) else None,
                    bool(file.get("yanked")),
                    file.get("requires-python"),
                )
                for file in json.loads(page.body)["files"]
            ]
        except (ValueError, KeyError, TypeError) as error:
            raise Unavailable(f"{url} did not answer as a package index") from error
    # A server has no say over this machine's files, and a file's name becomes part of a path.
    links = [link for link in links if not link.url.lower().startswith("file:") and "/" not in link.filename]
    return [link._replace(url=with_login_of(url, link.url)) for link in links]


def with_login_of(page: str, url: str) -> str:
    """The files of a private index need its login too, which no other host is given."""
    source, target = urlsplit(page), urlsplit(url)
    same_place = (source.scheme, source.netloc.rpartition("@")[2]) == (target.scheme, target.netloc)
    return target._replace(netloc=source.netloc).geturl() if same_place else url


def _html_links(text: str, page_url: str) -> list[Link]:
    links = []

    class Anchors(HTMLParser):
        def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
            values = dict(attrs)
            if tag == "a" and (href := values.get("href")):
                url, fragment = urldefrag(urljoin(page_url, href))
                digest = fragment.replace("=", ":").lower() if fragment.startswith("sha256=") else None
                links.append(Link(url, digest, "data-yanked" in values, values.get("data-requires-python")))

    Anchors().feed(text)
    return links
