"""Gives a build its crates, and the Rust that the lock pins for it."""

from __future__ import annotations

import json
import os
import tarfile
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

import tomli_w

from imagebuilder.build.compile.buildkit import BuildJob
from imagebuilder.common.digests import hex_of
from imagebuilder.common.errors import BadInput
from imagebuilder.common.toml import TomlFile
from imagebuilder.fetch.rust import RUST_PREFIX, add_toolchain
from imagebuilder.fetch.sources import write_source
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.model.lock import BuildPin, GitCratesPin
from imagebuilder.store.archives import unpack
from imagebuilder.store.store import Store


def prepare_with_rust(store: Store, job: BuildJob, build: BuildPin) -> None:
    """Add the steps that install the pinned Rust into the build's `base`."""
    if build.rust:
        with tarfile.open(job.context / "rust.tar", "w") as tar:
            add_toolchain(store, build.rust, tar)
        job.preparation += ["ADD rust.tar /", f"ENV PATH={RUST_PREFIX}/bin:$PATH"]


def write_crates(upstream: Upstream, inputs: Path, name: str, build: BuildPin) -> None:
    """Lay the crates out in `inputs`, with a .cargo/config.toml that leads cargo to them."""
    sources: dict[str, dict[str, str]] = {}
    for crate, sha256 in build.crates.items():
        folder = inputs / "crates" / crate.replace("@", "-")
        what = f"the crate {crate}"
        unpack(upstream.store.path(sha256, what), f"{crate}.tar.gz", folder, what)
        _write_checksums(folder, hex_of(sha256))
    if build.crates:
        sources["crates-io"] = {"replace-with": "locked"}
        sources["locked"] = {"directory": "crates"}
    for number, pin in enumerate(build.git_crates):
        place = f".cargo/from-git/{number}"
        _write_git_crates(upstream, inputs / place, f"{name} (crate {pin.crates[0]})", pin)
        url, _, reference = pin.source.removeprefix("git+").partition("?")
        sources[pin.source] = {**dict(parse_qsl(reference)), "git": url, "replace-with": f"locked-{number}"}
        sources[f"locked-{number}"] = {"directory": f"{place}/crates"}
    if sources:
        (inputs / ".cargo").mkdir(exist_ok=True)
        config = {"net": {"offline": not build.network}, "source": sources}
        (inputs / ".cargo/config.toml").write_text(tomli_w.dumps(config), encoding="utf-8")


def _write_git_crates(upstream: Upstream, folder: Path, what: str, pin: GitCratesPin) -> None:
    """Write a checkout, and a folder with a link into it for each crate.

    A crate stays in its place, as it may read its neighbours' files.
    """
    checkout = folder / "checkout"
    links = folder / "crates"
    links.mkdir(parents=True)
    write_source(upstream, what, pin, checkout)
    manifests = _manifests(checkout)
    for crate in pin.crates:
        place = _folder_of(crate, manifests)
        if place is None:
            raise BadInput(f"{what}: {pin.source} has no crate {crate} at the commit that Cargo.lock names")
        (links / crate).symlink_to(os.path.relpath(place, links))
        _write_checksums(place, None)
        # cargo looks for the workspace above the link, and so would not find what the crate inherits from it.
        workspace = _workspace_of(place, manifests)
        if workspace not in (None, place):
            manifests[place]["package"]["workspace"] = os.path.relpath(str(workspace), links / crate)
            (place / "Cargo.toml").write_text(tomli_w.dumps(manifests[place]), encoding="utf-8")


def _manifests(checkout: Path) -> dict[Path, dict[str, Any]]:
    """Return each folder's parsed Cargo.toml, the topmost first. As in cargo, one that cannot be read is skipped."""
    found = {}
    paths = [Path(parent, "Cargo.toml") for parent, _, files in os.walk(checkout) if "Cargo.toml" in files]
    for path in sorted(paths, key=lambda path: (len(path.parts), path)):
        if path.is_symlink():
            continue
        try:
            found[path.parent] = TomlFile(path).data
        except BadInput:
            continue
    return found


def _folder_of(crate: str, manifests: dict[Path, dict[str, Any]]) -> Path | None:
    for folder, manifest in manifests.items():
        package = manifest.get("package")
        if isinstance(package, dict) and package.get("name") == crate:
            return folder
    return None


def _workspace_of(place: Path, manifests: dict[Path, dict[str, Any]]) -> Path | None:
    """Return the root of the crate's workspace: the one that it names, or else the nearest above it."""
    if named := manifests[place]["package"].get("workspace"):
        return Path(os.path.normpath(place / str(named)))
    for folder in (place, *place.parents):
        if "workspace" in manifests.get(folder, {}):
            return folder
    return None


def _write_checksums(crate: Path, sha256: str | None) -> None:
    """Write the file that cargo wants in each crate of a directory source."""
    checksums = crate / ".cargo-checksum.json"
    checksums.unlink(missing_ok=True)  # The crate's own could be a link to a file of this machine.
    checksums.write_text(json.dumps({"files": {}, "package": sha256}))
