"""Noticing that a pull has stalled. The engine itself would wait for a silent registry for ever."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

Record = dict[str, Any]
_NOT_BEGUN = {"Pulling fs layer", "Waiting"}


def watched(pull: Callable[[], Iterable[Record]], download_seconds: float, unpack_seconds: float) -> Iterator[Record]:
    """The records that say something new. Raises TimeoutError if none comes in time."""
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
    layers: dict[str | None, Record] = {}
    deadline = time.monotonic() + download_seconds
    try:
        while (record := arrived.get(timeout=max(deadline - time.monotonic(), 0))) is not None:
            if isinstance(record, Exception):
                raise record
            # The containerd store repeats each layer's state ten times a second.
            if record != layers.get(record.get("id")):
                if "progressDetail" in record:
                    layers[record.get("id")] = record
                states = {layer.get("status") for layer in layers.values()}
                downloading = "Downloading" in states or states <= _NOT_BEGUN
                deadline = time.monotonic() + (download_seconds if downloading else unpack_seconds)
                yield record
    except queue.Empty:
        raise TimeoutError from None
    finally:
        abandoned.set()
