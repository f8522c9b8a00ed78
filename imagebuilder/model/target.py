"""A target, `locks/T.toml`: what people want in one image.

The docstrings and descriptions of its tables are published in schemas/ and docs/reference.md.
"""

from __future__ import annotations

import fnmatch
import re
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from imagebuilder.common.credentials import without_credentials
from imagebuilder.common.digests import digest_of_value
from imagebuilder.common.toml import Table
from imagebuilder.model.hardware import HARDWARE, Hardware, Platform
from imagebuilder.noise.decision import DEFAULT_MOST_RUNS

Kind = Literal["git", "wheel", "sdist", "archive", "base"]
BUILT_KINDS: tuple[Kind, ...] = ("git", "sdist", "archive")
SOURCE_KEYS = ("git", "ref", "commit", "url", "sha256", "wheel", "sdist", "find-links", "from-base")
"""The keys that say where a source comes from."""
Text = Annotated[str, Meta(min_length=1)]


def _doc(description: str) -> Meta:
    return Meta(description=description)


class Source(Table, kw_only=True):
    """A git repository or a download."""

    git: Annotated[str | None, _doc("A git URL, or a path from the project's root.")] = None
    ref: Annotated[str | None, _doc("A branch, tag, commit or refs/pull/N/head; by default the default branch.")] = None
    commit: Annotated[
        str | None, _doc("The commit that `ref` stands for, if known. With `from-base`, the declared commit.")
    ] = None
    submodules: Annotated[bool | list[str], _doc("Whether to take submodules, or the paths of those to take.")] = True
    lfs: Annotated[
        bool | list[str] | None,
        _doc("Whether to take Git LFS files, or paths and patterns of those to take. By default, all that can be had."),
    ] = None
    url: Annotated[str | None, _doc("An archive or other file: a URL, or a path from the project's root.")] = None
    sha256: Annotated[str | None, _doc("The hash that the download must have, if known.")] = None

    @property
    def stated_digest(self) -> str | None:
        """The digest that `sha256` gives, or else the end of an address as an index lists it."""
        if self.sha256:
            return f"sha256:{self.sha256}"
        if in_url := re.search(r"#sha256=([0-9a-fA-F]{64})$", self.url or ""):
            return f"sha256:{in_url[1].lower()}"
        return None

    def takes_from_lfs(self, path: str) -> bool:
        """Return whether `lfs` asks for the data of this file."""
        if isinstance(self.lfs, list):
            return any(pattern_names_path(pattern, path) for pattern in self.lfs)
        return self.lfs is not False


def pattern_names_path(pattern: str, path: str) -> bool:
    """Return whether a pattern of `lfs` or `compile-paths` names this file, or a folder above it."""
    pattern = pattern.removeprefix("./").strip("/")
    return path == pattern or fnmatch.fnmatchcase(path, pattern) or fnmatch.fnmatchcase(path, f"{pattern}/*")


class Component(Source, kw_only=True):
    """One named, pinned part of the image."""

    wheel: Annotated[str | None, _doc("A published wheel, as a requirement.")] = None
    sdist: Annotated[str | None, _doc("A published source distribution, as a requirement.")] = None
    find_links: Annotated[str | None, _doc("A page or folder that offers the wheel or sdist.")] = None
    from_base: Annotated[bool, _doc("Already in the base: nothing is installed, but it is pinned and verified.")] = (
        False
    )
    distribution: Annotated[
        str | bool | None,
        _doc("The Python distribution's name, where the source does not say; false if it is not one."),
    ] = None
    version: Annotated[
        str | None, _doc("The version to build it as. With `from-base`, the version that the base must hold.")
    ] = None
    requires: Annotated[
        list[str] | None, _doc("Its Python requirements, in place of those in the source's static metadata.")
    ] = None
    requires_files: Annotated[list[str], _doc("Requirements files in the source that add to `requires`.")] = []
    replaces: Annotated[list[str], _doc("Distributions of other names that it stands in for; they are removed.")] = []
    patches: Annotated[list[str], _doc("Patch files (-p1), as paths from the project's root.")] = []
    subdir: Annotated[str | None, _doc("The folder of the source that is built.")] = None
    dockerfile: Annotated[str | None, _doc("A name in dockerfiles/, or a path from the project's root.")] = None
    compile_paths: Annotated[
        list[str], _doc("The paths and patterns that its Dockerfile's stage `compile` sees, and is built again for.")
    ] = []
    build_args: Annotated[dict[str, str], _doc("Values for its Dockerfile's ARG lines, read like `env`.")] = {}
    build_requires: Annotated[list[str], _doc("Python packages for the build alone; they win over the source's.")] = []
    build_apt: Annotated[list[str], _doc("System packages for the build alone.")] = []
    build_only: Annotated[bool, _doc("Built for other components, and left out of the image.")] = False
    needs: Annotated[list[str], _doc("Components whose artefacts its build is given as `deps`.")] = []
    inputs: Annotated[dict[str, Source], _doc("Further sources, given to its build as `inputs`.")] = {}
    cargo_lock: Annotated[
        str | None, _doc("The Cargo.lock whose crates its build is given. The generic Dockerfile's is found.")
    ] = None
    network: Annotated[Text | None, _doc("Allows its build a network, for this reason. verify shows it.")] = None
    memory_per_job: Annotated[float, Meta(gt=0, le=4096), _doc("GiB that one compile job may need; sets JOBS.")] = 2.0
    imports: Annotated[list[str], _doc("Modules that must import; by default its top-level packages.")] = []
    gpu_imports: Annotated[list[str], _doc("Modules that import only with a GPU, and so are tried at launch.")] = []
    gpu_code: Annotated[bool, _doc("It must hold compiled code for the target's GPU.")] = False
    follow: Annotated[str | None, _doc("For nightly: a tag pattern, such as v*, whose newest tag is taken.")] = None
    hold: Annotated[Text | None, _doc("For nightly: keeps the pin where it is, for this reason.")] = None

    @property
    def kinds(self) -> list[Kind]:
        """Each kind of source that it gives. A valid component gives exactly one."""
        given: dict[Kind, object] = {
            "git": self.git,
            "wheel": self.wheel,
            "sdist": self.sdist,
            "archive": self.url,
            "base": self.from_base,
        }
        return [kind for kind, value in given.items() if value]

    @property
    def kind(self) -> Kind:
        """The kind of its source."""
        return self.kinds[0]


