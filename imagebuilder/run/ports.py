"""Giving each named port of a deployment a number that is ours on all of its nodes."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Iterator, Mapping, Sequence

from imagebuilder.common.errors import Unavailable
from imagebuilder.model.plan import PlannedPort
from imagebuilder.run.node import Node

# Below the range from which Linux gives outgoing connections their ports.
_FREE_CHOICE = range(20000, 32000)
_ATTEMPTS = 200


@contextlib.contextmanager
def reserved_ports(ports: Mapping[str, PlannedPort], nodes: Sequence[Node]) -> Iterator[dict[str, int]]:
    """Reserve the ports for as long as the block lasts, and yield the first number of each."""
    chosen: dict[str, int] = {}
    held: list[tuple[Node, list[int]]] = []
    try:
        for name in sorted(ports, key=lambda name: _freedom(ports[name])):
            port = ports[name]
            owners = _one_for_each_network([nodes[index] for index in port.nodes])
            first = _reserve(name, port, owners)
            held += [(node, _numbers(first, port)) for node in owners]
            chosen[name] = first
        yield chosen
    finally:
        for node, numbers in held:
            with contextlib.suppress(Unavailable):
                node.machine.release_ports(numbers)


def _freedom(port: PlannedPort) -> tuple[bool, bool]:
    """Sort fixed ports first and preferred ones next, so that no random choice takes theirs."""
    return not port.fixed, port.number is None


def _one_for_each_network(nodes: list[Node]) -> list[Node]:
    """Nodes that share their ports would refuse each other a reservation."""
    by_network = {node.facts.network: node for node in nodes}
    return list(by_network.values())


def _numbers(first: int, port: PlannedPort) -> list[int]:
    return list(range(first, first + port.count))


def _reserve(name: str, port: PlannedPort, nodes: Sequence[Node]) -> int:
    """Reserve the port's own number if it is free, or else any, and return the number."""
    candidates = []
    if port.number:
        candidates.append(port.number)
    if not port.fixed:
        candidates += random.SystemRandom().sample(_FREE_CHOICE, _ATTEMPTS)
    for first in candidates:
        if _reserve_on_all(nodes, _numbers(first, port)):
            return first

    where = ", ".join(node.name for node in nodes)
    hint = "whatever has it was left alone; wait for it, or let the recipe take any port"
    if port.fixed:
        raise Unavailable(f"port {port.number}, which the recipe fixes for {name}, is in use on {where}", hint=hint)
    raise Unavailable(f"no free port for {name} on {where}", hint=hint)


def _reserve_on_all(nodes: Sequence[Node], numbers: list[int]) -> bool:
    """Reserve the numbers on every node, or on none."""
    for count, node in enumerate(nodes):
        if not node.machine.reserve_ports(numbers):
            for earlier in nodes[:count]:
                earlier.machine.release_ports(numbers)
            return False
    return True
