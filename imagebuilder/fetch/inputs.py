"""Everything that a lock names and the store keeps, as one kind of thing."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from imagebuilder.common.digests import digest_of
from imagebuilder.common.errors import Refused
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.model.lock import ComponentPin, DebPin, FilePin, GitPin, Lock, PackagePin, ProjectFile, SourcePin
from imagebuilder.model.project import Project
from imagebuilder.store.shared import commit_tag, file_tag
from imagebuilder.tools.parallel import each, each_to_the_end

AptRoots = Callable[[], Sequence[str]]


@dataclass(frozen=True)
class Download:
    what: str
    sha256: str
    urls: Callable[[], Iterable[str]]

    def blob(self, upstream: Upstream) -> str | None:
        """Its digest, if the store has it."""
        return self.sha256 if upstream.store.has(self.sha256) else None

    def fetch(self, upstream: Upstream) -> None:
        def lazily() -> Iterator[str]:
            yield from self.urls()

        upstream.download(self.what, lazily(), self.sha256)


@dataclass(frozen=True)
class CommitInput:
    what: str
    url: str
    commit: str

    def blob(self, upstream: Upstream) -> str | None:
        return upstream.stored_pack(self.commit)

    def fetch(self, upstream: Upstream) -> None:
        upstream.snapshot(self.what, self.url, self.commit)


@dataclass(frozen=True)
class OwnFile:
    """A Dockerfile or patch. The store keeps it too, so that an older lock can still be built."""

    what: str
    file: ProjectFile
    read: Callable[[Project, str], bytes]

    @property
    def sha256(self) -> str:
        return self.file.sha256

    def blob(self, upstream: Upstream) -> str | None:
        return self.file.sha256 if upstream.store.has(self.file.sha256) else None

    def fetch(self, upstream: Upstream) -> None:
        content = self.read(Project(upstream.root), self.file.path)
        if digest_of(content) != self.file.sha256:
            message = f"{self.what} is not the one that was locked: expected {self.file.sha256}"
            raise Refused(f"{message}, found {digest_of(content)}", hint="restore it, or run `imagebuilder lock`")
        upstream.store.add(content)


@dataclass(frozen=True)
class LfsFile:
    what: str
    sha256: str
    source: str
    pin: GitPin

    def blob(self, upstream: Upstream) -> str | None:
        return self.sha256 if upstream.store.has(self.sha256) else None

    def fetch(self, upstream: Upstream) -> None:
        """With the others of its source, as a repository may have thousands."""
        from imagebuilder.fetch.lfs import fetch_data

        if not self.blob(upstream):
            fetch_data(upstream, self.source, self.pin, set(self.pin.lfs.values()))
        if not self.blob(upstream):
            raise Refused(f"{self.what}: the commit has no pointer to {self.sha256}", hint="restore the lock")


Input = Download | CommitInput | OwnFile | LfsFile


def lfs_inputs(what: str, pin: GitPin) -> list[LfsFile]:
    return [LfsFile(f"{path} of {what}", digest, what, pin) for path, digest in pin.lfs.items()]


def package_input(upstream: Upstream, pin: PackagePin) -> Download:
    assert pin.sha256
    return Download(f"{pin.name} ({pin.filename})", pin.sha256, lambda: upstream.package_urls(pin))


def deb_inputs(upstream: Upstream, debs: Iterable[DebPin], apt_roots: AptRoots) -> Iterator[Download]:
    def of(deb: DebPin) -> Download:
        return Download(f"{deb.name} {deb.version}", deb.sha256, lambda: upstream.deb_urls(deb.path, apt_roots()))

    return map(of, debs)


def source_inputs(upstream: Upstream, what: str, source: SourcePin) -> Iterator[Input]:
    """The source itself, with its submodules and patches."""
    if source.git and source.git.commit:
        yield CommitInput(what, source.git.url, source.git.commit)
        for submodule in source.git.submodules:
            yield CommitInput(f"{what} (submodule {submodule.path})", submodule.url, submodule.commit)
        yield from lfs_inputs(what, source.git)
    if (file := source.file) and file.sha256:
        yield Download(what, file.sha256, lambda: [upstream.url(file.url)])
    if isinstance(source, ComponentPin):
        yield from (package_input(upstream, pin) for pin in (source.wheel, source.sdist) if pin and pin.sha256)
        yield from (OwnFile(f"{patch.path} of {what}", patch, Project.read_patch) for patch in source.patches)


def rust_inputs(upstream: Upstream, name: str, files: Iterable[FilePin]) -> Iterator[Download]:
    def of(file: FilePin) -> Download:
        assert file.sha256
        return Download(f"Rust for {name}", file.sha256, lambda: [upstream.url(file.url)])

    return map(of, files)


def component_inputs(upstream: Upstream, name: str, pin: ComponentPin, apt_roots: AptRoots) -> Iterator[Input]:
    def of_crate(crate: str, sha256: str) -> Download:
        return Download(f"{name} (crate {crate})", sha256, lambda: [upstream.crate_url(crate)])

    yield from source_inputs(upstream, name, pin)
    if build := pin.build:
        read = functools.partial(Project.read_dockerfile, locked=build.dockerfile.sha256)
        yield OwnFile(f"{build.dockerfile.path} of {name}", build.dockerfile, read)
        for input_name, source in build.inputs.items():
            yield from source_inputs(upstream, f"{name} (input {input_name})", source)
        yield from (of_crate(crate, sha256) for crate, sha256 in build.crates.items())
        for repository in build.git_crates:
            yield from source_inputs(upstream, f"{name} (crate {repository.crates[0]})", repository)
        yield from rust_inputs(upstream, name, build.rust)
        yield from (package_input(upstream, package) for package in build.packages if package.sha256)
        yield from deb_inputs(upstream, build.debs, apt_roots)


def lock_inputs(upstream: Upstream, lock: Lock, apt_roots: AptRoots = tuple) -> Iterator[Input]:
    """`apt_roots` is called only if a .deb has to be fetched."""
    for name, pin in lock.components.items():
        yield from component_inputs(upstream, name, pin, apt_roots)
    yield from (package_input(upstream, package) for package in lock.packages if package.sha256)
    yield from deb_inputs(upstream, lock.debs, apt_roots)


def fetch_missing(upstream: Upstream, inputs: Iterable[Input], *, share: bool = True) -> int:
    """How many were not in the store. The shared store is asked first, and is offered them all."""
    inputs, shared = list(inputs), upstream.workspace.shared
    missing = [item for item in inputs if item.blob(upstream) is None]

    def fetch(item: Input) -> None:
        if isinstance(item, CommitInput):
            taken = shared and shared.take_commit(item.what, item.commit)
        else:
            taken = shared and shared.take_file(item.what, item.sha256)
        if not taken:
            item.fetch(upstream)

    each_to_the_end(fetch, missing)
    if shared and share:
        each(lambda entry: shared.offer(*entry), shared_entries(upstream, inputs))
    return len(missing)


def shared_entries(upstream: Upstream, inputs: Iterable[Input]) -> list[tuple[str, str, list[str]]]:
    """What each stored input is, its tag in the shared store, and its blob."""
    tagged = {commit_tag(i.commit) if isinstance(i, CommitInput) else file_tag(i.sha256): i for i in inputs}
    return [(item.what, tag, [blob]) for tag, item in tagged.items() if (blob := item.blob(upstream))]
