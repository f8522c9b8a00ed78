"""A plan: what a recipe expands to, as plain data that an executor carries out.

Addresses and ports are only known at launch. Text that holds one is a list of literal strings and
placeholders, which a `Binding` fills in. So binding is concatenation, and nothing that a user typed
is ever searched for placeholders a second time.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any, Literal

import msgspec

from imagebuilder.common.digests import Digest, digest_of_value
from imagebuilder.common.errors import Unavailable
from imagebuilder.common.toml import Table
from imagebuilder.model.model_lock import ModelLock

RESULTS_FOLDER = "/results"
"""Where each process finds its writable folder: a benchmark its cell's, a service its deployment's."""
FILES_FOLDER = "/imagebuilder"
"""Scripts and generated files are mounted below this, read-only."""


class Placeholder(Table):
    """A placeholder for a value that the launch supplies."""

    kind: Literal["address", "hostname", "port", "run"]
    node: int = 0
    port: str = ""
    offset: int = 0


Text = str | list[str | Placeholder]
Origin = Literal["image", "default", "connector", "recipe", "role", "site", "-e"]
"""In rising precedence."""
MetricsFormat = Literal["json", "vllm-bench", "sa-bench", "sglang-bench", "aiperf", "needle"]


class Variable(Table, gc=False):  # A large sweep has a million, and none is part of a cycle.
    """A process's environment variable, with where its value came from."""

    value: Text
    origin: Origin
    where: str = ""
    """`file:line`, or the connector's name."""
    overrides: tuple[Origin, ...] = ()


class PlannedPort(Table, kw_only=True):
    """`count` consecutive TCP ports, which must be free on each of `nodes`."""

    nodes: list[int]
    count: int = 1
    number: int | None = None
    """Taken if it is free. If not, any free port will do, unless it is `fixed`."""
    fixed: bool = False


class Mount(Table):
    """A host path that a container sees."""

    source: str
    destination: str
    writable: bool = False
    model: str = ""
    """For weights, the model's name. If they are locked, it is `ORG/NAME@COMMIT`, a key of `Plan.models`."""


class Script(Table):
    """A file of the project, or one that ships with imagebuilder, mounted read-only."""

    source: str
    destination: str
    sha256: Digest


class GeneratedFile(Table):
    """A file that is written at launch, and mounted read-only."""

    destination: str
    content: Text


class Cache(Table):
    """A writable host folder that outlives the run, one for each image ID and role. Changes in it do not taint."""

    role: str
    destination: str


class _Probe(Table, tag_field="kind"):
    """A test of whether a service is ready. It is tried on the service's own node, at 127.0.0.1."""


class HttpProbe(_Probe, tag="http"):
    """GET answers 200, with `contains` in its body."""

    port: str
    path: str
    contains: str = ""


class TcpProbe(_Probe, tag="tcp"):
    """The port takes a connection."""

    port: str


class LogProbe(_Probe, tag="log"):
    """The process has printed this text."""

    text: str


class AliveProbe(_Probe, tag="alive"):
    """The process still runs after this long."""

    seconds: float


class CommandProbe(_Probe, tag="command"):
    """Exits 0 in the process's image, with its environment and mounts."""

    argv: list[Text]


class CountProbe(_Probe, tag="count"):
    """GET answers a JSON object whose list `key` has enough entries that match."""

    port: str
    path: str
    key: str
    where: dict[str, list[str]]
    at_least: int

    def count(self, document: Any) -> int:
        """Return how many entries of an answer match. An answer of another shape has none."""
        if not isinstance(document, dict) or not isinstance(document.get(self.key), list):
            return 0
        return len([entry for entry in document[self.key] if self._matches(entry)])

    def _matches(self, entry: Any) -> bool:
        if not isinstance(entry, dict):
            return False
        return all(entry.get(field) in values for field, values in self.where.items())


Probe = HttpProbe | TcpProbe | LogProbe | AliveProbe | CommandProbe | CountProbe


