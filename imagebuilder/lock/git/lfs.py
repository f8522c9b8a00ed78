"""Choosing the Git LFS files that a build is given."""

from __future__ import annotations

import msgspec

from imagebuilder.common.errors import BadInput, Unavailable
from imagebuilder.fetch.inputs import fetch_missing, lfs_inputs
from imagebuilder.fetch.lfs import source_pointers
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.model.lock import GitPin
from imagebuilder.model.target import Source, pattern_names_path


def pin_lfs(
    upstream: Upstream,
    what: str,
    source: Source,
    pin: GitPin,
    kept: GitPin | None,
) -> dict[str, str]:
    """Return the hash of each LFS file by its path, and put its data into the store.

    `kept` is the earlier pin, unless it is being updated.
    """
    if source.lfs is False:
        return {}
    if source.lfs is None and kept and (kept.commit, kept.submodules) == (pin.commit, pin.submodules):
        return kept.lfs

    pointers = source_pointers(upstream, what, pin)
    wanted = {path: pointer.sha256 for path, pointer in pointers.items()}
    if isinstance(source.lfs, list):
        for pattern in source.lfs:
            if not any(pattern_names_path(pattern, path) for path in wanted):
                raise BadInput(
                    f"{what} has no Git LFS file at {pattern!r}",
                    hint="see `git lfs ls-files` there",
                )
        wanted = {path: digest for path, digest in wanted.items() if source.takes_from_lfs(path)}

    with_wanted = msgspec.structs.replace(pin, lfs=wanted)
    try:
        fetch_missing(upstream, lfs_inputs(what, with_wanted), share=False)
    except Unavailable as error:
        if source.lfs:
            raise
        # Most such files are tests' data. A build that packs the pointer of one is stopped.
        upstream.workspace.progress.warn(f"{error.message}; it is left out of the lock. `lfs = true` insists on it")
    return {path: digest for path, digest in wanted.items() if upstream.store.has(digest)}
