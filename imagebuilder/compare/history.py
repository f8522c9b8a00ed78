"""What the store remembers of each cell's noise, from one comparison to the next."""

from __future__ import annotations

from collections.abc import Mapping

from imagebuilder.noise.history import Noise
from imagebuilder.run.turns.log import TurnLog
from imagebuilder.store.records import Record
from imagebuilder.store.store import Store

Histories = dict[str, dict[str, Noise]]
"""By kind of node, and then by series."""
# By the digest of all that is planned for a cell, so an edited cell starts with no history.
_NOISE = Record("noise", Histories)


def recall_noise(store: Store, cell_keys: Mapping[str, str]) -> Histories:
    """Return the cells' histories on every kind of node, as only the job will know which it has got."""
    histories: Histories = {}
    for key in cell_keys.values():
        for kind, by_series in (_NOISE.recall(store, key) or {}).items():
            histories.setdefault(kind, {}).update(by_series)
    return histories


def remember_noise(store: Store, cell_keys: Mapping[str, str], log: TurnLog) -> None:
    """Keep what a comparison has learned, in place of the history that it began with."""
    learned: dict[str, dict[str, Noise]] = {}
    for key, judgement in zip(log.series(), log.decision().judgements, strict=True):
        if judgement.learned:
            learned.setdefault(key.cell, {})[str(key)] = judgement.learned
    for cell, by_series in learned.items():
        histories = _NOISE.recall(store, cell_keys[cell]) or {}
        histories.setdefault(log.node_kind, {}).update(by_series)
        _NOISE.remember(store, cell_keys[cell], histories)
