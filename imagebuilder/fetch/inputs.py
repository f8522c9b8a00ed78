"""Everything that a lock names and the store keeps, as one kind of thing: an `Input`.

A new kind of pinned bytes needs a class that follows `Input`, and a line in `lock_inputs`.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from imagebuilder.common.digests import digest_of
from imagebuilder.common.errors import NotFound, Refused, Unavailable
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.model.lock import ComponentPin, DebPin, FilePin, GitPin, Lock, PackagePin, ProjectFile, SourcePin
from imagebuilder.model.project import Project
from imagebuilder.store.shared import SharedStore, commit_tag, file_tag
from imagebuilder.tools.git.repository import Repository
from imagebuilder.tools.network import http
from imagebuilder.tools.parallel import each, each_to_the_end

AptRoots = Callable[[], Sequence[str]]
"""Returns the addresses of the base's apt repositories. It is called only to fetch a .deb."""


class Input(Protocol):
    """Pinned bytes that can be brought into the store."""

    @property
    def what(self) -> str:
        """Its name in messages."""

    @property
    def full_name(self) -> str:
        """Its name in a report, which must also say which version is meant."""

    @property
    def shared_tag(self) -> str:
        """Its tag in a shared store."""

    def blob(self, upstream: Upstream) -> str | None:
        """Return the digest of the blob that holds it, or None if the store lacks it."""

    def fetch(self, upstream: Upstream) -> None:
        """Bring it into the store from where it is published."""

    def take_from(self, shared: SharedStore) -> bool:
        """Bring it into the store from a shared store, and return whether that could be done."""

    def is_gone(self, upstream: Upstream) -> bool:
        """Return whether upstream says that it no longer has it. No answer is an error."""


class _HashedFile:
    """What the inputs have in common that are one file, pinned by its hash."""

    what: str
    sha256: str

    @property
    def full_name(self) -> str:
        return self.what

    @property
    def shared_tag(self) -> str:
        return file_tag(self.sha256)

    def blob(self, upstream: Upstream) -> str | None:
        if upstream.store.has(self.sha256):
            return self.sha256
        return None

    def take_from(self, shared: SharedStore) -> bool:
        return shared.take_file(self.what, self.sha256)


@dataclass(frozen=True)
class Download(_HashedFile):
    """A file that any of some addresses may serve. Listing them may itself need the network."""

    what: str
    sha256: str
    urls: Callable[[], Iterable[str]]

    def fetch(self, upstream: Upstream) -> None:
        """Download the file from the first address that has the right bytes."""

        # A generator, so that the addresses are listed only once `download` needs them.
        def urls() -> Iterator[str]:
            yield from self.urls()

        upstream.download(self.what, urls(), self.sha256)

    def is_gone(self, upstream: Upstream) -> bool:
        """Return whether every address denies having the file. Only its start is asked for."""
        failure = None
        try:
            for url in self.urls():
                try:
                    with contextlib.closing(http.stream(url)) as chunks:
                        next(chunks, None)
                    return False
                except NotFound:
                    continue
                except Unavailable as error:
                    failure = error
        except NotFound:
            return True  # The page that listed it is gone too.
        if failure:
            raise failure
        return True


@dataclass(frozen=True)
class CommitInput:
    """A git commit with its files, which the store keeps as a pack."""

    what: str
    url: str
    commit: str

    @property
    def full_name(self) -> str:
        """Its name with the commit."""
        return f"{self.what} at {self.commit}"

    @property
    def shared_tag(self) -> str:
        """A tag made from the commit, as two packs of one commit may differ."""
        return commit_tag(self.commit)

    def blob(self, upstream: Upstream) -> str | None:
        """Return the digest of the commit's pack, if the store has one."""
        return upstream.stored_pack(self.commit)

    def fetch(self, upstream: Upstream) -> None:
        """Fetch the commit from its repository."""
        upstream.snapshot(self.what, self.url, self.commit)

    def take_from(self, shared: SharedStore) -> bool:
        """Take the commit's pack from a shared store, if it is there."""
        return shared.take_commit(self.what, self.commit)

    def is_gone(self, upstream: Upstream) -> bool:
        """Return whether the repository no longer gives the commit. Its files are not asked for."""
        with upstream.store.scratch() as scratch:
            try:
                Repository(scratch).fetch_commit(upstream.git_url(self.url), self.commit, files=False)
            except NotFound:
                return True
        return False


class OwnFile(_HashedFile):
    """A Dockerfile or patch. The store keeps it too, so that an older lock can still be built."""

    def __init__(self, what: str, file: ProjectFile, read: Callable[[Project, str], bytes]) -> None:
        self.what = what
        self.sha256 = file.sha256
        self.file = file
        self._read = read

    def fetch(self, upstream: Upstream) -> None:
        """Copy the file from the project, unless it has changed since it was locked."""
        content = self._read(Project(upstream.root), self.file.path)
        found = digest_of(content)
        if found != self.sha256:
            raise Refused(
                f"{self.what} is not the one that was locked: expected {self.sha256}, found {found}",
                hint="restore it, or run `imagebuilder lock`",
            )
        upstream.store.add(content)

    def is_gone(self, upstream: Upstream) -> bool:
        """Return False, as a project's own file has no upstream."""
        return False


