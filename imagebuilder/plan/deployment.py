"""Expanding one point of a recipe into a deployment: services on nodes, in order, and a benchmark."""

from __future__ import annotations

import graphlib
import re

from imagebuilder.common.errors import suggest
from imagebuilder.common.yaml import fail, where_of
from imagebuilder.model.plan import (
    RESULTS_FOLDER,
    Cell,
    Deployment,
    ExpectedMetrics,
    Labels,
    Mount,
    Placeholder,
    Process,
    Script,
)
from imagebuilder.plan.engines.known import section_of
from imagebuilder.plan.host_files import MODEL_FOLDER
from imagebuilder.plan.known_clients import client_of, has_option, least_tokens
from imagebuilder.plan.processes import GENERATED_FOLDER, ProcessMaker, Surroundings
from imagebuilder.plan.recipe.schema import Benchmark, Service, Settings
from imagebuilder.plan.recipe.scope import Scope, check_name
from imagebuilder.plan.recipe.sweep import Point
from imagebuilder.plan.resources import MAX_NODES, Gpus, Ports, node_names
from imagebuilder.plan.templates import ProcessTemplate
from imagebuilder.plan.weights import further_model, model_ref

GPUS_PER_NODE = 8
READY_SECONDS = 600.0
_SERVICE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,39}")
_WHOLE_LABELS = ("concurrency", "isl", "osl")
_TEXT_LABELS = ("model", "model-prefix", "precision", "framework", "spec-decoding")


def expand_point(point: Point, surroundings: Surroundings) -> tuple[Deployment, int]:
    """Return the point's deployment, and how many values it took to write it out."""
    expansion = _Expansion(point, surroundings)
    return expansion.deployment(), expansion.scope.values_made


