"""Work side by side in threads, in a way that Ctrl-C still stops."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from imagebuilder.common.errors import BadInput, ImagebuilderError, NotFound, Refused, together
from imagebuilder.tools import process

T = TypeVar("T")
R = TypeVar("R")
_UNWIND_SECONDS = 2


def each(work: Callable[[T], R], items: Iterable[T], workers: int = 8) -> list[R]:
    """The results, in order. After a failure nothing new starts, what is under way ends, and the first is raised."""
    queue = list(enumerate(items))[::-1]
    if len(queue) <= 1 or workers <= 1:
        return [work(item) for _, item in reversed(queue)]
    results: dict[int, R] = {}
    failures: dict[int, BaseException] = {}

    def drain() -> None:
        while not failures:
            try:
                index, item = queue.pop()
            except IndexError:
                return
            try:
                results[index] = work(item)
            except BaseException as error:
                failures[index] = error

    # Daemon threads, unlike an executor's, do not keep an interrupted command alive until a long download ends.
    threads = [threading.Thread(target=drain, daemon=True) for _ in range(min(workers, len(queue)))]
    with stopping_on_interruption(threads):
        try:
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
        finally:
            queue.clear()
    if failures:
        raise failures[min(failures)]
    return [results[index] for index in sorted(results)]


def each_to_the_end(work: Callable[[T], R], items: Iterable[T], workers: int = 8) -> list[R]:
    """As `each`, but a no to one item does not stop the others, and all are raised together.

    A network or disk that is in the way does stop them, as each would wait for it in turn.
    """

    def answer(item: T) -> R | ImagebuilderError:
        try:
            return work(item)
        except (BadInput, NotFound, Refused) as error:
            return error

    answers = each(answer, items, workers)
    if failures := [failure for error in answers if isinstance(error, ImagebuilderError) for failure in error.failures]:
        raise together(failures)
    return [result for result in answers if not isinstance(result, ImagebuilderError)]


@contextlib.contextmanager
def stopping_on_interruption(threads: list[threading.Thread]) -> Iterator[None]:
    """Ctrl-C reaches only the main thread. This ends the others' programs, and gives them a moment to clean up."""
    try:
        yield
    except BaseException:
        process.stop_all()
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join(_UNWIND_SECONDS / len(threads))
        raise
