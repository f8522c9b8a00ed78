"""Where an engine's workers go: their parallel sizes, checked and laid over nodes and GPUs."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from imagebuilder.common.yaml import fail
from imagebuilder.model.plan import Placeholder, PlannedPool
from imagebuilder.plan.recipe.schema import Engine, Role
from imagebuilder.plan.recipe.scope import Scope
from imagebuilder.plan.recipe.values import join
from imagebuilder.plan.resources import MAX_NODES, Gpus, Ports, address

CLIENT_PORT = "http"
"""What the benchmark talks to, on node 0: the router, Dynamo's frontend or the only worker."""
Given = TypeVar("Given", bound=Engine)


@dataclass
class Cluster(Generic[Given]):
    """The workers in their places. Commands, connectors and frontends are all derived from this."""

    engine: str
    given: Given
    scope: Scope
    ports: Ports
    workers: list[Worker]
    has_gpus: bool

    def of(self, role: str) -> list[Worker]:
        """Return the workers of a role."""
        return [worker for worker in self.workers if worker.role == role]

    @property
    def is_disaggregated(self) -> bool:
        """Whether prefill and decode have separate workers."""
        return "prefill" in self.given.roles

    def gpus_by_node(self) -> dict[int, list[int]]:
        """Return the GPUs that the workers use on each node."""
        found: dict[int, list[int]] = {}
        for worker in self.workers:
            for part in worker.parts:
                found.setdefault(part.node, []).extend(part.gpus)
        return found

    def visible(self, gpus: list[int]) -> list[int]:
        """Return the GPUs to give a process.

        With a CPU image the layout's numbers only count ranks.
        """
        if self.has_gpus:
            return gpus
        return []

    def api_port(self, worker: Worker) -> Placeholder:
        """Return the port of a worker's HTTP API."""
        if self.given.router is None:
            return self.ports.reserve(CLIENT_PORT)
        return self.ports.reserve(worker.port_name(self.engine))

    def url(self, worker: Worker) -> Any:
        """Return the address of a worker's HTTP API."""
        host: str | Placeholder = address(worker.head.node)
        last_node = self.workers[-1].parts[-1].node
        if last_node == 0:
            host = "localhost"
        return join("http://", host, ":", self.api_port(worker))


@dataclass
class NodeShare:
    """A worker's share of one node."""

    node: int
    gpus: list[int]
    seat: int
    """How many workers came to this node before it, so that they get different ports."""


