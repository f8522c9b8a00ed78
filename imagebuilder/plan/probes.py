"""A recipe's `ready`, as probes."""

from __future__ import annotations

from collections.abc import Collection

from imagebuilder.common.errors import suggest
from imagebuilder.common.yaml import fail
from imagebuilder.model.plan import AliveProbe, CommandProbe, CountProbe, HttpProbe, LogProbe, Probe, TcpProbe
from imagebuilder.plan.recipe.schema import Ready
from imagebuilder.plan.recipe.scope import Scope


def probes(given: Ready | list[Ready], ports: Collection[str], scope: Scope) -> list[Probe]:
    return [_probe(ready, ports, scope) for ready in (given if isinstance(given, list) else [given])]


def _probe(ready: Ready, ports: Collection[str], scope: Scope) -> Probe:
    kinds = [kind for kind in (ready.port, ready.log, ready.alive, ready.command) if kind is not None]
    if len(kinds) != 1 or not kinds[0]:
        fail(ready, "a test of readiness takes one of `port`, `log`, `alive` and `command`", "for several, use a list")
    if (ready.path and not ready.port) or ((ready.contains or ready.count) and not ready.path):
        fail(ready, "`contains` and `count` go with `path`, and `path` goes with `port`")
    if ready.log:
        return LogProbe(scope.string(ready.log))
    if ready.alive:
        return AliveProbe(scope.number(ready.alive, "`alive`"))
    if ready.command:
        return CommandProbe(scope.words(ready.command))
    if ready.port not in ports:
        fail(ready.port, f"{ready.port!r} is not the name of one of `ports`", suggest(str(ready.port), ports))
    port = str(ready.port)
    if ready.path is None:
        return TcpProbe(port)
    path = scope.string(ready.path)
    if not path.startswith("/") or not path.isprintable() or " " in path:
        fail(ready.path, f"{path!r} is not a path such as /health")
    if ready.count is None:
        return HttpProbe(port, path, scope.string(ready.contains or ""))
    if ready.contains:
        fail(ready.contains, "`contains` and `count` are two tests", "make `ready` a list")
    where = {
        str(name): [scope.string(value) for value in (values if isinstance(values, list) else [values])]
        for name, values in ready.count.where.items()
    }
    return CountProbe(port, path, scope.string(ready.count.key), where, scope.whole(ready.count.at_least, "`at-least`"))
