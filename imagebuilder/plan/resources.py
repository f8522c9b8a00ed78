"""What a deployment hands out: ports and GPUs."""

from __future__ import annotations

from collections import Counter
from typing import Any

from imagebuilder.common.yaml import fail
from imagebuilder.model.plan import PlannedPort, Slot
from imagebuilder.plan.recipe import schema
from imagebuilder.plan.recipe.scope import Scope, check_name

MAX_NODES = 1024
HIGHEST_PORT = 65535


def address(node: int) -> Slot:
    return Slot("address", node)


def node_names(node: int) -> dict[str, Any]:
    return {"index": node, "address": address(node), "hostname": Slot("hostname", node)}


class Ports:
    def __init__(self, declared: list[str] | dict[str, str | schema.Port], scope: Scope) -> None:
        self.table: dict[str, PlannedPort] = {}
        self.slots: dict[str, Slot] = {}
        given = dict.fromkeys(declared, "auto") if isinstance(declared, list) else declared
        for name, typed in given.items():
            check_name(name, "port")
            port = typed if isinstance(typed, schema.Port) else schema.Port(number=None if typed == "auto" else typed)
            self.claim(str(name), scope.whole(port.count, "a port's count", most=1024))
            planned = self.table[name]
            planned.fixed = port.fixed
            if port.number is not None:
                planned.number = scope.whole(port.number, "a port", most=HIGHEST_PORT + 1 - planned.count)
            elif port.fixed:
                fail(name, f"the port {name} is fixed, and has no `number`")

    def claim(self, name: str, count: int = 1) -> Slot:
        """A port that a derived command needs. The recipe may have given it a number."""
        port = self.table.setdefault(name, PlannedPort(nodes=[]))
        port.count = max(port.count, count)
        return self.slots.setdefault(name, Slot("port", port=name))

    def at(self, name: str, offset: int, width: int = 1) -> Slot:
        self.claim(name, offset + width)
        return Slot("port", port=name, offset=offset)

    def finished(self, nodes: int, declared: Any) -> dict[str, PlannedPort]:
        """Every port is kept on every node, so that a name means one number throughout."""
        fixed: dict[int, str] = {}
        for name, port in self.table.items():
            port.nodes = list(range(nodes))
            for number in range(port.number, port.number + port.count) if port.number and port.fixed else ():
                if fixed.setdefault(number, name) != name:
                    fail(declared, f"the ports {fixed[number]} and {name} are both fixed at {number}")
        return self.table


class Gpus:
    def __init__(self, per_node: int) -> None:
        self.per_node = per_node
        self.taken: Counter[int] = Counter()

    def free(self, node: int) -> int:
        return self.per_node - self.taken[node]

    def take(self, node: int, count: int) -> list[int]:
        first = self.taken[node]
        self.taken[node] += count
        return list(range(first, first + count))