@dataclass(frozen=True)
class LfsFile(_HashedFile):
    """A file that a source keeps in Git LFS. `source` is that source's name in messages."""

    what: str
    sha256: str
    source: str
    pin: GitPin

    def fetch(self, upstream: Upstream) -> None:
        """Fetch the file along with the others of its source, as a repository may have thousands."""
        from imagebuilder.fetch.lfs import fetch_data

        if self.blob(upstream):
            return
        fetch_data(upstream, self.source, self.pin, set(self.pin.lfs.values()))
        if not self.blob(upstream):
            raise Refused(f"{self.what}: the commit has no pointer to {self.sha256}", hint="restore the lock")

    def is_gone(self, upstream: Upstream) -> bool:
        """Return False: the LFS server is not asked."""
        return False


def lock_inputs(upstream: Upstream, lock: Lock, apt_roots: AptRoots = tuple) -> Iterator[Input]:
    """Yield every input of a lock. A caller that fetches no .deb needs no `apt_roots`."""
    for name, pin in lock.components.items():
        yield from component_inputs(upstream, name, pin, apt_roots)
    yield from _package_inputs(upstream, lock.packages)
    yield from deb_inputs(upstream, lock.debs, apt_roots)


def component_inputs(upstream: Upstream, name: str, pin: ComponentPin, apt_roots: AptRoots) -> Iterator[Input]:
    """Yield a component's source, and all that building it takes."""
    yield from source_inputs(upstream, name, pin)
    build = pin.build
    if not build:
        return
    read = functools.partial(Project.read_dockerfile, locked=build.dockerfile.sha256)
    yield OwnFile(f"{build.dockerfile.path} of {name}", build.dockerfile, read)
    for input_name, source in build.inputs.items():
        yield from source_inputs(upstream, f"{name} (input {input_name})", source)
    for crate, sha256 in build.crates.items():
        yield Download(f"{name} (crate {crate})", sha256, _only(upstream.crate_url, crate))
    for repository in build.git_crates:
        yield from source_inputs(upstream, f"{name} (crate {repository.crates[0]})", repository)
    yield from rust_inputs(upstream, name, build.rust)
    yield from _package_inputs(upstream, build.packages)
    yield from deb_inputs(upstream, build.debs, apt_roots)


def source_inputs(upstream: Upstream, what: str, source: SourcePin) -> Iterator[Input]:
    """Yield a source itself, with its submodules, LFS files and patches."""
    if source.git and source.git.commit:
        yield CommitInput(what, source.git.url, source.git.commit)
        for submodule in source.git.submodules:
            yield CommitInput(f"{what} (submodule {submodule.path})", submodule.url, submodule.commit)
        yield from lfs_inputs(what, source.git)
    if source.file and source.file.sha256:
        yield Download(what, source.file.sha256, _only(upstream.url, source.file.url))
    if isinstance(source, ComponentPin):
        yield from _package_inputs(upstream, [source.wheel, source.sdist])
        for patch in source.patches:
            yield OwnFile(f"{patch.path} of {what}", patch, Project.read_patch)


def lfs_inputs(what: str, pin: GitPin) -> list[LfsFile]:
    """Return the LFS files that a git pin names."""
    return [LfsFile(f"{path} of {what}", digest, what, pin) for path, digest in pin.lfs.items()]


def package_input(upstream: Upstream, pin: PackagePin) -> Download:
    """Return the download of a wheel or an sdist."""
    assert pin.sha256
    return Download(f"{pin.name} ({pin.filename})", pin.sha256, lambda: upstream.package_urls(pin))


def _package_inputs(upstream: Upstream, pins: Iterable[PackagePin | None]) -> Iterator[Download]:
    return (package_input(upstream, pin) for pin in pins if pin and pin.sha256)


def deb_inputs(upstream: Upstream, debs: Iterable[DebPin], apt_roots: AptRoots) -> Iterator[Download]:
    """Yield the downloads of some Debian packages."""

    def urls(deb: DebPin) -> list[str]:
        return upstream.deb_urls(deb.path, apt_roots())

    for deb in debs:
        yield Download(f"{deb.name} {deb.version}", deb.sha256, functools.partial(urls, deb))


def rust_inputs(upstream: Upstream, name: str, files: Iterable[FilePin]) -> Iterator[Download]:
    """Yield the downloads of a component's Rust toolchain."""
    for file in files:
        assert file.sha256
        yield Download(f"Rust for {name}", file.sha256, _only(upstream.url, file.url))


def _only(url_of: Callable[[str], str], name: str) -> Callable[[], list[str]]:
    """Return the `urls` of a download that has one address."""
    return lambda: [url_of(name)]


def fetch_missing(upstream: Upstream, inputs: Iterable[Input], *, share: bool = True) -> int:
    """Bring the inputs that the store lacks into it, and return how many those were.

    The shared store is asked first. With `share`, it is then offered all of the inputs.
    """
    inputs = list(inputs)
    shared = upstream.workspace.shared
    missing = [item for item in inputs if item.blob(upstream) is None]

    def fetch(item: Input) -> None:
        if shared and item.take_from(shared):
            return
        item.fetch(upstream)

    each_to_the_end(fetch, missing)
    if shared and share:
        each(lambda entry: shared.offer(*entry), shared_entries(upstream, inputs))
    return len(missing)


def shared_entries(upstream: Upstream, inputs: Iterable[Input]) -> list[tuple[str, str, list[str]]]:
    """Return what to offer a shared store: each stored input's name, tag and blobs."""
    by_tag = {item.shared_tag: item for item in inputs}
    entries = []
    for tag, item in by_tag.items():
        if blob := item.blob(upstream):
            entries.append((item.what, tag, [blob]))
    return entries
