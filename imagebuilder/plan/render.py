"""A plan for people: everything that will run, and where each variable came from."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator

from imagebuilder.model import plan as model
from imagebuilder.model.plan import Cell, Deployment, Plan, Process, Text, shown

WIDTH = 116
_NEEDS_NO_QUOTES = re.compile(r"[\w@%+=:,./-]+")


def render_plan(plan: Plan) -> str:
    cells = sum(len(deployment.cells) for deployment in plan.deployments)
    size = f"{_counted(cells, 'cell')} on {_counted(plan.nodes, 'node')}"
    lines = [
        f"recipe {plan.recipe}: {size}" + f", {_counted(plan.gpus_per_node, 'GPU')} each" * bool(plan.gpus_per_node)
    ]
    lines += [f"  {plan.description}"] * bool(plan.description)
    for name, image in plan.images.items():
        lines.append(f"image {name}: {image.hardware}, {image.platform}")
        lines += [f"  {variable}={_quoted(value)}  (image)" for variable, value in image.env.items()]
    renderer = _Renderer()
    for deployment in plan.deployments:
        lines += renderer.deployment(deployment)
    notes = [f"note: {note}" for note in (*plan.notes, *plan.unchecked)]
    notes += [f"a run needs {note}" for note in plan.lacking]
    return "\n".join([*lines, *([""] * bool(notes)), *notes])


class _Renderer:
    """An environment is written out once; a later process that has much of it shows only what differs."""

    def __init__(self) -> None:
        self.environments: dict[str, tuple[str, dict[str, model.Variable]]] = {}

    def deployment(self, deployment: Deployment) -> Iterator[str]:
        if deployment.services or deployment.ports:
            shared = f" and {_counted(len(deployment.cells) - 1, 'more cell')}" * (len(deployment.cells) > 1)
            yield ""
            yield f"services for {deployment.name}{shared}"
        if deployment.ports:
            yield from _wrapped("  ports ", [_port(name, port) for name, port in deployment.ports.items()], ", ")
        for service in deployment.services:
            yield from self._process(service, deployment.name)
        for cell in deployment.cells:
            yield ""
            yield _heading(cell)
            for process in filter(None, (cell.warmup, cell.benchmark)):
                yield from self._process(process, cell.name)

    def _process(self, process: Process, place: str) -> Iterator[str]:
        gpus = f", GPU {_span(process.gpus)}" if process.gpus else ""
        yield f"  {process.name}: {process.target}, node {process.node}{gpus}"
        if process.after:
            yield from _wrapped("    after ", process.after, ", ")
        yield from _wrapped("    run   ", _options_together(process.argv), " ")
        for probe in process.ready:
            yield f"    ready {_probe(probe)}"
        if process.timeout is not None:
            yield f"    limit {process.timeout:g} s"
        if process.workdir:
            yield f"    in    {process.workdir}"
        for mount in process.mounts:
            yield f"    mount {mount.source} at {mount.destination}{', writable' * mount.writable}"
        for script in process.scripts:
            yield f"    mount {script.destination} ({script.sha256})"
        for cache in process.caches:
            yield f"    cache {cache.destination}, of this image and the role {cache.role}"
        for file in process.files:
            yield f"    file  {file.destination}: " + shown(file.content).rstrip("\n").replace("\n", "\n          ")
        for position, line in enumerate(self._environment(process, place)):
            yield f"{' ' * 10 if position else '    env   '}{line}"

    def _environment(self, process: Process, place: str) -> Iterator[str]:
        def common(earlier: dict[str, model.Variable]) -> int:
            return sum(earlier.get(name) == variable for name, variable in process.env.items())

        others = (other for other in self.environments.values() if other[1].keys() <= process.env.keys())
        label, earlier = max(others, key=lambda other: common(other[1]), default=("", {}))
        if common(earlier) > 3:
            yield f"as for {label}" + ", with:" * (earlier != process.env)
        else:
            earlier = {}
        self.environments.setdefault(f"{process.role} {list(process.env)}", (f"{process.name} of {place}", process.env))
        for name, variable in process.env.items():
            if earlier.get(name) != variable:
                origin = " ".join(filter(None, (variable.origin, variable.where)))
                hidden = f"; over {', '.join(variable.overrides)}" * bool(variable.overrides)
                yield f"{name}={_quoted(variable.value)}  ({origin}{hidden})"
        for name in process.secrets:
            yield f"{name}  (a secret, passed by name)"


def _heading(cell: Cell) -> str:
    facts = [f"{name}={value}" for name, value in cell.point.items()]
    facts += [_counted(cell.labels.gpus, "GPU")] * bool(cell.labels.gpus)
    facts += [f"metrics {cell.metrics.format}"] if cell.metrics else []
    return f"cell {cell.name}" + f": {', '.join(facts)}" * bool(facts)


def _port(name: str, port: model.PlannedPort) -> str:
    number = "any" if port.number is None else f"{port.number}{'' if port.fixed else ' if free'}"
    return f"{name}={number}" + f" (×{port.count})" * (port.count > 1)


def _probe(probe: model.Probe) -> str:
    match probe:
        case model.HttpProbe():
            return f"GET <port.{probe.port}>{probe.path}" + f" holds {probe.contains!r}" * bool(probe.contains)
        case model.TcpProbe():
            return f"<port.{probe.port}> accepts connections"
        case model.LogProbe():
            return f"its log has {probe.text!r}"
        case model.AliveProbe():
            return f"alive after {probe.seconds:g} s"
        case model.CommandProbe():
            return f"{' '.join(map(_quoted, probe.argv))} exits 0"
        case model.CountProbe():
            where = "".join(f", {field} = {' or '.join(values)}" for field, values in probe.where.items())
            return f"GET <port.{probe.port}>{probe.path} lists {probe.at_least} in {probe.key}{where}"


def _quoted(text: Text) -> str:
    typed = text if isinstance(text, str) else "".join(piece if isinstance(piece, str) else "_" for piece in text)
    return shown(text) if _NEEDS_NO_QUOTES.fullmatch(typed) else shlex.quote(shown(text))


def _options_together(argv: list[Text]) -> list[str]:
    """So that a line never ends between an option and its value."""
    groups: list[str] = []
    for word in map(_quoted, argv):
        if groups and groups[-1].startswith("-") and not word.startswith("-"):
            groups[-1] += f" {word}"
        else:
            groups.append(word)
    return groups


def _wrapped(label: str, items: list[str], separator: str) -> Iterator[str]:
    line = label + items[0]
    for item in items[1:]:
        if len(line) + len(separator) + len(item) > WIDTH:
            yield line + separator.rstrip()
            line = " " * len(label) + item
        else:
            line += separator + item
    yield line


def _span(numbers: list[int]) -> str:
    is_run = len(numbers) > 2 and numbers == list(range(numbers[0], numbers[-1] + 1))
    return f"{numbers[0]}-{numbers[-1]}" if is_run else ",".join(map(str, numbers))


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
