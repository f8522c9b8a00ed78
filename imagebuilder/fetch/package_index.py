"""Finding a Python package's files in the user's indexes and in find-links pages or folders."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from html.parser import HTMLParser
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urljoin, urlsplit

from imagebuilder.common.errors import NotFound, Unavailable
from imagebuilder.common.text import canonical
from imagebuilder.model.settings import UserSettings

_ACCEPT = "application/vnd.pypi.simple.v1+json, text/html;q=0.1"


class Link(NamedTuple):
    """A file that a page offers, with what the page says about it."""

    url: str
    sha256: str | None = None
    yanked: bool = False
    requires_python: str | None = None

    @property
    def filename(self) -> str:
        """The last part of the address."""
        # One package's page may have 20,000 links, for which `urlsplit` is too slow.
        path = self.url.partition("#")[0].partition("?")[0]
        return unquote(path.rpartition("/")[2])


class PackageIndex:
    """The indexes and find-links places of the user's settings. Each page is read once."""

    def __init__(self, settings: UserSettings, project: Path) -> None:
        from imagebuilder.tools.network import trust
        from imagebuilder.tools.uv_settings import index_settings

        def mirrored_url(place: str) -> str:
            return as_url(settings.mirrored(place))

        configured = index_settings(project)
        indexes = [index._replace(url=mirrored_url(index.url)) for index in configured.indexes]
        find_links = [mirrored_url(place) for place in configured.find_links]
        # pip passes over a folder that is not there, and uv would stop.
        find_links = [url for url in find_links if not _is_missing_path(url)]
        self.settings = configured._replace(indexes=indexes, find_links=find_links)
        trust.allow_insecure(configured.insecure_hosts)
        self._pages: dict[str, list[Link]] = {}

    def offers(self, name: str) -> Iterator[Link]:
        """Yield the links of every place that may have a package.

        A place that does not answer is an error only after the others have had their turn.
        """
        failure = None
        index_pages = [index.page_of(name) for index in self.settings.indexes]
        for url in (*self.settings.find_links, *index_pages):
            try:
                yield from self._page_if_there(url)
            except Unavailable as error:
                failure = error
        if failure:
            raise failure

    def choices(self, name: str, has_match: Callable[[list[Link]], bool]) -> list[Link]:
        """Return those of `offers` that uv would choose from.

        By default, uv stops at the first index that has the name.
        """
        links = []
        for url in self.settings.find_links:
            links += self._page_if_there(url)
        for index in self.settings.indexes:
            page = self._page_if_there(index.page_of(name))
            if index.flat:  # It has one page for all its packages.
                page = [link for link in page if _is_file_of(name, link)]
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
        """Return the links of a page or a folder."""
        if url not in self._pages:
            if path := local_path(url):
                self._pages[url] = _local_page(path)
            else:
                self._pages[url] = _remote_page(url)
        return self._pages[url]


def _is_file_of(name: str, link: Link) -> bool:
    before_version = re.split(r"-(?=\d)", link.filename)[0]
    return canonical(before_version) == name


def as_url(location: str, root: Path | None = None) -> str:
    """Return a URL as it is, and a path as a file: URL. A relative path starts at `root`."""
    if "://" in location:
        return location
    root = root or Path.cwd()
    return (root / Path(location).expanduser()).resolve().as_uri()


def local_path(url: str) -> Path | None:
    """Return the path of a file: URL, and None for any other."""
    if not url.startswith("file:"):
        return None
    return Path(unquote(urlsplit(url).path))


def _is_missing_path(url: str) -> bool:
    path = local_path(url)
    return path is not None and not path.exists()


def _local_page(path: Path) -> list[Link]:
    page = path
    if path.is_dir():
        page = path / "index.html"
    if page.is_file():
        return _html_links(page.read_text(errors="replace"), page.as_uri())
    if not path.is_dir():
        raise NotFound(f"there is no {path}")
    return [Link(file.as_uri()) for file in sorted(path.iterdir()) if file.is_file()]


def _remote_page(url: str) -> list[Link]:
    from imagebuilder.tools.network.http import get_page

    page = get_page(url, accept=_ACCEPT)
    if "json" in page.content_type:
        try:
            links = [_json_link(file, page.url) for file in json.loads(page.body)["files"]]
        except (ValueError, KeyError, TypeError) as error:
            raise Unavailable(f"{url} did not answer as a package index") from error
    else:
        links = _html_links(page.body.decode(errors="replace"), page.url)
    return [link._replace(url=with_login_of(url, link.url)) for link in links if _is_safe(link)]


def _json_link(file: dict[str, Any], page_url: str) -> Link:
    """Read one file's entry in an index's JSON page (PEP 691)."""
    url = _absolute(file["url"], page_url)
    digest = None
    if "sha256" in file.get("hashes", {}):
        digest = f"sha256:{file['hashes']['sha256']}".lower()
    return Link(url, digest, bool(file.get("yanked")), file.get("requires-python"))


def _absolute(url: str, page_url: str) -> str:
    if url.startswith("https://"):  # As on PyPI, where `urljoin` would be half the time of reading a page.
        return url
    return urljoin(page_url, url)


def _is_safe(link: Link) -> bool:
    # A server has no say over this machine's files, and a file's name becomes part of a path.
    return not link.url.lower().startswith("file:") and "/" not in link.filename


def with_login_of(page: str, url: str) -> str:
    """Return a file's address with the login of the page that lists it, if both are on one host.

    The files of a private index need its login too, and no other host may be given it.
    """
    if "@" not in page:
        return url
    source = urlsplit(page)
    target = urlsplit(url)
    source_host = source.netloc.rpartition("@")[2]
    if source.scheme != target.scheme or source_host != target.netloc:
        return url
    return target._replace(netloc=source.netloc).geturl()


def _html_links(text: str, page_url: str) -> list[Link]:
    parser = _LinkParser(page_url)
    parser.feed(text)
    return parser.links


class _LinkParser(HTMLParser):
    """Collects the links of an index's HTML page (PEP 503)."""

    def __init__(self, page_url: str) -> None:
        super().__init__()
        self._page_url = page_url
        self.links: list[Link] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = dict(attrs)
        href = values.get("href")
        if tag != "a" or not href:
            return
        url, _, fragment = _absolute(href, self._page_url).partition("#")
        digest = None
        if fragment.startswith("sha256="):
            digest = fragment.replace("=", ":").lower()
        self.links.append(Link(url, digest, "data-yanked" in values, values.get("data-requires-python")))
