"""Writing a plan out for people: everything that will run, and where each variable came from."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from typing import NamedTuple

from imagebuilder.model import plan as model
from imagebuilder.model.plan import Cell, Deployment, Plan, Process, Text, shown

WIDTH = 116
_INDENT = " " * len("    env   ")
_FEW_VARIABLES = 3  # So few are repeated, rather than referred to.
_NEEDS_NO_QUOTES = re.compile(r"[\w@%+=:,./-]+")


def render_plan(plan: Plan) -> str:
    """Return the text that `run --dry-run` prints."""
    first_round = [deployment for deployment in plan.deployments if deployment.cells[0].repeat == 1]
    cells = sum(len(deployment.cells) for deployment in first_round)
    title = f"recipe {plan.recipe}: {_counted(cells, 'cell')} on {_counted(plan.nodes, 'node')}"
    if plan.gpus_per_node:
        title += f", {_counted(plan.gpus_per_node, 'GPU')} each"
    lines = [title]
    if plan.description:
        lines.append(f"  {plan.description}")

    for name, image in plan.images.items():
        built_for = filter(None, (image.hardware, image.platform, image.gpu_arch))
        lines.append(f"image {name}: {', '.join(built_for)}")
        lines += [f"  {variable}={_quoted(value)}  (image)" for variable, value in image.env.items()]
    renderer = _Renderer()
    for deployment in first_round or plan.deployments:
        lines += renderer.deployment(deployment)
    if plan.repeats > 1:
        lines += ["", f"all of this runs {plan.repeats} times, each time on fresh servers"]

    notes = [f"note: {note}" for note in (*plan.notes, *plan.unchecked)]
    notes += [f"a run needs {note}" for note in plan.lacking]
    if notes:
        lines += ["", *notes]
    return "\n".join(lines)


class _ShownEnvironment(NamedTuple):
    """An environment that has been written out, and the process that it was written for."""

    label: str
    variables: dict[str, model.Variable]

    def count_shared_with(self, env: dict[str, model.Variable]) -> int:
        return sum(1 for name, variable in env.items() if self.variables.get(name) == variable)


class _Renderer:
    """Writes an environment out once.

    A later process that has much of it shows only what differs.
    """

    def __init__(self) -> None:
        self.environments: dict[str, _ShownEnvironment] = {}

    def deployment(self, deployment: Deployment) -> Iterator[str]:
        if deployment.services or deployment.ports:
            heading = f"services for {deployment.name}"
            if len(deployment.cells) > 1:
                heading += f" and {_counted(len(deployment.cells) - 1, 'more cell')}"
            yield ""
            yield heading
        if deployment.ports:
            ports = [_port(name, port) for name, port in deployment.ports.items()]
            yield from _wrapped("  ports ", ports, ", ")
        for service in deployment.services:
            yield from self._process(service, deployment.name)
        for cell in deployment.cells:
            yield ""
            yield _heading(cell)
            if cell.warmup:
                yield from self._process(cell.warmup, cell.name)
            yield from self._process(cell.benchmark, cell.name)

    def _process(self, process: Process, place: str) -> Iterator[str]:
        heading = f"  {process.name}: {process.target}, node {process.node}"
        if process.gpus:
            heading += f", GPU {_span(process.gpus)}"
        yield heading
        if process.after:
            yield from _wrapped("    after ", process.after, ", ")
        yield from _wrapped("    run   ", _options_together(process.argv), " ")
        for probe in process.ready:
            yield f"    ready {_probe(probe)}"
        if process.timeout is not None:
            yield f"    limit {process.timeout:g} s"
        if process.workdir:
            yield f"    in    {process.workdir}"
        yield from _files(process)
        label = "    env   "
        for line in self._environment(process, place):
            yield label + line
            label = _INDENT

    def _environment(self, process: Process, place: str) -> Iterator[str]:
        env = process.env
        closest = self._closest_to(env)
        already_shown = {}
        if closest and closest.count_shared_with(env) > _FEW_VARIABLES:
            already_shown = closest.variables
            if already_shown == env:
                yield f"as for {closest.label}"
            else:
                yield f"as for {closest.label}, with:"
        # One is kept for each role and set of names, or a large sweep would compare each with all.
        key = f"{process.role} {list(env)}"
        self.environments.setdefault(key, _ShownEnvironment(f"{process.name} of {place}", env))

        for name, variable in env.items():
            if already_shown.get(name) != variable:
                yield f"{name}={_quoted(variable.value)}  ({_origin(variable)})"
        for name in process.secrets:
            yield f"{name}  (a secret, passed by name)"

    def _closest_to(self, env: dict[str, model.Variable]) -> _ShownEnvironment | None:
        """Return the earlier environment that shares most with this one, and has no name that it lacks."""
        subsets = (each for each in self.environments.values() if each.variables.keys() <= env.keys())
        return max(subsets, key=lambda each: each.count_shared_with(env), default=None)


def _files(process: Process) -> Iterator[str]:
    for mount in process.mounts:
        line = f"    mount {mount.source} at {mount.destination}"
        if mount.writable:
            line += ", writable"
        if "@" in mount.model:
            line += f", as {mount.model}"
        yield line
    for script in process.scripts:
        yield f"    mount {script.destination} ({script.sha256})"
    for cache in process.caches:
        yield f"    cache {cache.destination}, of this image and the role {cache.role}"
    for file in process.files:
        content = shown(file.content).rstrip("\n").replace("\n", "\n" + _INDENT)
        yield f"    file  {file.destination}: {content}"


def _origin(variable: model.Variable) -> str:
    text: str = variable.origin
    if variable.where:
        text += f" {variable.where}"
    if variable.overrides:
        text += f"; over {', '.join(variable.overrides)}"
    return text


def _heading(cell: Cell) -> str:
    facts = [f"{name}={value}" for name, value in cell.point.items()]
    if cell.labels.gpus:
        facts.append(_counted(cell.labels.gpus, "GPU"))
    if cell.metrics:
        facts.append(f"metrics {cell.metrics.format}")
    if not facts:
        return f"cell {cell.name}"
    return f"cell {cell.name}: {', '.join(facts)}"


def _port(name: str, port: model.PlannedPort) -> str:
    if port.number is None:
        text = f"{name}=any"
    elif port.fixed:
        text = f"{name}={port.number}"
    else:
        text = f"{name}={port.number} if free"
    if port.count > 1:
        text += f" (×{port.count})"
    return text


def _probe(probe: model.Probe) -> str:
    match probe:
        case model.HttpProbe() if probe.contains:
            return f"GET <port.{probe.port}>{probe.path} holds {probe.contains!r}"
        case model.HttpProbe():
            return f"GET <port.{probe.port}>{probe.path}"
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
    """Quote a word as for a shell. The brackets around a placeholder are no reason to."""
    if isinstance(text, str):
        typed = text
    else:
        typed = "".join(part if isinstance(part, str) else "_" for part in text)
    if _NEEDS_NO_QUOTES.fullmatch(typed):
        return shown(text)
    return shlex.quote(shown(text))


def _options_together(argv: list[Text]) -> list[str]:
    """Join each option with its value, so that a line never ends between the two."""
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
    first, last = numbers[0], numbers[-1]
    if len(numbers) > 2 and numbers == list(range(first, last + 1)):
        return f"{first}-{last}"
    return ",".join(map(str, numbers))


def _counted(count: int, noun: str) -> str:
    if count == 1:
        return f"1 {noun}"
    return f"{count} {noun}s"
