"""Whether a lock's pins can still be had upstream. Files are asked for, not downloaded."""

from __future__ import annotations

import contextlib

from imagebuilder.common.errors import NotFound
from imagebuilder.fetch.inputs import Input, fetch_missing, lock_inputs
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.image.base import LockedBase
from imagebuilder.image.image import find_in_engine
from imagebuilder.model.lock import Lock
from imagebuilder.nightly.outcome import LostPin
from imagebuilder.tools.parallel import each


def lost_pins(upstream: Upstream, lock: Lock) -> list[LostPin]:
    """Return the pins that upstream no longer has, each with where a copy survives.

    Raise Unavailable if an upstream gives no answer, which is not the same as a no.
    """
    base = LockedBase(upstream.workspace, lock.base, lock.platform)
    lost = []
    if lost_base := _lost_base(upstream, lock, base):
        lost.append(lost_base)
        if lost_base.survives_in == "nowhere":
            return lost
    # Several components may pin the same bytes, and one question is enough.
    inputs = {(type(item), item.shared_tag): item for item in lock_inputs(upstream, lock, base.apt_roots)}
    answers = each(lambda item: _lost_input(upstream, item), inputs.values())
    return lost + [pin for pin in answers if pin]


def _lost_base(upstream: Upstream, lock: Lock, base: LockedBase) -> LostPin | None:
    if not lock.base.digest:
        return None
    with contextlib.suppress(NotFound):
        base.in_registry()
        return None
    what = f"the base {lock.base.reference}"
    if find_in_engine(upstream.workspace, base.id):
        return LostPin(what, "engine")
    with contextlib.suppress(NotFound):
        base.remote()
        return LostPin(what, "store")
    return LostPin(what, "nowhere")


def _lost_input(upstream: Upstream, item: Input) -> LostPin | None:
    with upstream.asking(item.what):
        if not item.is_gone(upstream):
            return None
    with contextlib.suppress(NotFound):
        fetch_missing(upstream, [item], share=False)  # A shared store may have it.
    if item.blob(upstream):
        return LostPin(item.full_name, "store")
    return LostPin(item.full_name, "nowhere")
