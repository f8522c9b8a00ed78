"""A lock, `locks/T.lock`: everything that determines the build.

Format 1. A part that is pending holds only what is known of it; nothing is ever filled in by guess.
"""

from __future__ import annotations

import graphlib
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from imagebuilder.common.digests import Digest, digest_of_value
from imagebuilder.common.toml import Table
from imagebuilder.model.guessed_versions import is_guess
from imagebuilder.model.hardware import Hardware, Platform, hardware_of
from imagebuilder.model.target import Kind

FORMAT = 1

Commit = Annotated[str, Meta(pattern=r"^[0-9a-f]{40}\Z")]
# These become parts of paths, so a lock from elsewhere must not be able to climb with them.
FileName = Annotated[str, Meta(pattern=r"^\w[^/\x00-\x1f]*\Z")]
InnerPath = Annotated[str, Meta(pattern=r"^(?!/)(?!(.*/)?\.\.(/|\Z))[^\x00-\x1f]+\Z")]
Name = Annotated[str, Meta(pattern=r"^[a-z0-9][a-z0-9._-]*\Z")]


class PythonLayout(Table):
    """The base's Python, and where it takes installed packages."""

    version: str
    executable: str
    prefix: str
    site_packages: str
    libc: str = ""
    """`glibc 2.36` or `musl`."""


class BasePin(Table, kw_only=True):
    """The image that everything else is added to."""

    reference: str
    digest: Digest | None = None
    """Of the platform's manifest in the registry. None for an image that only the local engine has."""
    id: Digest | None = None
    diff_ids: list[Digest] = []
    python: PythonLayout | None = None
    checksum: Digest | None = None
    """Of the reference and the image that it was found to name, where the reference has a digest."""


class SubmodulePin(Table):
    """A submodule, at the commit that its parent names."""

    path: InnerPath
    url: str
    commit: Commit


class GitPin(Table, kw_only=True):
    """A repository at one commit."""

    url: str
    ref: str | None = None
    ref_kind: Literal["branch", "tag", "commit", "other"] | None = None
    commit: Commit | None = None
    described: str | None = None
    """The version that the tags gave this commit when it was locked."""
    submodules: list[SubmodulePin] = []
    lfs: dict[InnerPath, Digest] = {}
    """The files whose data Git LFS holds, those of submodules too, and that a build is given."""
    peeled: dict[str, Commit] = {}
    """Where the target gives the id of an annotated tag in place of a commit's: that id, and its commit."""


class FilePin(Table, kw_only=True):
    """A download with an address of its own."""

    url: str
    sha256: Digest | None = None


class PackagePin(Table, kw_only=True):
    """A wheel or sdist, found by name and hash wherever the user's settings point."""

    name: Name
    version: str | None = None
    filename: FileName | None = None
    sha256: Digest | None = None
    contents: Digest | None = None
    """Of a wheel's files, patches applied; see model/wheel.py."""
    find_links: str | None = None


class DebPin(Table):
    """A system package's file."""

    name: Annotated[str, Meta(pattern=r"^[a-z0-9][a-z0-9.+-]*\Z")]
    version: Annotated[str, Meta(pattern=r"^\w[\w.+:~-]*\Z")]
    path: InnerPath
    """Below the root of one of the base's apt sources."""
    sha256: Digest


class ProjectFile(Table):
    """A Dockerfile or a patch."""

    path: str
    sha256: Digest


class SourcePin(Table, kw_only=True):
    """A source: a git commit or a downloaded file."""

    source_checksum: Digest
    """Of what the target asked for, so that an edit elsewhere leaves this pin alone."""
    git: GitPin | None = None
    file: FilePin | None = None


class GitCratesPin(SourcePin, kw_only=True):
    """The crates that a Cargo.lock takes from one commit."""

    source: str
    """As cargo names it, without the commit: `git+URL?branch=main`."""
    crates: Annotated[list[FileName], Meta(min_length=1)]


