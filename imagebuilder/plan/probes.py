"""Turning a recipe's `ready` into probes."""

from __future__ import annotations

from collections.abc import Collection

from imagebuilder.common.errors import suggest
from imagebuilder.common.yaml import fail
from imagebuilder.model.plan import AliveProbe, CommandProbe, CountProbe, HttpProbe, LogProbe, Probe, TcpProbe
from imagebuilder.plan.recipe.schema import Count, Ready
from imagebuilder.plan.recipe.scope import Scope
from imagebuilder.plan.recipe.values import as_list


def probes(given: Ready | list[Ready], ports: Collection[str], scope: Scope) -> list[Probe]:
    """Return a probe for each test of readiness. `ports` has the names that a test may use."""
    return [_probe(ready, ports, scope) for ready in as_list(given)]


def _probe(ready: Ready, ports: Collection[str], scope: Scope) -> Probe:
    _check_keys(ready)
    if ready.log:
        return LogProbe(scope.string(ready.log))
    if ready.alive:
        return AliveProbe(scope.number(ready.alive, "`alive`"))
    if ready.command:
        return CommandProbe(scope.words(ready.command))

    port = str(ready.port)
    if ready.port not in ports:
        fail(ready.port, f"{ready.port!r} is not the name of one of `ports`", suggest(port, ports))
    if ready.path is None:
        return TcpProbe(port)
    path = scope.string(ready.path)
    if not path.startswith("/") or not path.isprintable() or " " in path:
        fail(ready.path, f"{path!r} is not a path such as /health")
    if ready.count is None:
        return HttpProbe(port, path, scope.string(ready.contains or ""))
    if ready.contains:
        fail(ready.contains, "`contains` and `count` are two tests", "make `ready` a list")
    return _count_probe(port, path, ready.count, scope)


def _check_keys(ready: Ready) -> None:
    kinds = [kind for kind in (ready.port, ready.log, ready.alive, ready.command) if kind is not None]
    if len(kinds) != 1 or not kinds[0]:
        message = "a test of readiness takes one of `port`, `log`, `alive` and `command`"
        fail(ready, message, "for several, use a list")
    lacks_port = ready.path and not ready.port
    lacks_path = (ready.contains or ready.count) and not ready.path
    if lacks_port or lacks_path:
        fail(ready, "`contains` and `count` go with `path`, and `path` goes with `port`")


def _count_probe(port: str, path: str, count: Count, scope: Scope) -> CountProbe:
    where = {}
    for name, values in count.where.items():
        where[str(name)] = [scope.string(value) for value in as_list(values)]
    key = scope.string(count.key)
    return CountProbe(port, path, key, where, scope.whole(count.at_least, "`at-least`"))
