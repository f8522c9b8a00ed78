"""The keys of a recipe, `recipes/NAME.yaml`.

Numbers are text here, because any of them may be a `${{ … }}` expression.
The `doc` texts and the docstrings of these classes are published in the JSON schema.
"""

from __future__ import annotations

from typing import Annotated, Any, Literal

import msgspec

from imagebuilder.common.toml import Table
from imagebuilder.model.plan import MetricsFormat
from imagebuilder.model.site import HostMount, doc

Command = str | list[str]
Flags = Annotated[
    dict[str, Any],
    doc("Options, without dashes. true is --name, false --no-name, null nothing; a mapping becomes JSON."),
]
Env = Annotated[dict[str, str], doc("Environment variables.")]
Requires = Annotated[dict[str, str], doc("A version, a specifier or a commit that the lock must give each component.")]
Revision = Annotated[str | None, doc("A branch, tag or commit on the hub. `lock` pins it; the weights must match.")]


class Count(Table, kw_only=True):
    key: Annotated[str, doc("The list in the JSON answer.")]
    where: Annotated[dict[str, str | list[str]], doc("The values that an entry's fields may have.")] = {}
    at_least: Annotated[str, doc("How many entries must match.")] = "1"


class Ready(Table, kw_only=True):
    """One test of readiness."""

    port: Annotated[str | None, doc("A port's name. On its own: the port accepts connections.")] = None
    path: Annotated[str | None, doc("With `port`: GET of this path answers 200.")] = None
    contains: Annotated[str | None, doc("With `path`: the answer holds this text.")] = None
    count: Annotated[Count | None, doc("With `path`: a list in the answer is long enough.")] = None
    log: Annotated[str | None, doc("The process has printed this text.")] = None
    alive: Annotated[str | None, doc("The process still runs after this many seconds.")] = None
    command: Annotated[Command | None, doc("This exits 0, in the process's image.")] = None


class Settings(Table, kw_only=True):
    """What any process can be given."""

    target: Annotated[str | None, doc("In place of the recipe's.")] = None
    requires: Requires = {}
    flags: Flags = {}
    env: Env = {}
    secrets: Annotated[list[str], doc("Variables to pass on by name, and never record.")] = []
    mounts: Annotated[list[HostMount], doc("Host files and folders.")] = []
    files: Annotated[dict[str, Any], doc("Files to write under ${{ files }}: text, or a mapping as JSON.")] = {}
    caches: Annotated[list[str], doc("Folders that are kept between runs, for each image and role.")] = []
    workdir: Annotated[str | None, doc("The working directory.")] = None
    timeout: Annotated[str | None, doc("Seconds for a service to be ready (600), or a benchmark to end (any).")] = None


class Server(Settings, kw_only=True):
    """A service whose command is derived."""

    after: Annotated[list[str] | None, doc("Services or roles that must be ready before it starts.")] = None
    ready: Annotated[Ready | list[Ready] | None, doc("What must hold before it counts as ready.")] = None


class Service(Server, kw_only=True):
    """A process that runs for as long as the benchmark needs it."""

    command: Annotated[Command, doc("A list of words, or a line that is split into words. No shell reads it.")]
    node: Annotated[str | list[str], doc("A node's number from 0, a list of them, or `all`.")] = "0"
    gpus: Annotated[str, doc("How many GPUs it takes for itself, or `all` to share the node's.")] = "0"


class Benchmark(Settings, kw_only=True):
    """The process whose end is the end of a cell."""

    command: Annotated[Command, doc("A list of words, or a line that is split into words. No shell reads it.")]
    node: Annotated[str, doc("A node's number from 0.")] = "0"
    gpus: Annotated[str, doc("How many GPUs it takes for itself, or `all` to share the node's.")] = "0"
    warmup: Annotated[dict[str, Any] | None, doc("First run the command once with these flags changed.")] = None
    metrics: Annotated[MetricsFormat | None, doc("The format of what it writes to ${{ results }}.")] = None
    max_failed: Annotated[str, doc("The share of requests that may fail.")] = "0"


class Port(Table, kw_only=True):
    number: Annotated[str | None, doc("Taken if it is free; otherwise any free port is.")] = None
    fixed: Annotated[bool, doc("Fail if `number` is not free.")] = False
    count: Annotated[str, doc("How many consecutive ports.")] = "1"


class Model(Table, kw_only=True):
    name: Annotated[str, doc("Its name in the site file's `models`, and in reports.")]
    revision: Revision = None
    served_as: Annotated[str | None, doc("The name that clients ask for; by default `name`.")] = None
    path: Annotated[str | None, doc("Where the container finds it, if the site does not supply it.")] = None


class FurtherModel(Table, kw_only=True):
    name: Annotated[str, doc("Its name in the site file's `models`.")]
    revision: Revision = None


class Role(Server, kw_only=True):
    """Workers that are alike."""

    workers: Annotated[str, doc("How many independent engines.")] = "1"
    nodes: Annotated[str | None, doc("The nodes of the whole pool; by default, as few as hold it.")] = None
    tp: Annotated[str, doc("Tensor-parallel size of one data-parallel rank.")] = "1"
    pp: Annotated[str | None, doc("Pipeline-parallel size.")] = None
    dp: Annotated[str, doc("Data-parallel size of one worker, or `auto` to fill `nodes`.")] = "1"
    dcp: Annotated[str, doc("Decode context-parallel size; it divides `tp`.")] = "1"
    expert_parallel: Annotated[str, doc("true spreads the experts over a worker's GPUs.")] = "false"


