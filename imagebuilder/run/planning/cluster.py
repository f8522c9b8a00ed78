"""What the parts of the vLLM layer share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from imagebuilder.model.plan import Slot
from imagebuilder.model.recipe import Vllm
from imagebuilder.run.planning.layout import Worker
from imagebuilder.run.planning.resources import Ports, address
from imagebuilder.run.planning.scope import Scope
from imagebuilder.run.planning.values import join

CLIENT_PORT = "http"
"""What the benchmark talks to, on node 0: the router, Dynamo's frontend or the only worker."""


@dataclass
class Cluster:
    given: Vllm
    scope: Scope
    ports: Ports
    workers: list[Worker]
    has_gpus: bool

    def of(self, role: str) -> list[Worker]:
        return [worker for worker in self.workers if worker.role == role]

    @property
    def is_disaggregated(self) -> bool:
        return "prefill" in self.given.roles

    def gpus_by_node(self) -> dict[int, list[int]]:
        found: dict[int, list[int]] = {}
        for part in (part for worker in self.workers for part in worker.parts):
            found.setdefault(part.node, []).extend(part.gpus)
        return found

    def api_port(self, worker: Worker) -> Slot:
        return self.ports.claim(CLIENT_PORT if self.given.router is None else worker.port_name("vllm"))

    def url(self, worker: Worker) -> Any:
        on_one_node = self.workers[-1].parts[-1].node == 0
        return join("http://", "localhost" if on_one_node else address(worker.head.node), ":", self.api_port(worker))
