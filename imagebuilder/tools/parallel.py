"""Work side by side in threads, in a way that Ctrl-C still stops."""

from __future__ import annotations

import collections
import contextlib
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from imagebuilder.common.errors import BadInput, ImagebuilderError, NotFound, Refused, together
from imagebuilder.tools import process

T = TypeVar("T")
R = TypeVar("R")
_UNWIND_SECONDS = 2
BUSY_WORKERS = min(4, os.cpu_count() or 1)
"""For work that waits on nothing. More threads than cores would only hold more buffers."""


def each(work: Callable[[T], R], items: Iterable[T], workers: int = 8) -> list[R]:
    """Call `work` on each item in threads, and return the results in the items' order.

    After a failure nothing new starts, and what is under way is waited for. Then the error of the
    earliest item that failed is raised.
    """
    waiting = collections.deque(enumerate(items))
    if len(waiting) <= 1 or workers <= 1:
        return [work(item) for _, item in waiting]
    results: dict[int, R] = {}
    failures: dict[int, BaseException] = {}

    def drain() -> None:
        while not failures:
            try:
                index, item = waiting.popleft()
            except IndexError:
                return
            try:
                results[index] = work(item)
            except BaseException as error:
                failures[index] = error

    # An executor's threads would keep an interrupted command alive until a long download ends.
    thread_count = min(workers, len(waiting))
    threads = [threading.Thread(target=drain, daemon=True) for _ in range(thread_count)]
    with stopping_on_interruption(threads):
        try:
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
        finally:
            waiting.clear()  # After an interruption, the threads must start nothing new.
    if failures:
        raise failures[min(failures)]
    return [results[index] for index in sorted(results)]


def each_to_the_end(work: Callable[[T], R], items: Iterable[T], workers: int = 8) -> list[R]:
    """Work as `each` does, but go on after an item is refused, and raise all refusals together.

    A failure of the network or the disk does stop the work, as each item would wait for it in turn.
    """

    def answer(item: T) -> R | ImagebuilderError:
        try:
            return work(item)
        except (BadInput, NotFound, Refused) as error:
            return error

    results = []
    failures: list[ImagebuilderError] = []
    for outcome in each(answer, items, workers):
        if isinstance(outcome, ImagebuilderError):
            failures += outcome.failures
        else:
            results.append(outcome)
    if failures:
        raise together(failures)
    return results


@contextlib.contextmanager
def stopping_on_interruption(threads: list[threading.Thread]) -> Iterator[None]:
    """If the block is interrupted, end the threads' programs and give them a moment to clean up.

    Ctrl-C itself reaches only the main thread.
    """
    try:
        yield
    except BaseException:
        process.stop_all()
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join(_UNWIND_SECONDS / len(threads))
        raise
