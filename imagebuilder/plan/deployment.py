"""The general layer: one point of a recipe as services on nodes, in order, and a benchmark."""

from __future__ import annotations

import graphlib
import re
from typing import Any

from imagebuilder.common.errors import suggest
from imagebuilder.common.yaml import fail, where_of
from imagebuilder.model.plan import (
    RESULTS_FOLDER,
    Cell,
    Deployment,
    ExpectedMetrics,
    Labels,
    Mount,
    Process,
    Script,
    Slot,
)
from imagebuilder.plan.host_files import MODEL_FOLDER
from imagebuilder.plan.known_clients import client_of, has_option, least_tokens
from imagebuilder.plan.processes import GENERATED_FOLDER, ProcessMaker, Surroundings
from imagebuilder.plan.recipe.schema import Benchmark, Service, Settings
from imagebuilder.plan.recipe.scope import Scope, check_name
from imagebuilder.plan.recipe.sweep import Point
from imagebuilder.plan.resources import MAX_NODES, Gpus, Ports, node_names
from imagebuilder.plan.templates import ProcessTemplate
from imagebuilder.plan.vllm.commands import VllmLayer

GPUS_PER_NODE = 8
READY_SECONDS = 600.0
_SERVICE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,39}")
_WHOLE_LABELS = ("concurrency", "isl", "osl")
_TEXT_LABELS = ("model", "model-prefix", "precision", "framework", "spec-decoding")


def deploy(point: Point, surroundings: Surroundings) -> tuple[Deployment, int]:
    """Also how many values that took."""
    expansion = _Expansion(point, surroundings)
    return expansion.deployment(), expansion.scope.values_made


