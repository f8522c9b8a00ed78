"""Choosing the crates of a source whose Cargo.lock is missing or behind.

cargo itself is asked, in a container of the base.
"""

from __future__ import annotations

import tarfile
from pathlib import Path
from typing import Any

from imagebuilder.common.errors import BadInput, Unavailable
from imagebuilder.common.toml import TomlFile
from imagebuilder.fetch.inputs import fetch_missing, rust_inputs
from imagebuilder.fetch.rust import RUST_PREFIX, add_toolchain
from imagebuilder.fetch.sources import write_source
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.image.base import LockedBase
from imagebuilder.lock.proxies import proxy_variables
from imagebuilder.model.lock import ComponentPin, FilePin
from imagebuilder.tools.docker.one_off import run_captured
from imagebuilder.tools.network import trust

_INDEX = "https://index.crates.io/"
_TIMEOUT_SECONDS = 900
_NO_INDEX = 75  # The script's exit status when the index is out of reach.
# It runs outside the source, whose .cargo/config.toml could name programs.
# --workspace keeps every crate that a Cargo.lock has pinned already.
# The second call tells an index that is out of reach from requirements that nothing meets.
_SCRIPT = rf"""
export PATH={RUST_PREFIX}/bin:$PATH CARGO_HOME=/tmp/cargo CARGO_RESOLVER_INCOMPATIBLE_RUST_VERSIONS=fallback
export CARGO_HTTP_CAINFO=/.imagebuilder/certificates
cd / || exit
if ! cargo update --workspace --quiet --manifest-path "$MANIFEST" "$@"; then
    cargo init --quiet --vcs none /tmp/probe && echo 'libc = "*"' >> /tmp/probe/Cargo.toml || exit
    cargo generate-lockfile --manifest-path /tmp/probe/Cargo.toml "$@" 2> /dev/null || exit {_NO_INDEX}
    exit 1
fi
workspace=$(cargo locate-project --workspace --message-format plain --manifest-path "$MANIFEST")
cat "$(dirname "$workspace")/Cargo.lock"
"""


def generate_lock(
    upstream: Upstream,
    base: LockedBase,
    name: str,
    pin: ComponentPin,
    toolchain: list[FilePin],
    manifest: str,
) -> dict[str, Any]:
    """Return the Cargo.lock that cargo writes for `manifest`, parsed."""
    what = f"the crates of {name}"
    env = proxy_variables() | {"MANIFEST": f"/.imagebuilder/src/{manifest}"}
    with upstream.asking(what), upstream.workspace.progress.task(f"resolving {what}"):
        with upstream.store.scratch() as scratch:
            done = run_captured(
                upstream.workspace.engine,
                str(base.in_engine().engine_id),
                ["/bin/sh", "-c", _SCRIPT, "sh", *_mirror_options(upstream)],
                platform=base.platform,
                network="host",
                env=env,
                user="0",
                files=_write_files(upstream, name, pin, toolchain, scratch),
                timeout=_TIMEOUT_SECONDS,
            )
        if done.status == _NO_INDEX:
            raise Unavailable(f"cargo cannot reach {_INDEX}: {done.stderr}")
    if done.status:
        raise BadInput(
            f"{name} has no Cargo.lock that fits its manifest, and cargo cannot choose its crates: {done.stderr}",
            hint="give the source a whole Cargo.lock with a patch",
        )
    return TomlFile(Path(name) / "Cargo.lock", done.text).data


def _mirror_options(upstream: Upstream) -> list[str]:
    index = upstream.workspace.settings.mirrored(_INDEX)
    if index == _INDEX:
        return []
    return [
        '--config=source.crates-io.replace-with="mirror"',
        f'--config=source.mirror.registry="sparse+{index}"',
    ]


def _write_files(
    upstream: Upstream,
    name: str,
    pin: ComponentPin,
    toolchain: list[FilePin],
    scratch: Path,
) -> Path:
    """Write a tar of what the container needs: Rust, the source, and the certificates that we trust."""
    fetch_missing(upstream, rust_inputs(upstream, name, toolchain))
    write_source(upstream, name, pin, scratch / "src")
    with tarfile.open(scratch / "files.tar", "w") as tar:
        add_toolchain(upstream.store, toolchain, tar)
        tar.add(scratch / "src", ".imagebuilder/src", filter=_owned_by_root)
        tar.add(trust.bundle(scratch), ".imagebuilder/certificates", filter=_owned_by_root)
    return scratch / "files.tar"


def _owned_by_root(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """Give a file to root, since a rootless engine cannot map most user ids."""
    member.uid = member.gid = 0
    return member
