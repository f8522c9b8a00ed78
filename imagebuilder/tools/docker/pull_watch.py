"""Noticing that a pull has stalled. The engine would wait for a silent registry for ever."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

Record = dict[str, Any]
_NOT_BEGUN = {"Pulling fs layer", "Waiting"}


def watched(pull: Callable[[], Iterable[Record]], download_seconds: float, unpack_seconds: float) -> Iterator[Record]:
    """Yield a pull's records that say something new. Raise TimeoutError if none comes in time."""
    # The pull is read in a thread, so that we can stop waiting for it. None marks its end.
    arrived: queue.SimpleQueue[Record | Exception | None] = queue.SimpleQueue()
    abandoned = threading.Event()

    def read() -> None:
        try:
            for record in pull():
                if abandoned.is_set():
                    break
                arrived.put(record)
            arrived.put(None)
        except Exception as error:
            arrived.put(error)

    threading.Thread(target=read, daemon=True).start()
    latest_by_layer: dict[str | None, Record] = {}
    deadline = time.monotonic() + download_seconds
    try:
        while True:
            record = arrived.get(timeout=max(deadline - time.monotonic(), 0))
            if record is None:
                return
            if isinstance(record, Exception):
                raise record
            layer = record.get("id")
            # The containerd store repeats each layer's state ten times a second.
            if record == latest_by_layer.get(layer):
                continue
            if "progressDetail" in record:
                latest_by_layer[layer] = record
            if _waits_for_the_registry(latest_by_layer.values()):
                deadline = time.monotonic() + download_seconds
            else:
                deadline = time.monotonic() + unpack_seconds
            yield record
    except queue.Empty:
        raise TimeoutError from None
    finally:
        abandoned.set()


def _waits_for_the_registry(layers: Iterable[Record]) -> bool:
    states = {layer.get("status") for layer in layers}
    return "Downloading" in states or states <= _NOT_BEGUN
