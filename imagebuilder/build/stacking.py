"""How many layers an image gets, and in which order."""

from __future__ import annotations

from collections.abc import Mapping

from imagebuilder.image.composition import MANIFEST, REMOVALS
from imagebuilder.image.entry import Kind
from imagebuilder.image.planned_tree import Change
from imagebuilder.model.errors import BadInput
from imagebuilder.model.lock import Lock
from imagebuilder.model.manifest import DEPENDENCIES, SYSTEM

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


def largest_first(layers: Mapping[str, Mapping[str, Change]], sizes: Mapping[str, int]) -> list[str]:
    """The engine unpacks again every layer above one that changed, so the components go in order of size.

    Where two of them hold one file their order decides which stays, and nothing is moved.
    """
    components = [name for name in layers if name not in (*_APART, DEPENDENCIES)]
    files = [
        path
        for name in components
        for path, change in layers[name].items()
        if change.entry is None or change.entry.kind is not Kind.FOLDER
    ]
    if len(files) != len(set(files)):
        return list(layers)
    by_size = iter(sorted(components, key=lambda name: -sizes[name]))
    return [next(by_size) if name in components else name for name in layers]
