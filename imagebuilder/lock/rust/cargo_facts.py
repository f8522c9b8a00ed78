"""What a source's Cargo.toml and Cargo.lock files say."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from imagebuilder.common.toml import convert
from imagebuilder.lock.rust.cargo_freshness import is_behind
from imagebuilder.lock.source_tree import SourceTree, setting, strings_at, strings_in

_CRATES_IO = ("registry+https://github.com/rust-lang/crates.io-index", "sparse+https://index.crates.io/")
_GIT_SOURCE = re.compile(r"git\+[a-z]+://[^#]+#[0-9a-f]{40}")


class Crates(msgspec.Struct, kw_only=True):
    """The crates of one or more Cargo.lock files, by where they come from."""

    published: dict[str, str] = {}
    """`name@version` on crates.io, to its hash."""
    from_git: dict[str, list[str]] = {}
    """A source as Cargo.lock writes it, to the names of its crates."""
    elsewhere: dict[str, str] = {}
    """The name of any other crate, to its source."""

    def add(self, cargo_lock: dict[str, Any], what: str) -> None:
        """Add the crates of a parsed Cargo.lock."""
        listed = convert(cargo_lock, _CargoLock, lambda _keys: f"{what}/Cargo.lock")
        for package in listed.package:
            if package.source is None:
                continue  # It is part of the source itself.
            in_format_1 = listed.metadata.get(f"checksum {package.name} {package.version} ({package.source})")
            checksum = package.checksum or in_format_1
            if package.source in _CRATES_IO and checksum:
                self.published[f"{package.name}@{package.version}"] = f"sha256:{checksum}"
            elif _GIT_SOURCE.fullmatch(package.source):
                known = self.from_git.get(package.source, [])
                self.from_git[package.source] = sorted({*known, package.name})
            else:
                self.elsewhere[package.name] = package.source


class CargoFacts(msgspec.Struct, kw_only=True):
    """What a source needs of cargo."""

    crates: Crates
    unlocked: list[str] = []
    """The manifests whose Cargo.lock is missing or behind them, as paths from the source's root."""
    rust_versions: list[str] = []
    """The oldest Rust that each manifest accepts."""


class _Package(msgspec.Struct):
    name: str
    version: str
    source: str | None = None
    checksum: str | None = None


class _CargoLock(msgspec.Struct):
    package: list[_Package] = []
    metadata: dict[str, str] = {}


def read_cargo(source: SourceTree, cargo_lock: str | None, declared: set[str]) -> CargoFacts | None:
    """Return what the source needs of cargo, or None if its build runs none.

    `cargo_lock` is the file that the target names, and `declared` has the names of the source's build
    requirements.
    """
    manifests = _manifests(source, declared)
    if not (manifests or cargo_lock):
        return None
    facts = CargoFacts(crates=Crates())
    lock_files = set()
    if cargo_lock:
        lock_files.add(source.root / cargo_lock)
    for manifest in manifests:
        workspace = _workspace_of(source, manifest)
        facts.rust_versions += _rust_version(source.toml(manifest), source.toml(workspace))
        if cargo_lock:
            continue
        if workspace.with_name("Cargo.lock").is_file():
            lock_files.add(workspace.with_name("Cargo.lock"))
        else:
            facts.unlocked.append(str(manifest.relative_to(source.root)))

    for path in sorted(lock_files):
        locked = source.toml(path, required=True)
        workspace = source.inside(path.with_name("Cargo.toml"))
        facts.crates.add(locked, source.what)
        members = [manifest for manifest in manifests if _workspace_of(source, manifest) == workspace]
        if any(is_behind(locked, source.toml(each), source.toml(workspace)) for each in (workspace, *members)):
            facts.unlocked.append(str(workspace.relative_to(source.root)))
    return facts


def _manifests(source: SourceTree, declared: set[str]) -> list[Path]:
    """Return the Cargo.toml files that maturin or setuptools-rust will build."""
    named = [Path(str(name)) for name in _named_manifests(source, declared)]
    paths = [source.folder / name for name in named if not name.is_absolute()]
    found = [path for path in paths if path.is_file()]
    if not found and declared & {"maturin", "setuptools-rust"}:
        found = _topmost_manifests(source.folder)  # It is the default, or setup.py computes the path.
    return sorted({source.inside(path) for path in found})


def _named_manifests(source: SourceTree, declared: set[str]) -> Iterator[object]:
    """Yield the paths that pyproject.toml and setup.py give, unchecked."""
    tool = setting(source.toml(source.folder / "pyproject.toml"), "tool")
    if "maturin" in declared:
        yield setting(tool, "maturin", "manifest-path") or "Cargo.toml"
    if "setuptools-rust" not in declared:
        return
    for kind in ("ext-modules", "bins"):
        tables = setting(tool, "setuptools-rust", kind)
        if isinstance(tables, list):
            yield from (setting(table, "path") or "Cargo.toml" for table in tables)
    literals = strings_in(source.python(source.folder / "setup.py"))
    yield from (text for text in literals if text.endswith("Cargo.toml"))


def _topmost_manifests(folder: Path) -> list[Path]:
    for pattern in ("Cargo.toml", "*/Cargo.toml", "*/*/Cargo.toml"):
        found = list(folder.glob(pattern))
        if found:
            return found
    return []


def _workspace_of(source: SourceTree, manifest: Path) -> Path:
    """Return the manifest beside which cargo keeps this one's Cargo.lock."""
    named = setting(source.toml(manifest), "package", "workspace")
    if named:
        return source.inside(manifest.parent / str(named) / "Cargo.toml")
    for folder in manifest.parents:
        if not folder.is_relative_to(source.root):
            break
        workspace = source.toml(folder / "Cargo.toml").get("workspace")
        excluded = strings_at(workspace, "exclude")
        if workspace is not None and not any(manifest.is_relative_to(folder / path) for path in excluded):
            return folder / "Cargo.toml"
    return manifest


def _rust_version(manifest: dict[str, Any], workspace: dict[str, Any]) -> list[str]:
    """Return the oldest Rust that a manifest accepts, as a list of one or none."""
    version = setting(manifest, "package", "rust-version")
    if isinstance(version, dict):  # rust-version.workspace = true
        version = setting(workspace, "workspace", "package", "rust-version")
    if isinstance(version, str) and re.fullmatch(r"\d+\.\d+(\.\d+)?", version):
        return [version]
    return []
