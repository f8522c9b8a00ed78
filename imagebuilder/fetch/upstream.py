"""Getting bytes from where they are published into the store.

Upstream as `lock` sees it: a pin that stays may by now be only in the shared store.
"""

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
from imagebuilder.fetch.package_index import PackageIndex, as_url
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
    """Addresses are given as the lock has them: mirrors, logins and the project's root are applied here."""

    def __init__(self, workspace: Workspace, root: Path, target: Target | None = None) -> None:
        self.workspace = workspace
        self.store = workspace.store
        self.root = root
        components = list(target.components.values()) if target else []
        sources = [*components, *(source for component in components for source in component.inputs.values())]
        typed = [*(s.git or s.url for s in sources), *(component.find_links for component in components)]
        self._with_login = {without_credentials(address): address for address in typed if address}

    @cached_property
    def index(self) -> PackageIndex:
        return PackageIndex(self.workspace.settings, self.root)

    def url(self, address: str) -> str:
        mirrored = self.workspace.settings.mirrored(address)
        return as_url(self._with_login.get(address, address) if mirrored == address else mirrored, self.root)

    def git_url(self, address: str) -> str:
        mirrored = self.workspace.settings.mirrored(address)
        return mirrored if re.match(r"[^/:]+:(?!//)", mirrored) else self.url(address)  # host:path is ssh

    @contextlib.contextmanager
    def asking(self, what: str) -> Iterator[None]:
        """Around anything that needs the network, so that its failure names what it was for."""
        if self.workspace.offline:
            raise Unavailable(f"{what} is not in the store", hint="run `imagebuilder fetch` with a network first")
        try:
            yield
        except Unavailable as error:
            hint = error.hint or (GONE_HINT if isinstance(error, NotFound) else MIRROR_HINT)
            kind = NotFound if isinstance(error, NotFound) else Unavailable
            raise kind(f"{what}: {error.message}", hint=hint) from error

    def download(self, what: str, urls: Iterable[str], expected: str | None) -> str:
        """The digest of the file, from the first address that has the right bytes."""
        if expected and self.store.has(expected):
            return expected
        with self.asking(what), self.store.exclusive(expected or what):
            if expected and self.store.has(expected):
                return expected
            failure: ImagebuilderError = NotFound("no index or page offers it")
            for url in urls:
                try:
                    return self._download(what, url, expected)
                except WrongHash as error:
                    hint = (
                        "the file was replaced upstream or damaged on the way; `lock --update NAME` accepts a new one"
                    )
                    failure = Refused(f"{what}: {without_credentials(url)} has other bytes: {error.message}", hint=hint)
                except Unavailable as error:
                    failure = error if isinstance(failure, NotFound) else failure
            raise failure

    def _download(self, what: str, url: str, expected: str | None) -> str:
        from imagebuilder.tools.network.http import stream

        with self.workspace.progress.task(f"fetching {what}") as task, self.store.writer(expected) as blob:
            for chunk in stream(url):
                task.advance(blob.write(chunk))
        return blob.digest

    def package_urls(self, pin: PackagePin) -> Iterator[str]:
        """By name and hash; a nearby version never stands in."""
        links = self.index.page(self.url(pin.find_links)) if pin.find_links else self.index.offers(pin.name)
        return (self.workspace.settings.mirrored(link.url) for link in links if link.filename == pin.filename)

    def deb_urls(self, path: str, apt_roots: Sequence[str]) -> list[str]:
        return [self.url(root + quote(path)) for root in apt_roots]

    def crate_url(self, crate: str) -> str:
        name, _, version = crate.partition("@")
        return self.url(f"https://static.crates.io/crates/{name}/{name}-{quote(version)}.crate")

    def refs(self, what: str, address: str) -> dict[str, str]:
        with self.asking(what), self.store.scratch() as scratch:
            return git.remote_refs(self.git_url(address), scratch)

    def stored_pack(self, commit: str) -> str | None:
        """The blob that holds a commit and its files."""
        digest = COMMIT_PACKS.recall(self.store, commit)
        return digest if digest and self.store.has(digest) else None

    def open_commit(self, what: str, commit: str, folder: Path, *, bare: bool = False) -> git.Repository:
        """A new repository in that folder, which holds a stored commit."""
        pack = self.stored_pack(commit)
        assert pack, "it was fetched first"
        repository = git.Repository(folder, bare=bare)
        repository.read_pack(commit, self.store.path(pack, f"{what} at {commit}"))
        return repository

    def snapshot(self, what: str, address: str, object_id: str) -> str:
        """Keep a commit in the store. The id may be an annotated tag's; the commit is returned."""
        if self.stored_pack(object_id):
            return object_id
        from imagebuilder.store.archives import Allowance

        with self.asking(what), self.store.exclusive(object_id), self.store.scratch() as scratch:
            if self.stored_pack(object_id):
                return object_id
            with self.workspace.progress.task(f"fetching {what} at {short(object_id)}"):
                repository = git.Repository(scratch / "repository")
                commit = repository.fetch_commit(self.git_url(address), object_id)
                with (scratch / "pack").open("w+b") as pack:
                    repository.write_pack(commit, pack)
                    repository.walk(commit, Allowance(scratch / "pack", what).take)
                    pack.seek(0)
                    COMMIT_PACKS.remember(self.store, commit, self.store.add(iter(lambda: pack.read(2**20), b"")))
            return commit

    @contextlib.contextmanager
    def history(
        self, what: str, address: str, commits: Sequence[str] = (), *, pull_requests: bool = False
    ) -> Iterator[git.Repository]:
        """The repository's commits and tags, brought up to date. It is a cache, and no build needs it."""
        url = self.git_url(address)
        folder = self.store.root / "history" / hex_of(digest_of(without_credentials(url).encode()))[:32]
        self.store.lease(folder)
        with self.store.exclusive(str(folder)):
            with self.asking(what), self.workspace.progress.task(f"reading the history of {what}"):
                repository = git.Repository(folder)
                repository.fetch_history(url, commits, pull_requests=pull_requests)
            yield repository


class UpstreamOrShared(Upstream):
    def download(self, what: str, urls: Iterable[str], expected: str | None) -> str:
        try:
            return super().download(what, urls, expected)
        except (Unavailable, Refused):
            shared = self.workspace.shared
            if expected and shared and shared.take_file(what, expected):
                return expected
            raise

    def snapshot(self, what: str, address: str, object_id: str) -> str:
        try:
            return super().snapshot(what, address, object_id)
        except (Unavailable, Refused):
            shared = self.workspace.shared
            if shared and shared.take_commit(what, object_id):
                return object_id
            raise
