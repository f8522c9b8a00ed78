"""What a source's Cargo.toml and Cargo.lock files say."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import msgspec

from imagebuilder.common.toml import convert
from imagebuilder.lock.rust.cargo_freshness import is_behind
from imagebuilder.lock.source_tree import SourceTree, setting, strings_at, strings_in

_CRATES_IO = ("registry+https://github.com/rust-lang/crates.io-index", "sparse+https://index.crates.io/")
_GIT_SOURCE = re.compile(r"git\+[a-z]+://[^#]+#[0-9a-f]{40}")


class Crates(msgspec.Struct, kw_only=True):
    published: dict[str, str] = {}
    """`name@version` on crates.io, to its hash."""
    from_git: dict[str, list[str]] = {}
    """A source as Cargo.lock writes it, to the names of its crates."""
    elsewhere: dict[str, str] = {}
    """The name of any other crate, to its source."""

    def add(self, cargo_lock: dict[str, Any], what: str) -> None:
        """Take in a parsed Cargo.lock."""
        listed = convert(cargo_lock, _CargoLock, lambda _keys: f"{what}/Cargo.lock")
        for package in listed.package:
            if package.source is None:
                continue
            in_format_1 = listed.metadata.get(f"checksum {package.name} {package.version} ({package.source})")
            checksum = package.checksum or in_format_1
            if package.source in _CRATES_IO and checksum:
                self.published[f"{package.name}@{package.version}"] = f"sha256:{checksum}"
            elif _GIT_SOURCE.fullmatch(package.source):
                self.from_git[package.source] = sorted({*self.from_git.get(package.source, ()), package.name})
            else:
                self.elsewhere[package.name] = package.source


class CargoFacts(msgspec.Struct, kw_only=True):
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
    """None if the build runs no cargo. `declared` has the names of the source's build requirements."""
    manifests = _manifests(source, declared)
    if not (manifests or cargo_lock):
        return None
    facts = CargoFacts(crates=Crates())
    lock_files = {source.root / cargo_lock} if cargo_lock else set()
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
        locked, workspace = source.toml(path, required=True), source.inside(path.with_name("Cargo.toml"))
        facts.crates.add(locked, source.what)
        members = [manifest for manifest in manifests if _workspace_of(source, manifest) == workspace]
        if any(is_behind(locked, source.toml(each), source.toml(workspace)) for each in (workspace, *members)):
            facts.unlocked.append(str(workspace.relative_to(source.root)))
    return facts


def _manifests(source: SourceTree, declared: set[str]) -> list[Path]:
    """The Cargo.toml files that maturin or setuptools-rust will build."""
    tool = setting(source.toml(source.folder / "pyproject.toml"), "tool")
    named = []
    if "maturin" in declared:
        named.append(setting(tool, "maturin", "manifest-path") or "Cargo.toml")
    if "setuptools-rust" in declared:
        for kind in ("ext-modules", "bins"):
            tables = setting(tool, "setuptools-rust", kind)
            if isinstance(tables, list):
                named += [setting(table, "path") or "Cargo.toml" for table in tables]
        named += [text for text in strings_in(source.python(source.folder / "setup.py")) if text.endswith("Cargo.toml")]
    paths = [source.folder / str(name) for name in named if not Path(str(name)).is_absolute()]
    found = [path for path in paths if path.is_file()]
    if not found and declared & {"maturin", "setuptools-rust"}:
        found = _topmost_manifests(source.folder)  # It is the default, or setup.py computes the path.
    return sorted({source.inside(path) for path in found})


def _topmost_manifests(folder: Path) -> list[Path]:
    for pattern in ("Cargo.toml", "*/Cargo.toml", "*/*/Cargo.toml"):
        if found := list(folder.glob(pattern)):
            return found
    return []


def _workspace_of(source: SourceTree, manifest: Path) -> Path:
    """The manifest beside which cargo keeps this one's Cargo.lock."""
    if named := setting(source.toml(manifest), "package", "workspace"):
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
    version = setting(manifest, "package", "rust-version")
    if isinstance(version, dict):
        version = setting(workspace, "workspace", "package", "rust-version")
    return [version] if isinstance(version, str) and re.fullmatch(r"\d+\.\d+(\.\d+)?", version) else []
