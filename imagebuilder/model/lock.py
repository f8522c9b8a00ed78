"""A lock, `locks/T.lock`: everything that determines the build.

Format 1. A part that is pending holds only what is known of it; nothing is ever filled in by guess.
"""

from __future__ import annotations

import contextlib
import graphlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from imagebuilder.common.digests import Digest, digest_of_value
from imagebuilder.common.errors import BadInput
from imagebuilder.common.files import MergeConflict, read_text, write_atomically
from imagebuilder.common.text import COMMIT, FRONTEND_ARGUMENT, NOT_AN_ADDRESS, VARIABLE
from imagebuilder.common.toml import Table, TomlFile, convert
from imagebuilder.model.guessed_versions import is_guess
from imagebuilder.model.hardware import HARDWARE, Hardware, Platform, faults_of, hardware_of
from imagebuilder.model.target import BUILT_KINDS, Kind

FORMAT = 1
MAX_LOCK_BYTES = 32 * 2**20
_HEADER = "# Written by `imagebuilder lock`. Commit it; to change it, edit the target or use `lock --update`.\n"
_CASELESS_KEYS = {
    *("commit", "declared-commit", "target", "hardware", "platform", "gpu-arch", "name", "distribution", "needs"),
}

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


def read_lock(path: str | Path) -> Lock:
    """Read a lock file, as `parse_lock` does."""
    path = Path(path)
    return parse_lock(read_text(path, MAX_LOCK_BYTES), path)


def parse_lock(text: str, path: Path) -> Lock:
    """Parse a lock, and refuse one that is damaged or of another format. `path` is for errors."""
    file = TomlFile(path, text)
    _check_format(file)
    lock = convert(_in_lower_case(file.data), Lock, file.locate)
    if lock.described_arch is None and lock.hardware not in HARDWARE:
        raise BadInput(f"{file.locate(['hardware'])}: unknown hardware {lock.hardware!r}", hint="upgrade imagebuilder")
    wrong_hardware = (fault for _, fault in faults_of(lock.built_for))
    problems = itertools.chain(wrong_hardware, _words_that_are_not_text(lock), _wrong_orders(lock), _gaps(lock))
    if problem := next(problems, None):
        raise BadInput(f"{path}: {problem}", hint="restore the lock from version control, or delete it and lock again")
    return lock


def _check_format(file: TomlFile) -> None:
    found = file.data.get("format")
    if found == FORMAT:
        return
    hint = "is this a lock? `imagebuilder lock` writes one"
    if isinstance(found, int) and found > FORMAT:
        hint = "upgrade imagebuilder"
    raise BadInput(f"{file.path}: expected lock format {FORMAT}, found {found!r}", hint=hint)


def _in_lower_case(value: Any, key: str = "") -> Any:
    """Return parsed data with its hashes and our own names in lower case."""
    if isinstance(value, dict):
        return _table_in_lower_case(value, key)
    if isinstance(value, list):
        return [_in_lower_case(item, key) for item in value]
    if not isinstance(value, str):
        return value
    lowered = value.lower()
    is_hash = lowered.startswith("sha256:") or (key == "ref" and COMMIT.fullmatch(lowered))
    if is_hash or key in _CASELESS_KEYS:
        return lowered
    return value


def _table_in_lower_case(table: dict[str, Any], key: str) -> dict[str, Any]:
    # Two components that differ only in case stay as they are, and are refused.
    if key == "components" and len(set(map(str.lower, table))) == len(table):
        table = {name.lower(): pin for name, pin in table.items()}
    lowered = dict(table)
    for name, value in table.items():
        if name not in ("env", "args"):  # These hold the user's own text.
            lowered[name] = _in_lower_case(value, name)
    return lowered


def _words_that_are_not_text(lock: Lock) -> Iterator[str]:
    """Yield what BuildKit or git would take for an instruction.

    A lock can be built as it is, with no target that has refused these.
    """
    for name, pin in lock.components.items():
        if pin.build:
            for argument in pin.build.args:
                if not VARIABLE.fullmatch(argument) or argument == FRONTEND_ARGUMENT:
                    yield f"{argument!r} cannot be a build argument of {name}"
        for url in _git_urls(pin):
            if NOT_AN_ADDRESS.search(url):
                yield f"{url!r}, a source of {name}, is not a URL or a path"


def _sources(pin: ComponentPin) -> list[SourcePin]:
    if pin.build:
        return [pin, *pin.build.further_sources()]
    return [pin]


def _git_urls(pin: ComponentPin) -> Iterator[str]:
    for source in _sources(pin):
        if source.git:
            yield source.git.url
            yield from (submodule.url for submodule in source.git.submodules)


def _wrong_orders(lock: Lock) -> Iterator[str]:
    """Yield what is wrong with the order of the variables, the arguments or the builds."""
    if lock.env_order and sorted(lock.env_order) != sorted(lock.env):
        yield "env-order does not list the variables of env"
    for name, pin in lock.components.items():
        if pin.build and pin.build.args_order and sorted(pin.build.args_order) != sorted(pin.build.args):
            yield f"args-order does not list the build arguments of {name}"
        if pin.build and not lock.components.keys() >= set(pin.build.needs):
            yield f"{name} needs a component that the lock lacks"
    try:
        lock.build_order()
    except graphlib.CycleError:
        yield "its components need each other"


def _gaps(lock: Lock) -> Iterator[str]:
    """Yield what a lock lacks though nothing is pending. `verify` would have less to compare."""
    if lock.pending:
        return
    if not lock.base.id or not lock.base.diff_ids:
        yield "the base has no pin"
    wheels = list(lock.packages)
    for name, pin in lock.components.items():
        if not _is_complete(pin):
            yield f"component {name} has no complete pin"
        if pin.wheel:
            wheels.append(pin.wheel)
        if pin.build:
            wheels += pin.build.packages
    for wheel in wheels:
        if not (wheel.version and wheel.filename and wheel.sha256 and wheel.contents):
            yield f"the wheel of {wheel.name} has no complete pin"
    if wheels and not lock.base.python:
        yield "it has wheels, and the base has no Python"


def _is_complete(pin: ComponentPin) -> bool:
    origins = {"git": pin.git, "wheel": pin.wheel, "sdist": pin.sdist, "archive": pin.file}
    if pin.kind != "base" and not origins[pin.kind]:
        return False
    if bool(pin.build) != (pin.kind in BUILT_KINDS):
        return False
    for source in _sources(pin):
        if (source.git and not source.git.commit) or (source.file and not source.file.sha256):
            return False
    if pin.build and not all(file.sha256 for file in pin.build.rust):
        return False
    return pin.sdist is None or bool(pin.sdist.sha256 and pin.sdist.filename)


def lock_text(lock: Lock) -> str:
    """Return the text of a lock's file."""
    import tomli_w

    return _HEADER + tomli_w.dumps(msgspec.to_builtins(lock, order="deterministic"))


def write_lock(path: Path, lock: Lock) -> None:
    """Write the lock. A file that already says the same is left untouched."""
    with contextlib.suppress(MergeConflict):
        if path.exists() and read_lock(path) == lock:
            return
    text = lock_text(lock)
    parse_lock(text, path)  # a file that cannot be read back could not be repaired by locking again
    write_atomically(path, text)