class _Expansion:
    def __init__(self, point: Point, surroundings: Surroundings) -> None:
        self.point = point
        self.body = point.body
        self.surroundings = surroundings
        names = {"arm": point.arm, "results": RESULTS_FOLDER, "files": GENERATED_FOLDER, "run": Slot("run")}
        self.scope = Scope(point.variables, names)
        self.labels = Labels()
        self.gpus = Gpus(self._gpus_per_node())
        self.ports = Ports(self.body.ports, self.scope)
        self.scope.names["port"] = self.ports.slots
        self.maker = ProcessMaker(surroundings, self.body, self.scope, self.ports, self._scripts(), self._weights())

    def deployment(self) -> Deployment:
        body, images = self.body, self.surroundings.images
        image = images.get(self.scope.string(body.target), body.target)
        for name, wanted in body.requires.items():
            images.check_requirement(image, name, self.scope.string(wanted))
        drafts = []
        if body.vllm:
            drafts = VllmLayer(body, self.scope, self.ports, self.gpus, self.labels, images).drafts()
        nodes = self._node_count(drafts)
        self.scope.names["nodes"] = [node_names(node) for node in range(nodes)]
        for name, service in body.services.items():
            drafts += self._service(name, service, nodes)
        services = _in_order(drafts, [self.maker.make(draft) for draft in drafts])
        cell = self._cell(body.benchmark)
        self._label([*services, cell.benchmark], nodes)
        self._check_platforms([*services, cell.benchmark])
        ports = self.ports.finished(nodes, body.ports)
        return Deployment(name=cell.name, nodes=nodes, ports=ports, services=services, cells=[cell])

    def _gpus_per_node(self) -> int:
        of_site = self.surroundings.host.site.gpus_per_node
        if self.body.gpus_per_node is None:
            return GPUS_PER_NODE if of_site is None else of_site
        return self.scope.whole(self.body.gpus_per_node, "`gpus-per-node`", least=0, most=128)

    def _scripts(self) -> list[Script]:
        for name in self.body.scripts:
            check_name(name, "script")
        scripts = {str(name): self.surroundings.host.script(path) for name, path in self.body.scripts.items()}
        self.scope.names["scripts"] = {name: script.destination for name, script in scripts.items()}
        return list({script.destination: script for script in scripts.values()}.values())

    def _weights(self) -> list[Mount]:
        host, model, mounts = self.surroundings.host, self.body.model, []
        if model:
            name = self.labels.model = self.scope.string(model.name)
            path = self.scope.string(model.path or MODEL_FOLDER)
            served_as = self.scope.string(model.served_as or name)
            self.scope.names["model"] = {"name": name, "served_as": served_as, "path": path}
            mounts += [] if model.path else host.weights(name, path)
        paths = self.scope.names["models"] = {}
        for key, name in self.body.models.items():
            check_name(key, "model")
            paths[str(key)] = f"/models/{key}"
            mounts += host.weights(self.scope.string(name), paths[key])
        return mounts

    def _nodes_of(self, typed: str | list[str], nodes: int) -> list[int]:
        value = self.scope.value(typed)
        if value == "all":
            return list(range(nodes))
        listed = typed if isinstance(typed, list) else value if isinstance(value, list) else [typed]
        chosen = [self.scope.whole(node, "a node's number", least=0, most=MAX_NODES - 1) for node in listed]
        if not chosen or len(set(chosen)) < len(chosen):
            fail(typed, "`node` must name at least one node, and each only once")
        return chosen

    def _node_count(self, drafts: list[ProcessTemplate]) -> int:
        placed: list[Service | Benchmark] = [*self.body.services.values(), self.body.benchmark]
        used = [draft.node for draft in drafts] + [node for one in placed for node in self._nodes_of(one.node, 1)]
        if self.body.nodes is None:
            return max(used) + 1
        declared = self.scope.whole(self.body.nodes, "`nodes`", most=MAX_NODES)
        if declared <= max(used):
            fail(
                self.body.nodes, f"`nodes` is {declared}, and the processes need {max(used) + 1}", "nodes count from 0"
            )
        return declared

    def _take_gpus(self, name: str, typed: str, node: int) -> list[int]:
        if self.scope.value(typed) == "all":
            return list(range(self.gpus.per_node))
        count = self.scope.whole(typed, "`gpus`", least=0)
        if count > self.gpus.free(node):
            message = f"{name} asks for {count} GPUs, and node {node} has {self.gpus.free(node)} of"
            fail(typed, f"{message} {self.gpus.per_node} left", "use another node, or `gpus: all` to share them")
        return self.gpus.take(node, count)

    def _service(self, name: str, service: Service, nodes: int) -> list[ProcessTemplate]:
        if not _SERVICE_NAME.fullmatch(name):
            fail(name, f"{name!r} cannot name a service", "use up to 40 letters, digits, dots, dashes and underscores")
        chosen = self._nodes_of(service.node, nodes)
        return [
            ProcessTemplate(
                name=f"{name}-{node}" if len(chosen) > 1 else str(name),
                role=str(name),
                command=service.command,
                settings=[service],
                node=node,
                gpus=self._take_gpus(name, service.gpus, node),
            )
            for node in chosen
        ]

    def _cell(self, benchmark: Benchmark) -> Cell:
        node = self.scope.whole(benchmark.node, "a node's number", least=0, most=MAX_NODES - 1)
        gpus = self._take_gpus("the benchmark", benchmark.gpus, node)

        def process(name: str, *settings: Settings) -> Process:
            command = benchmark.command
            draft = ProcessTemplate(
                name=name, role="benchmark", command=command, settings=[*settings], node=node, gpus=gpus
            )
            return self.maker.make(draft)

        measured = process("benchmark", benchmark)
        max_failed = self.scope.number(benchmark.max_failed, "`max-failed`", most=1)
        metrics = None
        if benchmark.metrics:
            _ask_for_details(measured, benchmark)
            least = least_tokens(measured.argv)
            metrics = ExpectedMetrics(format=benchmark.metrics, max_failed=max_failed, least_tokens=least)
        elif where_of(benchmark.max_failed) and max_failed:
            fail(benchmark.max_failed, "without `metrics`, no failed request is counted", "name the client's format")
        return Cell(
            name=self.point.name,
            arm=self.point.arm,
            point=self.point.swept,
            labels=self.labels,
            warmup=None if benchmark.warmup is None else process("warmup", benchmark, Settings(flags=benchmark.warmup)),
            benchmark=measured,
            metrics=metrics,
        )

    def _label(self, processes: list[Process], nodes: int) -> None:
        labels, images = self.labels, self.surroundings.images
        labels.nodes = nodes
        labels.gpus = len({(process.node, gpu) for process in processes for gpu in process.gpus})
        measured = next((process.target for process in processes if process.gpus), None)
        labels.hardware = images.get(measured or self.scope.string(self.body.target)).planned.hardware
        given: dict[str, Any] = {name: self.point.variables.get(name) for name in _WHOLE_LABELS}
        for name, typed in given.items():
            if typed is not None and re.fullmatch("[0-9]{1,12}", text := str(self.scope.text(typed))):
                setattr(labels, name, int(text))
        for name, typed in self.body.about.items():
            if name == "hardware":
                fail(name, "`hardware` is no label to give: a result names the GPUs that its nodes have")
            if name in _WHOLE_LABELS:
                setattr(labels, name, self.scope.whole(typed, name, most=10**12))
            elif name in _TEXT_LABELS:
                setattr(labels, name.replace("-", "_"), self.scope.string(typed))
            else:
                labels.other[str(name)] = self.scope.string(typed)

    def _check_platforms(self, processes: list[Process]) -> None:
        images = self.surroundings.images
        platforms: dict[int, Process] = {}
        for process in processes:
            first = platforms.setdefault(process.node, process)
            one, other = (images.get(each.target).planned.platform for each in (first, process))
            if one != other:
                message = f"node {process.node} cannot run both {first.target} ({one}) and {process.target} ({other})"
                fail(self.body.target, message, "set `platform` in one of the targets")


