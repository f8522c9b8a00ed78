"""Pinning what cargo needs to build a component: its crates, and Rust itself."""

from __future__ import annotations

import copy
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from packaging.version import Version

from imagebuilder.common.credentials import without_credentials
from imagebuilder.common.digests import digest_of_value
from imagebuilder.common.errors import BadInput, Unavailable
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.image.base import LockedBase
from imagebuilder.lock.git import pins
from imagebuilder.lock.rust.cargo_facts import CargoFacts, Crates
from imagebuilder.lock.rust.cargo_resolver import generate_lock
from imagebuilder.model.hardware import MACHINES
from imagebuilder.model.lock import BuildPin, ComponentPin, FilePin, GitCratesPin, GitPin
from imagebuilder.model.target import Component

RUST_VERSION = Version("1.96.0")
# Rust's own programs, as conda-forge packs them.
_CONDA_FORGE = "https://conda.anaconda.org/conda-forge"
_RUST_FOR_AMD64 = (
    FilePin(
        url=f"{_CONDA_FORGE}/linux-64/rust-1.96.0-h53717f1_0.conda",
        sha256="sha256:d084a53a1ce2cea8d6f9cf45108e516a629118dd3f8fb3113d87d1dcd3eea669",
    ),
    FilePin(
        url=f"{_CONDA_FORGE}/noarch/rust-std-x86_64-unknown-linux-gnu-1.96.0-h2c6d0dc_0.conda",
        sha256="sha256:e8c453fc331eedd6b7a02356d177802a2c03b0bc6490d86c0e63c15ef172d53f",
    ),
)
_RUST_FROM_APT = re.compile(r"(cargo|rustc|rustup|rust-all)\b")


@dataclass
class RustPinner:
    """Pins the Rust parts of one component.

    `earlier` is None for one that is new or being updated.
    """

    upstream: Upstream
    name: str
    component: Component
    current: ComponentPin
    earlier: ComponentPin | None

    def pin(
        self,
        facts: CargoFacts | None,
        *,
        generic: bool,
        platform: str,
        base: LockedBase | None,
    ) -> None:
        """Fill in the crates of the component's build and, for the generic Dockerfile, its Rust."""
        build = self.current.build
        assert build
        if facts is None:
            build.crates = {}
            build.git_crates = []
            build.rust = []
            return
        build.rust = self._toolchain(facts, platform) if generic else []

        before = self._earlier_build_of_same_source()
        if facts.unlocked and before and (before.crates or before.git_crates):
            # Asking the index again would move the crates unasked.
            build.crates = before.crates
            build.git_crates = before.git_crates
            return

        crates = self._all_crates(facts, platform, base)
        self._refuse_other_registries(crates)
        build.crates = crates.published
        if build.network and not generic:
            build.git_crates = []  # The build fetches them itself.
        else:
            build.git_crates = [self._pin_git(source, names) for source, names in sorted(crates.from_git.items())]

    def _all_crates(self, facts: CargoFacts, platform: str, base: LockedBase | None) -> Crates:
        """Return the crates of the source's Cargo.lock files, and those that cargo chooses where it has none."""
        crates = copy.deepcopy(facts.crates)
        for manifest in facts.unlocked:
            if base is None:
                raise Unavailable("they follow from the base")
            # With the Rust that will compile them, so that none is too new for it.
            toolchain = self._toolchain(facts, platform)
            if not toolchain:
                toolchain = self._with_hashes(_default_toolchain(facts, platform))
            cargo_lock = generate_lock(self.upstream, base, self.name, self.current, toolchain, manifest)
            crates.add(cargo_lock, self.name)
        return crates

    def _toolchain(self, facts: CargoFacts, platform: str) -> list[FilePin]:
        """Return the archives of Rust: the input `rust`, none if apt gives it, the earlier ones, or ours."""
        assert self.current.build
        given = self.current.build.inputs.get("rust")
        if given and given.file:
            return [given.file]
        if any(_RUST_FROM_APT.match(package) for package in self.component.build_apt):
            return []
        before = self._earlier_build_of_same_source()
        if before and "rust" not in before.inputs and _are_for(before.rust, platform):
            return before.rust
        return self._with_hashes(_default_toolchain(facts, platform))

    def _with_hashes(self, files: list[FilePin]) -> list[FilePin]:
        for file in files:
            if file.sha256 is None:
                file.sha256 = self.upstream.download(f"Rust for {self.name}", [self.upstream.url(file.url)], None)
        return files

    def _earlier_build_of_same_source(self) -> BuildPin | None:
        if self.earlier and _built_from(self.earlier) == _built_from(self.current):
            return self.earlier.build
        return None

    def _refuse_other_registries(self, crates: Crates) -> None:
        if self.component.network or not crates.elsewhere:
            return
        crate, source = next(iter(crates.elsewhere.items()))
        raise BadInput(
            f"{self.name}: the crate {crate} comes from {source}, which is neither crates.io nor a git commit",
            hint="patch Cargo.lock to take it from an input, or give the build a `network`",
        )

    def _pin_git(self, source: str, crates: list[str]) -> GitCratesPin:
        """Pin a source as Cargo.lock writes it: `git+URL?branch=main#COMMIT`."""
        named, _, commit = source.removeprefix("git+").partition("#")
        url, mark, reference = named.partition("?")
        url = without_credentials(url)
        if urlsplit(url).scheme not in ("https", "http", "ssh", "git") and not self._is_on_this_machine(url):
            raise BadInput(f"{self.name} takes the crate {crates[0]} from {url!r}, which is no remote repository")
        known = GitPin(url=url, ref_kind="commit", commit=commit)
        git = pins.complete(self.upstream, f"{self.name} (crate {crates[0]})", known, wanted=True)
        source = f"git+{url}{mark}{reference}"
        return GitCratesPin(
            source_checksum=digest_of_value([source, commit]),
            git=git,
            source=source,
            crates=crates,
        )

    def _is_on_this_machine(self, url: str) -> bool:
        """Return whether the URL is on this machine, and the component's source is too.

        No other source may name this machine's repositories.
        """
        own = self.component.git or self.component.url
        return url.startswith("file://") and own is not None and not re.match(r"(?!file:)[\w@.+-]+:", own)


def _default_toolchain(facts: CargoFacts, platform: str) -> list[FilePin]:
    """Return the archives of RUST_VERSION, or of the newer release that the source asks for."""
    version = max([RUST_VERSION, *map(Version, facts.rust_versions)])
    if version == RUST_VERSION and platform == "linux/amd64":
        return list(_RUST_FOR_AMD64)
    release = f"rust-{version.major}.{version.minor}.{version.micro}-{MACHINES[platform]}-unknown-linux-gnu"
    return [FilePin(url=f"https://static.rust-lang.org/dist/{release}.tar.xz")]


def _are_for(files: list[FilePin], platform: str) -> bool:
    return any(MACHINES[platform] in file.url for file in files)


def _built_from(pin: ComponentPin) -> object:
    """Return what decides which crates a component needs, for comparing two pins."""
    download = pin.download.sha256 if pin.download else None
    subdir = pin.build.subdir if pin.build else None
    return pin.commit, download, pin.patches, subdir