@dataclass
class Worker:
    """One engine, which may span several nodes."""

    role: str
    given: Role
    pool: PlannedPool
    index: int
    parts: list[NodeShare] = field(default_factory=list)

    @property
    def head(self) -> NodeShare:
        """Its share of its first node, where its API is."""
        return self.parts[0]

    @property
    def local_dp(self) -> int:
        """How many of its data-parallel ranks each of its nodes has."""
        return max(self.pool.dp // len(self.parts), 1)

    def port_name(self, stem: str) -> str:
        """Return a name for one of its ports that no other worker on its first node has."""
        if self.head.seat == 0:
            return stem
        return f"{stem}_{self.head.seat}"


def lay_out(roles: dict[str, Role], scope: Scope, gpus: Gpus) -> list[Worker]:
    """Place the workers, which fill nodes in the order of their roles.

    A role that states `nodes` has them to itself, and its workers are spread evenly over them.
    """
    workers: list[Worker] = []
    seats: Counter[int] = Counter()
    node = 0
    for name, role in roles.items():
        pool = _pool(name, role, scope, gpus.per_node)
        worker_gpus = pool.gpus // pool.workers
        nodes_per_worker = math.ceil(worker_gpus / gpus.per_node)
        share = min(worker_gpus, gpus.per_node)
        workers_per_node = math.ceil(pool.workers / pool.nodes)
        has_own_nodes = role.nodes is not None

        if has_own_nodes and seats[node]:
            node += 1
        used_nodes = set()
        for index in range(pool.workers):
            worker = Worker(str(name), role, pool, index)
            for _ in range(nodes_per_worker):
                has_its_quota = has_own_nodes and seats[node] >= workers_per_node
                if gpus.free(node) < share or has_its_quota:
                    node += 1
                worker.parts.append(NodeShare(node, gpus.take(node, share), seats[node]))
                seats[node] += 1
                used_nodes.add(node)
            workers.append(worker)
        pool.nodes = len(used_nodes)
        if has_own_nodes:
            node += 1
    return workers


def _pool(name: str, role: Role, scope: Scope, per_node: int) -> PlannedPool:
    """Return a role's sizes, and refuse those that do not fit nodes of `per_node` GPUs."""
    workers = scope.whole(role.workers, "`workers`", most=MAX_NODES)
    tp = scope.whole(role.tp, "`tp`")
    pp = scope.whole(role.pp or "1", "`pp`")
    dcp = scope.whole(role.dcp, "`dcp`")
    nodes = None
    if role.nodes is not None:
        nodes = scope.whole(role.nodes, "`nodes`", most=MAX_NODES)

    rank_gpus = tp * pp
    if not per_node or (per_node % rank_gpus and rank_gpus % per_node):
        fitting = ", ".join(str(size) for size in range(1, per_node + 1) if per_node % size == 0)
        message = f"{name}: {_sizes(tp, pp)} does not divide a node's {per_node} GPUs"
        fail([role.tp, name], message, f"sizes that do: {fitting}")
    if tp % dcp:
        fail(role.dcp, f"{name}: dcp {dcp} does not divide tp {tp}")

    if scope.value(role.dp) != "auto":
        dp = scope.whole(role.dp, "`dp`")
    elif nodes is None:
        fail(role.dp, f"{name}: `dp: auto` fills the role's `nodes`, and it has none")
    else:
        dp, left_over = divmod(nodes * per_node, workers * rank_gpus)
        if left_over:
            message = f"{name}: {workers} × {_sizes(tp, pp)} does not divide the pool's {nodes * per_node} GPUs"
            fail(role.dp, message, "change `workers` or `nodes`")

    pool = PlannedPool(
        workers=workers,
        tp=tp,
        pp=pp,
        dp=dp,
        ep=1,
        dcp=dcp,
        pcp=1,
        gpus=workers * rank_gpus * dp,
        nodes=0,
    )
    pool.nodes = _nodes_for(name, role, pool, nodes, per_node)
    if scope.boolean(role.expert_parallel):
        pool.ep = tp * dp
    return pool


def _nodes_for(name: str, role: Role, pool: PlannedPool, stated: int | None, per_node: int) -> int:
    """Return how many nodes a pool takes, and refuse a `stated` number that it does not fit."""
    rank_gpus = pool.tp * pool.pp
    worker_gpus = rank_gpus * pool.dp
    spans_nodes = worker_gpus > per_node
    sizes = _sizes(pool.tp, pool.pp, pool.dp)
    if spans_nodes and worker_gpus % per_node:
        message = f"{name}: {sizes} is {worker_gpus} GPUs, which do not fill whole nodes of {per_node}"
        fail([role.dp, name], message)
    if rank_gpus > per_node and pool.dp > 1:
        message = f"{name}: with data parallelism, each rank ({rank_gpus} GPUs) must fit in a node of {per_node}"
        fail(role.dp, message)

    if spans_nodes:
        fewest = pool.gpus // per_node
    else:
        workers_per_node = per_node // worker_gpus
        fewest = math.ceil(pool.workers / workers_per_node)
    if fewest > MAX_NODES:
        fail(name, f"{name} needs {fewest} nodes, and the limit is {MAX_NODES}")
    if stated is None or stated == fewest:
        return fewest
    # More nodes than the fewest are allowed only where each gets the same number of whole workers.
    if stated < fewest or spans_nodes or pool.workers % stated:
        fail(
            role.nodes,
            f"{name}: {pool.workers} × {sizes} is {pool.gpus} GPUs, "
            f"which does not divide over the pool of {stated} × {per_node}",
            f"it fits {fewest}; `dp: auto` fills a pool",
        )
    return stated


def _sizes(tp: int, pp: int, dp: int = 1) -> str:
    """Describe a worker's sizes for a message, such as `tp 4 × dp 2`."""
    text = f"tp {tp}"
    if pp > 1:
        text += f" × pp {pp}"
    if dp > 1:
        text += f" × dp {dp}"
    return text
