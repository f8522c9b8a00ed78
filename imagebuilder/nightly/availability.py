"""Whether a lock's pins can still be had upstream. Files are asked for, not downloaded."""

from __future__ import annotations

import contextlib
from collections.abc import Generator
from typing import cast

from imagebuilder.common.errors import NotFound, Unavailable
from imagebuilder.fetch.inputs import CommitInput, Download, Input, fetch_missing, lock_inputs
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.image.base import LockedBase
from imagebuilder.image.image import find_in_engine
from imagebuilder.model.lock import Lock
from imagebuilder.nightly.outcome import LostPin
from imagebuilder.tools.git import repository
from imagebuilder.tools.network.http import stream
from imagebuilder.tools.parallel import each


def lost_pins(upstream: Upstream, lock: Lock) -> list[LostPin]:
    """Raises Unavailable if an upstream gives no answer, which is not the same as a no."""
    workspace, lost = upstream.workspace, []
    base = LockedBase(workspace, lock.base, lock.platform)
    try:
        if lock.base.digest:
            base.in_registry()
    except NotFound:
        lost.append(LostPin(f"the base {lock.base.reference}", "engine"))
        if not find_in_engine(workspace, base.id):
            lost[0].survives_in = "nowhere"
            with contextlib.suppress(NotFound):
                base.remote()
                lost[0].survives_in = "store"
        if lost[0].survives_in == "nowhere":
            return lost

    def check(item: Input) -> LostPin | None:
        with upstream.asking(item.what):
            if isinstance(item, Download):
                published, what = _is_offered(item), item.what
            elif isinstance(item, CommitInput):
                published, what = _is_fetchable(upstream, item), f"{item.what} at {item.commit}"
            else:
                return None
        if published:
            return None
        with contextlib.suppress(NotFound):
            fetch_missing(upstream, [item], share=False)  # a shared store may have it
        return LostPin(what, "store" if item.blob(upstream) else "nowhere")

    inputs = {_identity(item): item for item in lock_inputs(upstream, lock, base.apt_roots)}
    return lost + list(filter(None, each(check, inputs.values())))


def _identity(item: Input) -> str:
    return item.sha256 if isinstance(item, Download) else item.commit if isinstance(item, CommitInput) else item.what


def _is_offered(download: Download) -> bool:
    failure = None
    try:
        for url in download.urls():
            chunks = cast(Generator[bytes, None, None], stream(url))
            try:
                next(chunks, None)
                return True
            except Unavailable as error:
                failure = failure if isinstance(error, NotFound) else error
            finally:
                chunks.close()
    except NotFound:
        return False  # the page that listed it is gone too
    if failure:
        raise failure
    return False


def _is_fetchable(upstream: Upstream, commit: CommitInput) -> bool:
    with upstream.store.scratch() as scratch:
        try:
            repository.Repository(scratch).fetch_commit(upstream.git_url(commit.url), commit.commit, files=False)
        except NotFound:
            return False
    return True