class _Expansion:
    """One point being expanded. Each step adds to the scope the names that later steps may use."""

    def __init__(self, point: Point, surroundings: Surroundings) -> None:
        self.point = point
        self.body = point.body
        self.surroundings = surroundings
        self.images = surroundings.images
        names = {
            "arm": point.arm,
            "results": RESULTS_FOLDER,
            "files": GENERATED_FOLDER,
            "run": Placeholder("run"),
        }
        self.scope = Scope(point.variables, names)
        self.labels = Labels()
        self.gpus = Gpus(self._gpus_per_node())
        self.ports = Ports(self.body.ports, self.scope)
        self.scope.names["port"] = self.ports.placeholders
        scripts = self._scripts()
        weights = [*self._main_weights(), *self._further_weights()]
        self.maker = ProcessMaker(surroundings, self.body, self.scope, self.ports, scripts, weights)

    def deployment(self) -> Deployment:
        """Return the deployment, with its one cell."""
        body = self.body
        image = self.images.get(self.scope.string(body.target), body.target)
        for name, wanted in body.requires.items():
            self.images.check_requirement(image, name, self.scope.string(wanted))

        templates = []
        if kind := section_of(body):
            section = kind(getattr(body, kind.name), body, self.scope, self.ports, self.gpus, self.images)
            templates = section.expand(self.labels)
        nodes = self._node_count(templates)
        self.scope.names["nodes"] = [node_names(node) for node in range(nodes)]
        for name, service in body.services.items():
            templates += self._service_templates(name, service, nodes)

        services = _in_start_order(templates, [self.maker.make(template) for template in templates])
        cell = self._cell(body.benchmark)
        processes = [*services, cell.benchmark]
        self._label_hardware(processes, nodes)
        self._label_workload()
        self._check_platforms(processes)
        ports = self.ports.finished(nodes, body.ports)
        return Deployment(name=cell.name, nodes=nodes, ports=ports, services=services, cells=[cell])

    def _gpus_per_node(self) -> int:
        if self.body.gpus_per_node is not None:
            return self.scope.whole(self.body.gpus_per_node, "`gpus-per-node`", least=0, most=128)
        site = self.surroundings.host.site
        if site.gpus_per_node is not None:
            return site.gpus_per_node
        return GPUS_PER_NODE

    def _scripts(self) -> list[Script]:
        """Return the scripts to mount, and define `scripts` for expressions."""
        host = self.surroundings.host
        for name in self.body.scripts:
            check_name(name, "script")
        scripts = {str(name): host.script(path) for name, path in self.body.scripts.items()}
        self.scope.names["scripts"] = {name: script.destination for name, script in scripts.items()}
        # Two names may stand for one file, which is mounted once.
        by_destination = {file.destination: file for script in scripts.values() for file in script.files}
        return list(by_destination.values())

    def _main_weights(self) -> list[Mount]:
        """Return the mount of the recipe's `model`, and define `model` for expressions."""
        model = self.body.model
        if model is None:
            return []
        name = self.scope.string(model.name)
        path = self.scope.string(model.path or MODEL_FOLDER)
        served_as = self.scope.string(model.served_as or name)
        self.labels.model = name
        self.scope.names["model"] = {"name": name, "served_as": served_as, "path": path}
        ref = model_ref(model, self.scope)
        if model.path:
            return []  # The site does not supply it.
        return self.surroundings.host.weights(name, ref, path)

    def _further_weights(self) -> list[Mount]:
        """Return the mounts of the recipe's `models`, and define `models` for expressions."""
        paths: dict[str, str] = {}
        self.scope.names["models"] = paths
        mounts = []
        for key, entry in self.body.models.items():
            check_name(key, "model")
            paths[str(key)] = f"/models/{key}"
            model = further_model(entry)
            ref = model_ref(model, self.scope)
            mounts += self.surroundings.host.weights(self.scope.string(model.name), ref, paths[key])
        return mounts

    def _node_number(self, typed: object) -> int:
        return self.scope.whole(typed, "a node's number", least=0, most=MAX_NODES - 1)

    def _nodes_of(self, typed: str | list[str], nodes: int) -> list[int]:
        """Return the nodes that a `node` setting names, in a deployment of this many."""
        value = self.scope.value(typed)
        if value == "all":
            return list(range(nodes))
        # The typed form is used where it can be, since it knows its line for an error.
        if isinstance(typed, list):
            listed = typed
        elif isinstance(value, list):
            listed = value
        else:
            listed = [typed]
        chosen = [self._node_number(node) for node in listed]
        if not chosen or len(set(chosen)) < len(chosen):
            fail(typed, "`node` must name at least one node, and each only once")
        return chosen

    def _node_count(self, engine_templates: list[ProcessTemplate]) -> int:
        used = [template.node for template in engine_templates]
        placed: list[Service | Benchmark] = [*self.body.services.values(), self.body.benchmark]
        for process in placed:
            used += self._nodes_of(process.node, nodes=1)  # `node: all` adds no node by itself.
        needed = max(used) + 1
        if self.body.nodes is None:
            return needed
        declared = self.scope.whole(self.body.nodes, "`nodes`", most=MAX_NODES)
        if declared < needed:
            message = f"`nodes` is {declared}, and the processes need {needed}"
            fail(self.body.nodes, message, "nodes count from 0")
        return declared

    def _take_gpus(self, name: str, typed: str, node: int) -> list[int]:
        if self.scope.value(typed) == "all":
            return list(range(self.gpus.per_node))  # They are shared, so none is taken.
        count = self.scope.whole(typed, "`gpus`", least=0)
        free = self.gpus.free(node)
        if count > free:
            fail(
                typed,
                f"{name} asks for {count} GPUs, and node {node} has {free} of {self.gpus.per_node} left",
                "use another node, or `gpus: all` to share them",
            )
        return self.gpus.take(node, count)

    def _service_templates(self, name: str, service: Service, nodes: int) -> list[ProcessTemplate]:
        """Return a template for each node that the service runs on."""
        if not _SERVICE_NAME.fullmatch(name):
            hint = "use up to 40 letters, digits, dots, dashes and underscores"
            fail(name, f"{name!r} cannot name a service", hint)
        chosen = self._nodes_of(service.node, nodes)
        templates = []
        for node in chosen:
            template = ProcessTemplate(
                name=str(name),
                role=str(name),
                command=service.command,
                settings=[service],
                node=node,
                gpus=self._take_gpus(name, service.gpus, node),
            )
            if len(chosen) > 1:
                template.name += f"-{node}"
            templates.append(template)
        return templates

    def _cell(self, benchmark: Benchmark) -> Cell:
        node = self._node_number(benchmark.node)
        gpus = self._take_gpus("the benchmark", benchmark.gpus, node)

        def make_process(name: str, *settings: Settings) -> Process:
            template = ProcessTemplate(
                name=name,
                role="benchmark",
                command=benchmark.command,
                settings=list(settings),
                node=node,
                gpus=gpus,
            )
            return self.maker.make(template)

        measured = make_process("benchmark", benchmark)
        if benchmark.metrics:
            _ask_for_details(measured, benchmark)
        metrics = self._expected_metrics(benchmark, measured)
        warmup = None
        if benchmark.warmup is not None:
            warmup = make_process("warmup", benchmark, Settings(flags=benchmark.warmup))
        return Cell(
            name=self.point.name,
            arm=self.point.arm,
            point=self.point.swept,
            labels=self.labels,
            warmup=warmup,
            benchmark=measured,
            metrics=metrics,
        )

    def _expected_metrics(self, benchmark: Benchmark, measured: Process) -> ExpectedMetrics | None:
        max_failed = self.scope.number(benchmark.max_failed, "`max-failed`", most=1)
        if benchmark.metrics:
            return ExpectedMetrics(
                format=benchmark.metrics,
                max_failed=max_failed,
                least_tokens=least_tokens(measured.argv),
            )
        if where_of(benchmark.max_failed) and max_failed:
            message = "without `metrics`, no failed request is counted"
            fail(benchmark.max_failed, message, "name the client's format")
        return None

    def _label_hardware(self, processes: list[Process], nodes: int) -> None:
        self.labels.nodes = nodes
        self.labels.gpus = len({(process.node, gpu) for process in processes for gpu in process.gpus})
        # What is measured is the image that has the GPUs, which need not be the recipe's own.
        measured = next((process.target for process in processes if process.gpus), None)
        if measured is None:
            measured = self.scope.string(self.body.target)
        self.labels.hardware = self.images.get(measured).planned.hardware

    def _label_workload(self) -> None:
        """Take labels from the variables of the same name, and then from `about`, which wins."""
        labels = self.labels
        for name in _WHOLE_LABELS:
            typed = self.point.variables.get(name)
            if typed is None:
                continue
            text = str(self.scope.text(typed))
            if re.fullmatch("[0-9]{1,12}", text):
                setattr(labels, name, int(text))
        for name, typed in self.body.about.items():
            if name == "hardware":
                fail(
                    name,
                    "`hardware` is no label to give: a result names the GPUs that its nodes have",
                )
            if name in _WHOLE_LABELS:
                setattr(labels, name, self.scope.whole(typed, name, most=10**12))
            elif name in _TEXT_LABELS:
                setattr(labels, name.replace("-", "_"), self.scope.string(typed))
            else:
                labels.other[str(name)] = self.scope.string(typed)

    def _check_platforms(self, processes: list[Process]) -> None:
        """Refuse images of two platforms on one node."""
        first_on_node: dict[int, Process] = {}
        for process in processes:
            first = first_on_node.setdefault(process.node, process)
            one = self.images.get(first.target).planned.platform
            other = self.images.get(process.target).planned.platform
            if one != other:
                fail(
                    self.body.target,
                    f"node {process.node} cannot run both {first.target} ({one}) and {process.target} ({other})",
                    "set `platform` in one of the targets",
                )


