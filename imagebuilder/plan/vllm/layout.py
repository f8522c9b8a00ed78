"""What the parts of the vLLM layer share.

Where vLLM's workers go: parallel sizes, checked and laid over nodes and GPUs.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from imagebuilder.common.yaml import fail
from imagebuilder.model.plan import PlannedPool, Slot
from imagebuilder.plan.recipe.schema import Role, Vllm
from imagebuilder.plan.recipe.scope import Scope
from imagebuilder.plan.recipe.values import join
from imagebuilder.plan.resources import MAX_NODES, Gpus, Ports, address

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


@dataclass
class NodeShare:
    """A worker's share of one node."""

    node: int
    gpus: list[int]
    seat: int
    """How many workers came to this node before it, so that they get different ports."""


@dataclass
class Worker:
    role: str
    given: Role
    pool: PlannedPool
    index: int
    parts: list[NodeShare] = field(default_factory=list)

    @property
    def head(self) -> NodeShare:
        return self.parts[0]

    @property
    def local_dp(self) -> int:
        return max(self.pool.dp // len(self.parts), 1)

    def port_name(self, stem: str) -> str:
        return f"{stem}_{self.head.seat}" if self.head.seat else stem


def lay_out(roles: dict[str, Role], scope: Scope, gpus: Gpus) -> list[Worker]:
    """Workers fill nodes in the order of their roles. A role that states `nodes` has them to itself."""
    workers: list[Worker] = []
    seats: Counter[int] = Counter()
    node = 0
    for name, role in roles.items():
        pool = _pool(name, role, scope, gpus.per_node)
        size = pool.gpus // pool.workers
        if role.nodes is not None and seats[node]:
            node += 1
        used = set()
        for index in range(pool.workers):
            worker = Worker(str(name), role, pool, index)
            for _ in range(-(-size // gpus.per_node)):
                share = min(size, gpus.per_node)
                is_spread = role.nodes is not None and seats[node] >= -(-pool.workers // pool.nodes)
                node += gpus.free(node) < share or is_spread
                worker.parts.append(NodeShare(node, gpus.take(node, share), seats[node]))
                seats[node] += 1
                used.add(node)
            workers.append(worker)
        pool.nodes = len(used)
        node += role.nodes is not None
    return workers


def _pool(name: str, role: Role, scope: Scope, per_node: int) -> PlannedPool:
    workers = scope.whole(role.workers, "`workers`", most=MAX_NODES)
    tp, pp, dcp = scope.whole(role.tp, "`tp`"), scope.whole(role.pp or "1", "`pp`"), scope.whole(role.dcp, "`dcp`")
    nodes = None if role.nodes is None else scope.whole(role.nodes, "`nodes`", most=MAX_NODES)
    rank = tp * pp
    sizes = f"tp {tp}" + f" × pp {pp}" * (pp > 1)
    if not per_node or (per_node % rank and rank % per_node):
        fitting = ", ".join(str(size) for size in range(1, per_node + 1) if per_node % size == 0)
        fail([role.tp, name], f"{name}: {sizes} does not divide a node's {per_node} GPUs", f"sizes that do: {fitting}")
    if tp % dcp:
        fail(role.dcp, f"{name}: dcp {dcp} does not divide tp {tp}")
    if scope.value(role.dp) != "auto":
        dp = scope.whole(role.dp, "`dp`")
    elif nodes is None:
        fail(role.dp, f"{name}: `dp: auto` fills the role's `nodes`, and it has none")
    elif nodes * per_node % (workers * rank):
        message = f"{name}: {workers} × {sizes} does not divide the pool's {nodes * per_node} GPUs"
        fail(role.dp, message, "change `workers` or `nodes`")
    else:
        dp = nodes * per_node // (workers * rank)
    size = rank * dp
    sizes += f" × dp {dp}" * (dp > 1)
    if size > per_node and size % per_node:
        fail([role.dp, name], f"{name}: {sizes} is {size} GPUs, which do not fill whole nodes of {per_node}")
    if rank > per_node and dp > 1:
        fail(role.dp, f"{name}: with data parallelism, each rank ({rank} GPUs) must fit in a node of {per_node}")
    fewest = workers * size // per_node if size > per_node else -(-workers // (per_node // size))
    if fewest > MAX_NODES:
        fail(name, f"{name} needs {fewest} nodes, and the limit is {MAX_NODES}")
    if nodes is not None and nodes != fewest and (nodes < fewest or size > per_node or workers % nodes):
        message = f"{name}: {workers} × {sizes} is {workers * size} GPUs, which does not divide over the pool"
        fail(role.nodes, f"{message} of {nodes} × {per_node}", f"it fits {fewest}; `dp: auto` fills a pool")
    ep = tp * dp if scope.boolean(role.expert_parallel) else 1
    return PlannedPool(
        workers=workers, tp=tp, pp=pp, dp=dp, ep=ep, dcp=dcp, pcp=1, gpus=workers * size, nodes=nodes or fewest
    )
