"""Installs the locked .deb files, and takes what that changed as an artefact."""

from __future__ import annotations

from imagebuilder.build.compile.buildkit import BuildJob, Compiler
from imagebuilder.build.compile.ingest import system_artefact
from imagebuilder.common.digests import hex_of
from imagebuilder.model.lock import DebPin
from imagebuilder.model.manifest import SYSTEM
from imagebuilder.store.archives import copy_file
from imagebuilder.store.artefacts import Artefact
from imagebuilder.store.store import Store

_MOUNT = "--mount=type=bind,source=debs,target=/.imagebuilder/debs"
# apt orders the files as their Pre-Depends need, which dpkg alone does not.
_INSTALL = (
    "DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends --no-remove --allow-downgrades"
    " -o Dir::Etc::SourceList=/dev/null -o Dir::Etc::SourceParts=/dev/null -o APT::Sandbox::User=root"
    " -o Dpkg::Use-Pty=0 -o Dpkg::Options::=--force-confold -o Dpkg::Options::=--force-unsafe-io"
    " /.imagebuilder/debs/*.deb"
)
# It lists the files before and after installing, and leaves /rootfs/changed.tar and /rootfs/removed.
# Logs, backups and caches hold the time of the build, and would give each build another image ID.
_DOCKERFILE = rf"""
FROM base
RUN {_MOUNT} <<'END'
set -eu
export LC_ALL=C
mkdir -p /rootfs
list() {{
    find / -xdev \( -path /.imagebuilder -o -path /rootfs -o -path /proc -o -path /sys -o -path /dev -o -path /tmp \
        -o -path /run -o -path /etc/hosts -o -path /etc/resolv.conf -o -path '/var/log/*' -o -path /var/cache/apt \
        -o -path /var/cache/ldconfig -o -path '/var/*-old' -o -path '/var/lib/dpkg/lock*' -o -path /var/cache/man \
        -o -name __pycache__ \) -prune -o -type d -printf '%y\t%p\0' -o -printf '%y %s %m %U %G %T@ %C@\t%p\0' | sort -z
}}
list > /rootfs/before
{_INSTALL}
list > /rootfs/after
cd /rootfs
comm -z -13 before after | cut -z -f2- | sort -z > after.changed
tar --create --file changed.tar --null --no-recursion --files-from after.changed 2> /dev/null
typed() {{ sed -z 's/^\(.\)[^\t]*/\1/' "$1" | sort -z > "$1.typed"; }}
typed before
typed after
comm -z -23 before.typed after.typed | cut -z -f2- > removed
rm before* after*
END
"""


def prepare_with_debs(store: Store, job: BuildJob, debs: list[DebPin]) -> None:
    """Add the step that installs these packages into the build's `base`."""
    if debs:
        _copy_debs(store, job, debs)
        job.preparation.append(f"RUN {_MOUNT} {_INSTALL}")


def build_system(compiler: Compiler, key: str) -> Artefact:
    """Install the image's system packages on the base, and return the changes."""
    store = compiler.workspace.store
    with compiler.job() as job:
        _copy_debs(store, job, compiler.lock.debs)
        compiler.run(SYSTEM, job, _DOCKERFILE, {})
        return system_artefact(store, SYSTEM, key, job.output)


def _copy_debs(store: Store, job: BuildJob, debs: list[DebPin]) -> None:
    for deb in debs:
        stored = store.path(deb.sha256, f"{deb.name} {deb.version}")
        copy_file(stored, job.context / "debs" / f"{hex_of(deb.sha256)}.deb")