def _ask_for_details(process: Process, benchmark: Benchmark) -> None:
    """Have a known client list each request, as only that shows which answers were empty."""
    client = client_of(process.argv)
    if client is None or not client.details:
        return
    is_set_by_recipe = client.details in benchmark.flags or has_option(process.argv, client.details)
    if not is_set_by_recipe:
        process.argv.append(f"--{client.details}")


def _in_start_order(templates: list[ProcessTemplate], processes: list[Process]) -> list[Process]:
    """Fill in each service's `after` and `timeout`, and sort it after those that it waits for."""
    groups = _groups(templates)
    for template, process in zip(templates, processes, strict=True):
        process.after = _awaited(template, groups)
        if process.ready and process.timeout is None:
            longest_wait = max(getattr(probe, "seconds", 0) for probe in process.ready)
            process.timeout = READY_SECONDS + longest_wait

    by_name = {process.name: process for process in processes}
    sorter = graphlib.TopologicalSorter({process.name: process.after for process in processes})
    try:
        return [by_name[name] for name in sorter.static_order()]
    except graphlib.CycleError as error:
        circle = error.args[1]
        blamed = [template.setting("after") for template in templates if template.name in circle]
        fail(blamed, f"`after` goes in a circle: {' → '.join(reversed(circle))}")


def _groups(templates: list[ProcessTemplate]) -> dict[str, list[str]]:
    """Map each name that `after` may use to the processes that it stands for."""
    taken = {"benchmark", "warmup"}
    groups: dict[str, list[str]] = {}
    for template in templates:
        if template.name in taken:
            message = f"another process is already named {template.name}"
            fail(template.command, message, "rename the service")
        taken.add(template.name)
        for group in {template.name, template.role, *template.groups}:
            groups.setdefault(group, []).append(template.name)
    return groups


def _awaited(template: ProcessTemplate, groups: dict[str, list[str]]) -> list[str]:
    """Return the names of the processes that must be ready before this one starts."""
    after = template.setting("after")
    if after is None:
        after = template.after
    awaited = []
    for name in (*template.waits_for, *after):
        if name not in groups:
            fail(
                name,
                f"{template.name} waits for {name!r}, which is no service",
                suggest(name, groups),
            )
        awaited += groups[name]
    return list(dict.fromkeys(awaited))