class Connector(Table, kw_only=True):
    config: Annotated[dict[str, Any], doc("Added to its kv_connector_extra_config.")] = {}
    options: Annotated[dict[str, Any], doc("Further keys beside kv_connector.")] = {}
    size_gb: Annotated[str | None, doc("LMCache and Mooncake: host memory for the cache, on each node.")] = None
    server: Annotated[Server | None, doc("LMCache and Mooncake: settings of the server that it brings.")] = None
    store: Annotated[dict[str, Any], doc("Mooncake: added to the file that MOONCAKE_CONFIG_PATH names.")] = {}


class Dynamo(Table, kw_only=True):
    nats: Annotated[Server, doc("The NATS server.")] = msgspec.field(default_factory=Server)
    etcd: Annotated[Server, doc("The etcd server.")] = msgspec.field(default_factory=Server)
    frontend: Annotated[Server, doc("Dynamo's frontend.")] = msgspec.field(default_factory=Server)


class Engine(Server, kw_only=True):
    """An engine's servers. Settings here hold for every role."""

    roles: Annotated[dict[str, Role], doc("`serve`, or `prefill` and `decode`.")] = {}
    router: Annotated[Server | None, doc("Put the engine's own router in front.")] = None


class Sglang(Engine, kw_only=True):
    """SGLang servers. Settings here hold for every role."""

    transfer: Annotated[str | None, doc("What carries KV to decode: mooncake, which is the default, nixl or mori.")] = (
        None
    )


class Vllm(Engine, kw_only=True):
    """vLLM servers. Settings here hold for every role."""

    connectors: Annotated[
        dict[str, Connector], doc("moriio, nixl, lmcache or mooncake. Several go through MultiConnector, in order.")
    ] = {}
    dynamo: Annotated[Dynamo | None, doc("Serve through NVIDIA Dynamo.")] = None


class Compare(Table, kw_only=True):
    """What `compare` judges."""

    metric: Annotated[
        str | list[str], doc("Such as output_throughput or p99_ttft_ms, or a number's path in the benchmark's JSON.")
    ]
    better: Annotated[Literal["higher", "lower"] | None, doc("Needed only for a benchmark's own JSON.")] = None
    margin: Annotated[str | None, doc("The slowdown that matters, as 0.03 or 3%, which is the default.")] = None


class RecipeBody(Table, kw_only=True):
    """A benchmark, and all that must run for it."""

    name: Annotated[str | None, doc("If given, it must be the file's name.")] = None
    description: Annotated[str, doc("One line for `list`.")] = ""
    extends: Annotated[str | list[str], doc("Recipes to start from, as paths from this file.")] = []
    target: Annotated[str, doc("The image, as a target in locks/.")]
    requires: Requires = {}
    about: Annotated[dict[str, str], doc("Labels for reports, such as precision, model-prefix, isl and osl.")] = {}
    vars: Annotated[dict[str, Any], doc("Values for ${{ … }} expressions.")] = {}
    sweep: Annotated[dict[str, Any], doc("Variables with a list of values; each combination is a cell.")] = {}
    arms: Annotated[dict[str, Any], doc("Variants, each a mapping (or a list of them) laid over the rest.")] = {}
    repeats: Annotated[str, doc("How often each cell is measured, each time on fresh servers.")] = "1"
    compare: Annotated[
        str | Compare | list[str | Compare], doc("The metrics that `compare` judges in each cell, and their margins.")
    ] = []
    servers: Annotated[
        Literal["fresh", "shared"], doc("`shared` keeps services up between cells that need the same ones.")
    ] = "fresh"
    prefix_cache: Annotated[
        Literal["cold", "warm"], doc("`warm` lets a cell find the prompts of its warm-up and of earlier cells cached.")
    ] = "cold"
    nodes: Annotated[str | None, doc("How many nodes; by default, as many as the processes use.")] = None
    gpus_per_node: Annotated[str | None, doc("By default the site's, or 8.")] = None
    ports: Annotated[
        list[str] | dict[str, str | Port], doc("Names of free ports, or a mapping to `auto` or a preferred number.")
    ] = []
    model: Annotated[Model | None, doc("The model whose weights are mounted at ${{ model.path }}.")] = None
    models: Annotated[
        dict[str, str | FurtherModel], doc("Further models of the site, mounted at ${{ models.KEY }}.")
    ] = {}
    scripts: Annotated[
        dict[str, str], doc("Files or folders of the project, or shipped:needle, mounted at ${{ scripts.KEY }}.")
    ] = {}
    env: Env = {}
    secrets: Annotated[list[str], doc("Variables to pass on by name, and never record.")] = []
    mounts: Annotated[list[HostMount], doc("Host files and folders, for every process.")] = []
    services: Annotated[dict[str, Service], doc("What runs beside the benchmark.")] = {}
    vllm: Annotated[Vllm | None, doc("vLLM servers, derived from roles and sizes.")] = None
    sglang: Annotated[Sglang | None, doc("SGLang servers, derived from roles and sizes.")] = None
    benchmark: Annotated[Benchmark, doc("What is measured.")]
