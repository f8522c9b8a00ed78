"""One running container of a run, and the connection that keeps it alive."""

from __future__ import annotations

import contextlib
import os
import re
import threading
import time
from collections.abc import Callable

from imagebuilder.common.errors import Unavailable
from imagebuilder.tools import signals
from imagebuilder.tools.docker import container_calls
from imagebuilder.tools.docker.attachment import STDERR, Attachment
from imagebuilder.tools.docker.containers import Containers, ContainerSpec
from imagebuilder.tools.docker.own_layer import OwnLayer
from imagebuilder.tools.docker.supervisor import SUPERVISOR, WAITING


class Container:
    """A started container. `status` is its command's, once that has ended."""

    def __init__(
        self,
        containers: Containers,
        spec: ContainerSpec,
        on_output: Callable[[int, bytes], None],
        *,
        script: str = SUPERVISOR,
        processes_of: str | None = None,
    ) -> None:
        self._containers = containers
        self._on_output = on_output
        self.status: int | None = None
        self.error: OSError | None = None
        mark = f"imagebuilder-{os.urandom(4).hex()}"
        self._report_start = f"\x1e{mark} ".encode()
        self._waits_or_is_lost = threading.Event()
        engine = containers.engine
        created_ns = time.time_ns()
        with signals.deferred():
            self.id = containers.create(spec, script.replace("MARK", mark), processes_of)
            operation = f"start the container for {spec.name}"
            with engine.call(operation):
                self._attachment = Attachment(engine, self.id)
            container_calls.start(engine, operation, self.id)
            self._reader = threading.Thread(target=self._read, daemon=True)
            self._reader.start()
            pid = container_calls.first_process(engine, self.id)
            if not self._waits_or_is_lost.wait(engine.timeout):
                raise engine.error(operation, "its shell did not answer")
            self.layer = OwnLayer(pid, mark, created_ns)
            self._send(b"\n")

    @property
    def connected(self) -> bool:
        """Whether the connection to the container is still open."""
        return self._reader.is_alive()

    def _read(self) -> None:
        held_back = b""
        try:
            for stream, data in self._attachment.output():
                if stream == STDERR and self.status is None:
                    data, held_back = self._take_report(held_back + data)
                self._on_output(stream, data)
        except OSError as error:
            self.error = error
        finally:
            self._waits_or_is_lost.set()

    def _take_report(self, data: bytes) -> tuple[bytes, bytes]:
        """Take the supervisor's report of the status out of some output.

        Return the output to pass on, and an end to hold back because a report may start in it.
        """
        if report := re.search(re.escape(self._report_start) + rb"(\d{3})", data):
            if int(report[1]) == WAITING:
                self._waits_or_is_lost.set()
            else:
                self.status = int(report[1])
            return data[: report.start()] + data[report.end() :], b""
        report_length = len(self._report_start) + 3
        start = data.rfind(b"\x1e", -report_length)
        if start < 0:
            return data, b""
        return data[:start], data[start:]

    def ask_to_stop(self) -> None:
        """Tell the supervisor to end the container's processes, without waiting for that."""
        self._send(b"\n\n")  # A line for each of the supervisor's readers.

    def _send(self, lines: bytes) -> None:
        with contextlib.suppress(OSError):  # The reader notices a lost container.
            self._attachment.send(lines)

    def remove(self, deadline: float) -> None:
        """Wait until `deadline` for the last of the container's output, and then remove it."""
        self._reader.join(max(deadline - time.monotonic(), 0))
        with contextlib.closing(self._attachment):
            container_calls.remove(self._containers.engine, self.id)
            self._reader.join(2)

    def lost(self, name: str, tail: list[str]) -> Unavailable:
        """Return the error for a container that went before it reported a status."""
        headline = f"lost the container of {name}"
        if self.error:
            headline += f": {self.error}"
        return Unavailable(
            "\n  ".join([headline, *tail]),
            hint=f"did the engine at {self._containers.engine.address} stop, or did someone remove the container?",
        )
