"""Giving each named port of a deployment a number that is ours on all its nodes."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Iterator, Mapping, Sequence

from imagebuilder.model.errors import Unavailable
from imagebuilder.model.plan import Port
from imagebuilder.run.nodes import Node

# Below the range from which Linux gives outgoing connections their ports.
_FREE_CHOICE = range(20000, 32000)
_ATTEMPTS = 200


@contextlib.contextmanager
def claimed_ports(ports: Mapping[str, Port], nodes: Sequence[Node]) -> Iterator[dict[str, int]]:
    chosen: dict[str, int] = {}
    held: list[tuple[Node, list[int]]] = []
    try:
        for name, port in sorted(ports.items(), key=lambda item: (not item[1].fixed, item[1].number is None)):
            machines = list({nodes[index].facts.network: nodes[index] for index in port.nodes}.values())
            others = [] if port.fixed else random.SystemRandom().sample(_FREE_CHOICE, _ATTEMPTS)
            for first in [*filter(None, [port.number]), *others]:
                numbers = list(range(first, first + port.count))
                if _claim_on_all(machines, numbers):
                    held += [(node, numbers) for node in machines]
                    chosen[name] = first
                    break
            else:
                where = ", ".join(node.name for node in machines)
                wanted = f"{port.number}, which the recipe fixes for {name}, is in use" if port.fixed else None
                raise Unavailable(
                    f"port {wanted} on {where}" if wanted else f"no free port for {name} on {where}",
                    hint="whatever has it was left alone; wait for it, or let the recipe take any port",
                )
        yield chosen
    finally:
        for node, numbers in held:
            with contextlib.suppress(Unavailable):
                node.machine.release(numbers)


def _claim_on_all(nodes: Sequence[Node], numbers: list[int]) -> bool:
    for count, node in enumerate(nodes):
        if not node.machine.claim(numbers):
            for earlier in nodes[:count]:
                earlier.machine.release(numbers)
            return False
    return True
