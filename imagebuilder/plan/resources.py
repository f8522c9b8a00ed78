"""What a deployment hands out: ports and GPUs."""

from __future__ import annotations

from collections import Counter
from typing import Any

from imagebuilder.common.yaml import fail
from imagebuilder.model.plan import Placeholder, PlannedPort
from imagebuilder.plan.recipe import schema
from imagebuilder.plan.recipe.scope import Scope, check_name

MAX_NODES = 1024
HIGHEST_PORT = 65535


def address(node: int) -> Placeholder:
    """Return the placeholder for a node's address, which is known only at launch."""
    return Placeholder("address", node)


def node_names(node: int) -> dict[str, Any]:
    """Return what expressions see as `node`, or as an entry of `nodes`."""
    return {"index": node, "address": address(node), "hostname": Placeholder("hostname", node)}


class Ports:
    """The named ports of a deployment: those that the recipe declares, and those of derived commands."""

    def __init__(self, declared: list[str] | dict[str, str | schema.Port], scope: Scope) -> None:
        self.table: dict[str, PlannedPort] = {}
        self.placeholders: dict[str, Placeholder] = {}
        if isinstance(declared, list):
            declared = dict.fromkeys(declared, "auto")
        for name, typed in declared.items():
            self._declare(name, _in_long_form(typed), scope)

    def _declare(self, name: str, port: schema.Port, scope: Scope) -> None:
        check_name(name, "port")
        self.reserve(str(name), scope.whole(port.count, "a port's count", most=1024))
        planned = self.table[name]
        planned.fixed = port.fixed
        if port.number is not None:
            highest_start = HIGHEST_PORT + 1 - planned.count
            planned.number = scope.whole(port.number, "a port", most=highest_start)
        elif port.fixed:
            fail(name, f"the port {name} is fixed, and has no `number`")

    def reserve(self, name: str, count: int = 1) -> Placeholder:
        """Reserve at least this many consecutive ports under a name, and return the first.

        The recipe may have given the name a number, which stays.
        """
        port = self.table.setdefault(name, PlannedPort(nodes=[]))
        port.count = max(port.count, count)
        return self.placeholders.setdefault(name, Placeholder("port", port=name))

    def at(self, name: str, offset: int, width: int = 1) -> Placeholder:
        """Return the port at this offset from a name's first, and reserve `width` ports from there."""
        self.reserve(name, offset + width)
        return Placeholder("port", port=name, offset=offset)

    def finished(self, nodes: int, declared: Any) -> dict[str, PlannedPort]:
        """Return the ports for the plan, and refuse two that are fixed at one number."""
        fixed: dict[int, str] = {}
        for name, port in self.table.items():
            # Every port is kept on every node, so that a name means one number throughout.
            port.nodes = list(range(nodes))
            if not (port.fixed and port.number):
                continue
            for number in range(port.number, port.number + port.count):
                owner = fixed.setdefault(number, name)
                if owner != name:
                    fail(declared, f"the ports {owner} and {name} are both fixed at {number}")
        return self.table


def _in_long_form(typed: str | schema.Port) -> schema.Port:
    if isinstance(typed, schema.Port):
        return typed
    if typed == "auto":
        return schema.Port()
    return schema.Port(number=typed)


class Gpus:
    """The GPUs of each node, which are handed out in order."""

    def __init__(self, per_node: int) -> None:
        self.per_node = per_node
        self.taken: Counter[int] = Counter()

    def free(self, node: int) -> int:
        """Return how many of a node's GPUs are not taken yet."""
        return self.per_node - self.taken[node]

    def take(self, node: int, count: int) -> list[int]:
        """Take the node's next GPUs, and return their numbers."""
        first = self.taken[node]
        self.taken[node] += count
        return list(range(first, first + count))