def _ask_for_details(process: Process, benchmark: Benchmark) -> None:
    """Only a summary that lists each request shows which of them were empty. The recipe's own `flags` win."""
    client = client_of(process.argv)
    if client and client.details and client.details not in benchmark.flags:
        process.argv += [] if has_option(process.argv, client.details) else [f"--{client.details}"]


def _in_order(drafts: list[ProcessTemplate], processes: list[Process]) -> list[Process]:
    """With `after` as the names of processes, and each service after those that it waits for."""
    by_name: dict[str, Process] = {}
    groups: dict[str, list[str]] = {}
    for draft, process in zip(drafts, processes, strict=True):
        if draft.name in by_name or draft.name in ("benchmark", "warmup"):
            fail(draft.command, f"another process is already named {draft.name}", "rename the service")
        by_name[draft.name] = process
        for group in {draft.name, draft.role, *draft.groups}:
            groups.setdefault(group, []).append(draft.name)
    for draft, process in zip(drafts, processes, strict=True):
        given = draft.setting("after")
        for name in (*draft.waits_for, *(draft.after if given is None else given)):
            if name not in groups:
                fail(name, f"{draft.name} waits for {name!r}, which is no service", suggest(name, groups))
            process.after += groups[name]
        process.after = list(dict.fromkeys(process.after))
        if process.ready and process.timeout is None:
            waits = (getattr(probe, "seconds", 0) for probe in process.ready)
            process.timeout = READY_SECONDS + max(waits)
    try:
        order = graphlib.TopologicalSorter({name: process.after for name, process in by_name.items()}).static_order()
        return [by_name[name] for name in order]
    except graphlib.CycleError as error:
        circle = error.args[1]
        blamed = [draft.setting("after") for draft in drafts if draft.name in circle]
        fail(blamed, f"`after` goes in a circle: {' → '.join(reversed(circle))}")