class Dependency(Table, kw_only=True):
    """Changes what other packages ask for."""

    omit: Annotated[bool, _doc("Nothing's requirement for it counts.")] = False
    use: Annotated[str | None, _doc("The version specifier that replaces everyone's, such as >=8.")] = None
    reason: Annotated[Text, _doc("Why.")]


class Waiver(Table, kw_only=True):
    """Accepts a finding of verify."""

    check: Annotated[Text, _doc("The check that made the finding.")]
    component: Annotated[str | None, _doc("Only for this component or package.")] = None
    path: Annotated[str | None, _doc("Only for paths that match this pattern.")] = None
    match: Annotated[str | None, _doc("Only for findings whose message holds this text.")] = None
    reason: Annotated[Text, _doc("Why it does no harm.")]


class Nightly(Table, kw_only=True):
    smoke: Annotated[str | None, _doc("A recipe that must pass before a candidate is promoted.")] = None
    compare: Annotated[Text | None, _doc("A recipe with `compare`, in which a candidate must be no slower.")] = None
    compare_runs: Annotated[int, _doc("The most runs of a cell in one comparison, old and new.")] = DEFAULT_MOST_RUNS
    follow_base: Annotated[bool, _doc("The base's tag moves, and nightly follows it.")] = False
    tag: Annotated[str, _doc("The moving tag.")] = "latest"


class Target(Table, kw_only=True):
    """One image for one kind of hardware."""

    extends: Annotated[str | list[str], _doc("Files of shared settings, as paths from this file.")] = []
    description: Annotated[str, _doc("One line for `list`.")] = ""
    hardware: Annotated[str | Hardware, _doc(f"{', '.join(HARDWARE)}, or a table that describes another.")]
    platform: Annotated[Platform | None, _doc("In place of the hardware's own.")] = None
    base: Annotated[Text, _doc("A registry reference, or an image that only the local engine has.")]
    prebuilt: Annotated[bool, _doc("The base is the finished image: it is verified and run, never built on.")] = False
    apt: Annotated[list[str], _doc("System packages.")] = []
    packages: Annotated[list[str], _doc("Further Python requirements.")] = []
    remove: Annotated[list[str], _doc("Python distributions to take out of the base.")] = []
    remove_paths: Annotated[list[str], _doc("Files or folders to take out of the base.")] = []
    bytecode: Annotated[bool, _doc("Compile the added Python files, so that containers start sooner.")] = False
    env: Annotated[dict[str, str], _doc("Baked in and verified. $NAME is read as in a Dockerfile.")] = {}
    unset_env: Annotated[list[str], _doc("Variables of the base to drop.")] = []
    dependencies: Annotated[dict[str, Dependency], _doc("Requirements to leave out or override, by name.")] = {}
    components: Annotated[dict[str, Component], _doc("The named parts.")] = {}
    waivers: Annotated[list[Waiver], _doc("Findings of verify to accept.")] = []
    nightly: Annotated[Nightly, _doc("Settings of the nightly pipeline.")] = msgspec.field(default_factory=Nightly)

    @property
    def built_for(self) -> Hardware:
        """Its hardware, with its platform."""
        hardware = self.hardware
        if isinstance(hardware, str):
            hardware = HARDWARE[hardware]
        return msgspec.structs.replace(hardware, platform=self.platform or hardware.platform)

    @property
    def described_arch(self) -> str | None:
        """The GPU's architecture if it describes its hardware, and None if it only names it."""
        if isinstance(self.hardware, str):
            return None
        return self.hardware.gpu_arch


# An edit of these keys leaves the lock fresh, as they change no byte of the image.
_NOT_BUILT_IN = ("extends", "description", "waivers", "nightly")
_COMPONENT_NOT_BUILT_IN = ("imports", "gpu-imports", "gpu-code", "follow", "hold", "memory-per-job")


def source_checksum(source: Source) -> str:
    """Return a checksum that changes exactly when an edit asks for other bytes from upstream.

    That is when the pin may move.
    """
    return digest_of_value({key: value for key, value in _recordable(source).items() if key in SOURCE_KEYS})


def target_checksum(target: Target) -> str:
    """Return the checksum of the parsed fields that affect the build."""
    fields = {key: value for key, value in msgspec.to_builtins(target).items() if key not in _NOT_BUILT_IN}
    for key in ("apt", "packages", "remove", "remove-paths", "unset-env"):
        if key in fields:
            fields[key] = sorted(fields[key])
    fields["dependencies"] = {name: change.use for name, change in target.dependencies.items()}
    fields["components"] = {name: _recordable(component) for name, component in target.components.items()}
    return digest_of_value(fields)


def _recordable(source: Source) -> dict[str, Any]:
    """Return the fields of a source that affect the build, without credentials."""
    fields = {key: value for key, value in msgspec.to_builtins(source).items() if key not in _COMPONENT_NOT_BUILT_IN}
    for key in fields.keys() & ("git", "url", "find-links"):
        fields[key] = without_credentials(fields[key])
    if isinstance(source, Component) and source.inputs:
        fields["inputs"] = {name: _recordable(item) for name, item in source.inputs.items()}
    return fields
