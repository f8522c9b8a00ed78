"""Getting bytes from where they are published into the store."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

from imagebuilder.common.credentials import without_credentials
from imagebuilder.common.digests import digest_of, hex_of, short
from imagebuilder.common.errors import ImagebuilderError, NotFound, Refused, Unavailable
from imagebuilder.fetch.package_index import Link, PackageIndex, as_url
from imagebuilder.model.lock import PackagePin
from imagebuilder.model.target import Target
from imagebuilder.store.records import COMMIT_PACKS
from imagebuilder.store.store import WrongHash
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.git import repository as git

MIRROR_HINT = (
    "check the address; if it is out of reach from here, name a mirror: "
    "IMAGEBUILDER_MIRRORS=https://github.com/=https://mirror/"
)
GONE_HINT = (
    "name a mirror that still has it (IMAGEBUILDER_MIRRORS), or move the pin with `imagebuilder lock --update NAME`"
)


class Upstream:
    """The servers, repositories and folders that pins point to.

    Addresses are given as the lock has them. Mirrors, logins and the project's root are applied
    here.
    """

    def __init__(self, workspace: Workspace, root: Path, target: Target | None = None) -> None:
        self.workspace = workspace
        self.store = workspace.store
        self.root = root
        # A lock holds no logins, so they are taken from the addresses as the target writes them.
        self._with_login = {without_credentials(address): address for address in _addresses_in(target)}

    @cached_property
    def index(self) -> PackageIndex:
        """The user's Python package indexes."""
        return PackageIndex(self.workspace.settings, self.root)

    def url(self, address: str) -> str:
        """Return the URL to ask for a locked address: its mirror's, or its own with its login."""
        mirrored = self.workspace.settings.mirrored(address)
        if mirrored != address:
            return as_url(mirrored, self.root)
        return as_url(self._with_login.get(address, address), self.root)

    def git_url(self, address: str) -> str:
        """Return `url` for a git repository, whose address may also be ssh's `host:path`."""
        mirrored = self.workspace.settings.mirrored(address)
        if re.match(r"[^/:]+:(?!//)", mirrored):
            return mirrored
        return self.url(address)

    @contextlib.contextmanager
    def asking(self, what: str) -> Iterator[None]:
        """Wrap work that needs the network: refuse it offline, and name `what` in its failure."""
        if self.workspace.offline:
            raise Unavailable(f"{what} is not in the store", hint="run `imagebuilder fetch` with a network first")
        try:
            yield
        except NotFound as error:
            raise NotFound(f"{what}: {error.message}", hint=error.hint or GONE_HINT) from error
        except Unavailable as error:
            raise Unavailable(f"{what}: {error.message}", hint=error.hint or MIRROR_HINT) from error

    def download(self, what: str, urls: Iterable[str], expected: str | None) -> str:
        """Store a file from the first address that has the right bytes, and return its digest."""
        if expected and self.store.has(expected):
            return expected
        with self.asking(what), self.store.exclusive(expected or what):
            # Someone else may have fetched it while we waited for our turn.
            if expected and self.store.has(expected):
                return expected
            return self._download_from_any(what, urls, expected)

    def _download_from_any(self, what: str, urls: Iterable[str], expected: str | None) -> str:
        """Try each address. If all fail, wrong bytes are reported first, and "not found" last."""
        failure: ImagebuilderError = NotFound("no index or page offers it")
        for url in urls:
            try:
                return self._download(what, url, expected)
            except WrongHash as error:
                failure = Refused(
                    f"{what}: {without_credentials(url)} has other bytes: {error.message}",
                    hint="the file was replaced upstream or damaged on the way; `lock --update NAME` accepts a new one",
                )
            except Unavailable as error:
                if isinstance(failure, NotFound):
                    failure = error
        raise failure

    def _download(self, what: str, url: str, expected: str | None) -> str:
        from imagebuilder.tools.network.http import stream

        with self.workspace.progress.task(f"fetching {what}") as task, self.store.writer(expected) as blob:
            for chunk in stream(url):
                task.advance(blob.write(chunk))
        return blob.digest

    def package_urls(self, pin: PackagePin) -> Iterator[str]:
        """Yield the addresses of exactly the pinned file. A nearby version never stands in."""
        links: Iterable[Link]
        if pin.find_links:
            links = self.index.page(self.url(pin.find_links))
        else:
            links = self.index.offers(pin.name)
        mirrored = self.workspace.settings.mirrored
        return (mirrored(link.url) for link in links if link.filename == pin.filename)

    def deb_urls(self, path: str, apt_roots: Sequence[str]) -> list[str]:
        """Return the addresses of a .deb, one in each apt repository."""
        return [self.url(root + quote(path)) for root in apt_roots]

    def crate_url(self, crate: str) -> str:
        """Return the address of a crate, given as NAME@VERSION."""
        name, _, version = crate.partition("@")
        return self.url(f"https://static.crates.io/crates/{name}/{name}-{quote(version)}.crate")

    def refs(self, what: str, address: str) -> dict[str, str]:
        """Return the commit of each ref that a repository has now."""
        with self.asking(what), self.store.scratch() as scratch:
            return git.remote_refs(self.git_url(address), scratch)

    def stored_pack(self, commit: str) -> str | None:
        """Return the digest of the blob that holds a commit and its files, if the store has one."""
        digest = COMMIT_PACKS.recall(self.store, commit)
        if digest and self.store.has(digest):
            return digest
        return None

    def open_commit(self, what: str, commit: str, folder: Path, *, bare: bool = False) -> git.Repository:
        """Make a repository in a folder, and put a stored commit into it."""
        pack = self.stored_pack(commit)
        assert pack, "it was fetched first"
        repository = git.Repository(folder, bare=bare)
        repository.read_pack(commit, self.store.path(pack, f"{what} at {commit}"))
        return repository

    def snapshot(self, what: str, address: str, object_id: str) -> str:
        """Keep a commit in the store, and return it. `object_id` may also be an annotated tag's."""
        if self.stored_pack(object_id):
            return object_id
        with self.asking(what), self.store.exclusive(object_id), self.store.scratch() as scratch:
            # Someone else may have fetched it while we waited for our turn.
            if self.stored_pack(object_id):
                return object_id
            with self.workspace.progress.task(f"fetching {what} at {short(object_id)}"):
                repository = git.Repository(scratch / "repository")
                commit = repository.fetch_commit(self.git_url(address), object_id)
                self._store_pack(what, repository, commit, scratch / "pack")
            return commit

    def _store_pack(self, what: str, repository: git.Repository, commit: str, scratch_file: Path) -> None:
        from imagebuilder.store.archives import Allowance

        with scratch_file.open("w+b") as pack:
            repository.write_pack(commit, pack)
            # Refuse a small pack that would check out as a huge tree.
            repository.walk(commit, Allowance(scratch_file, what).take)
            pack.seek(0)
            digest = self.store.add(iter(lambda: pack.read(2**20), b""))
            COMMIT_PACKS.remember(self.store, commit, digest)

    @contextlib.contextmanager
    def history(
        self, what: str, address: str, commits: Sequence[str] = (), *, pull_requests: bool = False
    ) -> Iterator[git.Repository]:
        """Yield a repository with an address's commits and tags, brought up to date.

        It is a cache, and no build needs it.
        """
        url = self.git_url(address)
        url_digest = digest_of(without_credentials(url).encode())
        folder = self.store.root / "history" / hex_of(url_digest)[:32]
        self.store.lease(folder)
        with self.store.exclusive(str(folder)):
            with self.asking(what), self.workspace.progress.task(f"reading the history of {what}"):
                repository = git.Repository(folder)
                repository.fetch_history(url, commits, pull_requests=pull_requests)
            yield repository


class UpstreamOrShared(Upstream):
    """Upstream as `lock` sees it: a pin that stays may by now be only in the shared store."""

    def download(self, what: str, urls: Iterable[str], expected: str | None) -> str:
        """Store a file from upstream, or else from the shared store, and return its digest."""
        try:
            return super().download(what, urls, expected)
        except (Unavailable, Refused):
            shared = self.workspace.shared
            if expected and shared and shared.take_file(what, expected):
                return expected
            raise

    def snapshot(self, what: str, address: str, object_id: str) -> str:
        """Keep a commit from upstream, or else from the shared store, and return it."""
        try:
            return super().snapshot(what, address, object_id)
        except (Unavailable, Refused):
            shared = self.workspace.shared
            if shared and shared.take_commit(what, object_id):
                return object_id
            raise


def _addresses_in(target: Target | None) -> list[str]:
    """Return the addresses of a target's sources and find-links pages, as the user wrote them."""
    if target is None:
        return []
    components = target.components.values()
    addresses = [component.git or component.url for component in components]
    for component in components:
        addresses += [source.git or source.url for source in component.inputs.values()]
    addresses += [component.find_links for component in components]
    return [address for address in addresses if address]
