"""Keeping an image within the number of layers that Docker takes."""

from __future__ import annotations

from imagebuilder.image.composition import MANIFEST, REMOVALS
from imagebuilder.image.planned_tree import Change
from imagebuilder.model.errors import BadInput
from imagebuilder.model.lock import Lock
from imagebuilder.model.manifest import SYSTEM

DOCKERS_LIMIT = 125
# These may hold whiteouts, or change with every pin. The others only add files, so they can share a layer.
_APART = (SYSTEM, REMOVALS, MANIFEST)


def require_room_for_layers(lock: Lock) -> None:
    held, most = len(lock.base.diff_ids), DOCKERS_LIMIT - len(_APART) - 1
    if held > most:
        raise BadInput(
            f"the base {lock.base.reference} has {held} layers; the limit is {most}, as Docker takes {DOCKERS_LIMIT}",
            hint="squash the base, or guard it unchanged with `imagebuilder init --from-image`",
        )


def within_depth(layers: dict[str, dict[str, Change]], base_layers: int) -> dict[str, dict[str, Change]]:
    """The first components share one layer, if there is no room for one each."""
    excess = base_layers + len(layers) - DOCKERS_LIMIT
    if excess <= 0:
        return layers
    sharing = [name for name in layers if name not in _APART][: excess + 1]
    fitted: dict[str, dict[str, Change]] = {}
    for name, changes in layers.items():
        fitted.setdefault(f"{sharing[0]} to {sharing[-1]}" if name in sharing else name, {}).update(changes)
    return fitted