class BuildPin(Table, kw_only=True):
    """How a source becomes an artefact."""

    dockerfile: ProjectFile
    subdir: InnerPath | None = None
    args: dict[str, str] = {}
    args_order: list[str] = []
    """See model/env_values.py."""
    needs: list[str] = []
    network: str | None = None
    inputs: dict[FileName, SourcePin] = {}
    crates: dict[FileName, Digest] = {}
    """`name@version` to the hash of its .crate file."""
    git_crates: list[GitCratesPin] = []
    rust: list[FilePin] = []
    """The archives of the Rust toolchain that its `base` is given."""
    packages: list[PackagePin] = []
    apt: list[str] = []
    debs: list[DebPin] = []
    compile_paths: list[str] = []
    compile_digest: Digest | None = None
    """Of the files that `compile_paths` names, patches applied; see fetch/compile_files.py."""

    def further_sources(self) -> list[SourcePin]:
        """Return the repositories and files that it is given beside the component's own source."""
        return [*self.inputs.values(), *self.git_crates]


class ComponentPin(SourcePin, kw_only=True):
    """A component's source, patches and build."""

    kind: Kind
    distribution: Name | None = None
    version: str | None = None
    declared_commit: Commit | None = None
    build_only: bool = False
    wheel: PackagePin | None = None
    sdist: PackagePin | None = None
    patches: list[ProjectFile] = []
    patched_files: dict[str, Digest] = {}
    """For a package of the base: each file that the patches write, and its hash afterwards."""
    build: BuildPin | None = None

    @property
    def commit(self) -> str | None:
        """The commit that was pinned, or else the one that the target declares."""
        if self.git:
            return self.git.commit
        return self.declared_commit

    @property
    def version_is_guess(self) -> bool:
        """Whether tags gave the version, and from too far back to be believed."""
        if not self.git or self.git.described is None:
            return False
        return self.git.described == self.version and is_guess(self.git.described)

    @property
    def download(self) -> FilePin | PackagePin | None:
        """The one file that the component comes from, if it does."""
        return self.wheel or self.sdist or self.file

    def stated_sources(self) -> list[SourcePin]:
        """Return the sources that the target names: its own, and its inputs."""
        if self.build:
            return [self, *self.build.inputs.values()]
        return [self]


class Lock(Table, kw_only=True):
    """A whole lock. The names, order and defaults of all fields in this module feed its digest."""

    format: int
    target: Name
    target_checksum: Digest
    hardware: str
    platform: Platform
    described_arch: str | None = msgspec.field(default=None, name="gpu-arch")
    """Only where the target describes its hardware."""
    pending: list[str] = []
    prebuilt: bool = False
    bytecode: bool = False
    remove: list[str] = []
    """Distributions of the base that go, replaced or not."""
    remove_paths: list[str] = []
    unchecked_requirements: list[str] = []
    """Distributions that the target omits, overrides or replaces, so that nobody's requirement for them counts."""
    apt: list[str] = []
    """What was asked for; `debs` is what that took."""
    unset_env: list[str] = []
    env: dict[str, str] = {}
    env_order: list[str] = []
    """See model/env_values.py."""
    base: BasePin
    components: dict[Name, ComponentPin] = {}
    packages: list[PackagePin] = []
    debs: list[DebPin] = []

    @property
    def digest(self) -> str:
        """The digest of the parsed lock, so that line ends and comments do not count."""
        return digest_of_value(self)

    @property
    def built_for(self) -> Hardware:
        """Its hardware, with its platform."""
        return hardware_of(self.hardware, self.platform, self.described_arch)

    @property
    def gpu_arch(self) -> str:
        """The architecture of the hardware's GPUs, or "" for a CPU."""
        return self.built_for.gpu_arch

    def installed(self) -> dict[str, ComponentPin]:
        """Return the components that the image holds."""
        return {name: pin for name, pin in sorted(self.components.items()) if not pin.build_only}

    def pinned_distributions(self) -> set[str]:
        """Return the names of the image's distributions that have a pin, as a package or as a component."""
        of_components = {pin.distribution for pin in self.installed().values() if pin.distribution}
        return of_components | {pin.name for pin in self.packages}

    def build_order(self) -> list[str]:
        """Return the names of all components, each after those that it needs."""
        needs: dict[str, list[str]] = {name: [] for name in sorted(self.components)}
        for name, pin in self.components.items():
            if pin.build:
                needs[name] = pin.build.needs
        return list(graphlib.TopologicalSorter(needs).static_order())

    def all_needs(self, name: str) -> list[str]:
        """Return what a component needs, directly or not, in build order."""
        needed = {name}
        order = self.build_order()
        for other in reversed(order):
            build = self.components[other].build
            if other in needed and build:
                needed.update(build.needs)
        return [other for other in order if other in needed and other != name]