class Process(Table, kw_only=True):
    """One container, on the host's network."""

    name: str
    """Unique in its deployment, and safe as a file or container name."""
    target: str
    argv: list[Text]
    role: str = ""
    node: int = 0
    gpus: list[int] = []
    """Positions among the GPUs that the run has on this node. The executor makes just these visible."""
    env: dict[str, Variable] = {}
    """All but the image's own; precedence is already settled."""
    secrets: list[str] = []
    """Variables whose values come from the launcher's environment, and are recorded nowhere."""
    workdir: str | None = None
    mounts: list[Mount] = []
    scripts: list[Script] = []
    files: list[GeneratedFile] = []
    caches: list[Cache] = []
    after: list[str] = []
    """Services that are ready before this one starts. With none, it starts at once."""
    ready: list[Probe] = []
    """All must hold. With none, a service is ready once started."""
    timeout: float | None = None
    """Seconds from its start: for a service to be ready, or for a benchmark to end."""


class PlannedPool(Table, kw_only=True):
    """An engine's workers of one role. Sizes are for one worker; `gpus` and `nodes` are for all of them."""

    workers: int
    tp: int
    pp: int
    dp: int
    ep: int
    dcp: int
    pcp: int
    gpus: int
    nodes: int


class Labels(Table, kw_only=True):
    """What a report says about a cell."""

    hardware: str = ""
    model: str | None = None
    model_prefix: str | None = None
    precision: str | None = None
    framework: str | None = None
    concurrency: int | None = None
    isl: int | None = None
    osl: int | None = None
    spec_decoding: str = "none"
    router: str | None = None
    """The component that routes; its version is among the image's."""
    kv_transfer: str | None = None
    kv_offload: str | None = None
    offload_gb: float | None = None
    nodes: int = 1
    gpus: int = 0
    pools: dict[str, PlannedPool] = {}
    """By role: `serve`, or `prefill` and `decode`."""
    other: dict[str, str] = {}


class ExpectedMetrics(Table, kw_only=True):
    """What the benchmark leaves in its folder."""

    format: MetricsFormat
    max_failed: float = 0.0
    """The share of requests that may fail."""
    least_tokens: int | None = None
    """The fewest that the command asks of any answer, where it tells the server not to stop before."""


class Cell(Table, kw_only=True):
    """One point of the sweep."""

    name: str
    """Unique in the plan, the same in every plan of the recipe, and safe as a folder name."""
    arm: str = ""
    point: dict[str, str] = {}
    """The swept variables' values."""
    repeat: int = 1
    """Which measurement of that point it is."""
    labels: Labels
    warmup: Process | None = None
    """Runs to its end before the benchmark, with a folder of its own."""
    benchmark: Process
    metrics: ExpectedMetrics | None = None


class Deployment(Table, kw_only=True):
    """Services, and the cells that are measured one after another once all of them are ready."""

    name: str
    """That of its first cell."""
    nodes: int = 1
    ports: dict[str, PlannedPort] = {}
    services: list[Process] = []
    """Each after those that it waits for."""
    cells: list[Cell]

    def processes(self) -> Iterator[Process]:
        """Yield the services, and then each cell's warm-up and benchmark."""
        yield from self.services
        for cell in self.cells:
            yield from filter(None, (cell.warmup, cell.benchmark))


class PlannedImage(Table, kw_only=True):
    """What planning knows of a target's image."""

    hardware: str
    platform: str
    gpu_arch: str | None = None
    """Only where the target describes its hardware."""
    env: dict[str, str] = {}
    """What the target bakes in."""


class Plan(Table, kw_only=True):
    """All that one run of a recipe does."""

    recipe: str
    description: str = ""
    target: str
    """The recipe's own, which `--image` and `--lock` speak of."""
    images: dict[str, PlannedImage]
    """By target: every one that a process uses."""
    deployments: list[Deployment]
    models: dict[str, ModelLock] = {}
    """The locks that weights must match, by `ORG/NAME@COMMIT`."""
    lacking: list[str] = []
    """What the site must still supply, such as weights. `--dry-run` shows these; a real run is refused."""
    unchecked: list[str] = []
    """Locks that are missing, stale or pending, and the checks that this leaves open."""
    notes: list[str] = []
    """Where the plan departs from the recipe, and why."""

    @property
    def nodes(self) -> int:
        """How many nodes the largest deployment needs."""
        return max(deployment.nodes for deployment in self.deployments)

    @property
    def gpus_per_node(self) -> int:
        """How many GPUs the run needs on each node."""
        used = [gpu for process in self._processes() for gpu in process.gpus]
        return max(used, default=-1) + 1

    @property
    def repeats(self) -> int:
        """How often a cell is measured."""
        return max(cell.repeat for _, cell in self.cells())

    @property
    def secrets(self) -> list[str]:
        """The names of the secrets of all its processes."""
        return sorted({name for process in self._processes() for name in process.secrets})

    def _processes(self) -> Iterator[Process]:
        for deployment in self.deployments:
            yield from deployment.processes()

    def cells(self) -> Iterator[tuple[Deployment, Cell]]:
        """Yield each cell with its deployment, in the order in which they run."""
        return ((deployment, cell) for deployment in self.deployments for cell in deployment.cells)


def cell_digest(deployment: Deployment, cell: Cell) -> str:
    """Return the digest of all that the plan says about one measurement.

    `--resume` tells by it whether a result still counts.
    """
    return digest_of_value(_essence(msgspec.to_builtins([deployment.ports, deployment.services, cell])))


def _essence(value: Any) -> Any:
    """Return plain data without what does not change a measurement."""
    if isinstance(value, list):
        return [_essence(item) for item in value]
    if not isinstance(value, dict):
        return value
    # Of a Variable only the value counts: a comment moves the line that it came from.
    if isinstance(value.get("origin"), str) and "value" in value:
        return value["value"]
    essence = {key: _essence(item) for key, item in value.items()}
    if "sha256" in value:  # A Script counts by its hash, wherever it is read from.
        essence.pop("source", None)
    return essence


# Placeholders stand inside JSON strings and URLs, so their values must need no escaping.
_PLAIN = re.compile(r"[\w.:\[\]-]+", re.ASCII)


class Binding(Table, kw_only=True):
    """What one launch of one deployment supplies for the plan's placeholders."""

    run: str
    addresses: list[str]
    """By node: where the other nodes reach it."""
    hostnames: list[str]
    ports: dict[str, int] = {}
    """By name: the first of its range."""

    def text(self, text: Text) -> str:
        """Return the text with each placeholder filled in."""
        return _filled(text, self._value)

    def argv(self, process: Process) -> list[str]:
        """Return a process's command."""
        return [self.text(word) for word in process.argv]

    def environment(self, process: Process) -> dict[str, str]:
        """Return a process's variables, without the secrets."""
        return {name: self.text(variable.value) for name, variable in process.env.items()}

    def files(self, process: Process) -> dict[str, str]:
        """Return the content of each generated file, by its path in the container."""
        return {file.destination: self.text(file.content) for file in process.files}

    def _value(self, placeholder: Placeholder) -> str:
        if placeholder.kind == "port":
            return str(self.ports[placeholder.port] + placeholder.offset)
        if placeholder.kind == "run":
            value = self.run
        elif placeholder.kind == "address":
            value = self.addresses[placeholder.node]
        else:
            value = self.hostnames[placeholder.node]
        if not _PLAIN.fullmatch(value):
            raise Unavailable(f"{value!r} cannot be used as the {placeholder.kind} of node {placeholder.node}")
        return value


def shown(text: Text) -> str:
    """Return the text for people, with each placeholder as its name in angle brackets."""
    return _filled(text, _in_brackets)


def _filled(text: Text, fill: Callable[[Placeholder], str]) -> str:
    if isinstance(text, str):
        return text
    return "".join(part if isinstance(part, str) else fill(part) for part in text)


def _in_brackets(placeholder: Placeholder) -> str:
    if placeholder.kind == "run":
        return "<run>"
    if placeholder.kind != "port":
        return f"<node{placeholder.node}.{placeholder.kind}>"
    if placeholder.offset:
        return f"<port.{placeholder.port}{placeholder.offset:+}>"
    return f"<port.{placeholder.port}>"
