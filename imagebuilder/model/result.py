"""A run's record, `results/NAME/<run>/result.json`.

Format 1. Results outlive the tool: a later release may add a field that has a default, and must not rename, retype or
remove one, here or in the structs of verify that are embedded. tests/unit/report/data/format-1.json tests that.
"""

from __future__ import annotations

from datetime import datetime, timezone
from typing import Any, Literal

import msgspec

from imagebuilder.model import plan
from imagebuilder.model.load import NodeLoad
from imagebuilder.model.repeats import first_name
from imagebuilder.model.target import Waiver
from imagebuilder.model.verdict import ComponentVerdict, Verdict

FORMAT = 1
UNKNOWN_INPUT = "unknown"
"""In place of a digest in `CellResult.inputs`, for a mount whose reads could not be followed."""

Status = Literal["pending", "running", "passed", "failed", "cancelled"]
Phase = Literal["start-up", "warm-up", "measurement"]
Label = str | int | float | bool


class Measurement(msgspec.Struct, kw_only=True):
    """One load level of a serving benchmark. What the client did not report is None, never zero."""

    source: str = ""
    """The file that it came from, in the cell's output folder."""
    model: str | None = None
    concurrency: int | None = None
    completed: int | None = None
    failed: int | None = None
    duration_s: float | None = None
    input_tokens: float | None = None
    output_tokens: float | None = None
    requests_per_s: float | None = None
    output_tokens_per_s: float | None = None
    total_tokens_per_s: float | None = None
    latency_ms: dict[str, dict[str, float]] = {}
    """`ttft`, `tpot`, `itl` or `e2el`, then `mean`, `median`, `std`, `p99` and the like."""


class NeedleProbe(msgspec.Struct, kw_only=True):
    """One request of the needle test. An error says nothing about recall, so it is not a miss."""

    length: int
    depth: float
    concurrency: int
    outcome: Literal["found", "missed", "error"]
    prompt_tokens: int | None = None
    seconds: float | None = None
    detail: str | None = None
    """The error, or what was answered instead."""


class Metrics(msgspec.Struct, kw_only=True):
    """What was read from the files that a benchmark wrote."""

    format: str
    problems: list[str] = []
    """Why the benchmark does not count as a success. Any of these fails the cell."""
    measurements: list[Measurement] = []
    needles: list[NeedleProbe] = []
    values: dict[str, float] = {}
    """The numbers in a command's own JSON, by dotted path."""
    raw: dict[str, Any] = {}
    """Each file as the client wrote it, without its lists of single requests."""


class Pool(msgspec.Struct, kw_only=True):
    """The workers of one role. The parallel sizes are those of one worker."""

    gpus: int
    """Of all its workers together."""
    workers: int = 1
    tp: int = 1
    pp: int = 1
    dp: int = 1
    ep: int = 1
    dcp: int = 1
    pcp: int = 1


class Taint(msgspec.Struct, kw_only=True):
    """A verified file or an input that changed, or a package that appeared, while a container ran."""

    target: str
    path: str
    change: str
    """`changed`, `deleted` or `added`."""
    process: str | None = None
    component: str | None = None
    input: str | None = None
    """For a file of weights, a script or a mount: where that input lies on the host."""


class InputFile(msgspec.Struct, array_like=True, order=True):
    """One file of an input, by its path within it."""

    path: str
    size: int
    sha256: str


class InputRecord(msgspec.Struct, kw_only=True):
    """Weights, a script or another mount, named by its contents."""

    kind: Literal["weights", "script", "mount"]
    digest: str
    """Of `files`, so the same wherever the input lies."""
    source: str
    """Where it lay on the host."""
    files: list[InputFile] = []
    whole: bool = True
    """False if `files` has only those that were read."""
    hub: str | None = None
    """`ORG/NAME@COMMIT`, for weights that matched their lock."""


class OutsideCode(msgspec.Struct, kw_only=True):
    """A module, library or program that a process loaded from outside its image."""

    process: str
    kind: Literal["module", "library", "program"]
    path: str
    """In the container."""
    sha256: str | None = None
    """None if the file was gone before it could be read."""
    replaces: str | None = None
    """The image's own file that it stood in for. That taints the cell."""
    preloaded: bool = False
    """Whether it was put before a program's own code, as by LD_PRELOAD. That taints the cell too."""

    @property
    def taints(self) -> bool:
        """Whether it means that the cell did not run its image."""
        return bool(self.replaces) or self.preloaded


class Unplanned(msgspec.Struct, kw_only=True):
    """What a container had that the plan does not give it, as a cluster's own settings may add."""

    mounts: dict[str, str] = {}
    """Each one's file system and its path there, by its place in the container."""
    variables: dict[str, str] = {}
    files: list[str] = []
    """The programs and libraries that a hook wrote into the image."""


class CompiledFile(msgspec.Struct, kw_only=True):
    """A file that appeared or changed in a JIT cache."""

    path: str
    sha256: str | None
    """None if it was still being written."""
    phase: Phase
    downloaded: bool = False
    """It lies among Hugging Face's downloads, and so does not count as a compile."""


class CacheUse(msgspec.Struct, kw_only=True):
    """What a cell found in one JIT cache, and what it added."""

    path: str
    """In the container."""
    role: str
    host: str
    found: str
    """The digest of the cache's contents when the cell began, which is before its own services started."""
    found_files: int = 0
    found_from: list[str] = []
    """The latest runs that had added to it."""
    compiled: list[CompiledFile] = []
    """Up to a thousand for each phase."""
    compiled_counts: dict[Phase, int] = {}
    """How many files were compiled in each phase that had any."""
    kept: bool = False
    """Whether later runs get what was compiled. Only a clean cell adds to a cache."""


class CellResult(msgspec.Struct, kw_only=True):
    """One measurement of one point of the sweep."""

    name: str
    repeat: int = 1
    """Which measurement of its point it is. From the second on, the name ends in `@` and this number."""
    digest: str | None = None
    """Of the plan's cell, so that `--resume` can tell whether this result still counts."""
    labels: dict[str, Label] = {}
    """The sweep's variables, such as `arm` and `concurrency`."""
    status: Status = "pending"
    error: str | None = None
    exit_code: int | None = None
    started: str | None = None
    finished: str | None = None
    targets: list[str] = []
    """Keys of `Result.images`. Empty means all of them."""
    nodes: int = 1
    gpus: int = 0
    gpu_names: list[str] = []
    """Of those that it ran on, once each. A resumed run's `hosts` has those of every attempt."""
    pools: dict[str, Pool] = {}
    """`prefill` and `decode`, or one pool of any other name."""
    about: dict[str, Any] = {}
    """What the recipe says of the workload: `model`, `precision`, `framework`, `isl`, `osl` and so on."""
    logs: dict[str, str] = {}
    """Each process's log, relative to the run's folder."""
    tainted: list[Taint] = []
    metrics: Metrics | None = None
    inputs: dict[str, str] | None = None
    """The digest of each input, by its path in the container. None, here and below, means not recorded."""
    rewritten: list[str] = []
    """The first few older files of writable mounts that were written to in place, such as a log or a database."""
    outside_code: list[OutsideCode] | None = None
    unobserved: list[str] = []
    """Why `outside_code` is None, if an attempt was made to record it."""
    unplanned: dict[str, Unplanned] | None = None
    """For each process that had anything of the kind."""
    caches: list[CacheUse] | None = None
    load: list[NodeLoad] | None = None
    """How busy each of its nodes was while its benchmark ran."""
    site: dict[str, Any] | None = None
    """The site's settings that shaped it and that the plan does not show, such as `privileged`."""

    @property
    def point_name(self) -> str:
        """The name that it shares with its repeats."""
        return first_name(self.name, self.repeat)

    @property
    def compiled_in_measurement(self) -> bool:
        """Whether a JIT cache is known to have gained a file while the benchmark ran."""
        return any("measurement" in cache.compiled_counts for cache in self.caches or ())

    @classmethod
    def planned(cls, deployment: plan.Deployment, cell: plan.Cell) -> CellResult:
        """Return the record of a plan's cell that has not run yet."""
        about = msgspec.to_builtins(cell.labels)
        other = about.pop("other", {})
        labels: dict[str, Label] = {}
        if cell.arm:
            labels["arm"] = cell.arm
        labels.update(cell.point)
        processes = filter(None, (*deployment.services, cell.warmup, cell.benchmark))
        return cls(
            name=cell.name,
            repeat=cell.repeat,
            digest=plan.cell_digest(deployment, cell),
            labels=labels,
            targets=sorted({process.target for process in processes}),
            nodes=about.pop("nodes", 1),
            gpus=about.pop("gpus", 0),
            pools=msgspec.convert(about.pop("pools", {}), dict[str, Pool]),
            about={**other, **about},
        )


class ImageRecord(msgspec.Struct, kw_only=True):
    """An image that a run used, and what `verify` said of it."""

    image_id: str
    name: str = ""
    """As it was asked for. A tag can move; the ID cannot."""
    registry_reference: str | None = None
    lock_digest: str | None = None
    base: str | None = None
    """The ID of the base image."""
    hardware: str | None = None
    platform: str | None = None
    gpu_arch: str | None = None
    """Only where the target describes its hardware."""
    verified: bool = False
    components: list[ComponentVerdict] = []
    waivers: list[Waiver] = []

    @property
    def self_reported(self) -> bool:
        """Whether it has a compiled part that only the image itself vouched for."""
        return any(component.evidence == "self-reported" for component in self.components)

    @classmethod
    def of(cls, verdict: Verdict) -> ImageRecord:
        """Return the record of the image that a verdict is about."""
        return cls(
            image_id=verdict.image_id,
            name=verdict.image,
            registry_reference=verdict.registry_reference,
            lock_digest=verdict.lock_digest,
            base=verdict.base,
            hardware=verdict.hardware,
            platform=verdict.platform,
            gpu_arch=verdict.gpu_arch,
            verified=verdict.ok,
            components=verdict.components,
            waivers=verdict.waivers,
        )


class Host(msgspec.Struct, kw_only=True):
    """A machine that the run used."""

    name: str
    gpus: list[str] = []
    """One entry a device, such as `AMD Instinct MI300X`, `gfx90a` or `NVIDIA H100 80GB HBM3`."""
    driver: str | None = None
    kernel: str | None = None
    cpu: str | None = None
    cpus: int | None = None
    memory_bytes: int | None = None
    runtime: str | None = None
    """The container runtime and its version."""


class HostFile(msgspec.Struct, kw_only=True):
    """Bytes that took part in the run and are in no image."""

    path: str
    sha256: str
    host: str | None = None


class Origin(msgspec.Struct, kw_only=True):
    """What a run was made from, beside its plan, images and inputs."""

    argv: list[list[str]] = []
    """The command line of each attempt."""
    files: dict[str, str] = {}
    """The digest of each file in the `project/` of the run's folder, by its path there."""
    rerun_of: str | None = None
    """The `run_id` of the run that this one repeats."""
    departures: list[str] | None = None
    """How it is not the experiment that it repeats. None until the two have been compared."""


class Result(msgspec.Struct, kw_only=True):
    """A whole run."""

    format: int = FORMAT
    recipe: str
    run_id: str
    status: Status = "running"
    error: str | None = None
    started: str | None = None
    finished: str | None = None
    tool_version: str | None = None
    executor: str | None = None
    job_id: str | None = None
    verified: bool = False
    """False under `--unverified`."""
    self_reported: bool = False
    """Some image is, as `--allow-self-reported` lets it be."""
    tainted: bool = False
    """Some cell is; `write_result` sees to that."""
    images: dict[str, ImageRecord] = {}
    """By target."""
    hosts: list[Host] = []
    host_libraries: list[HostFile] = []
    scripts: list[HostFile] = []
    inputs: dict[str, InputRecord] = {}
    """By digest."""
    cells: list[CellResult] = []
    dropped_cells: list[CellResult] = []
    """Those that had not passed when they left the recipe, and so do not count in `status`."""
    origin: Origin | None = None
    """None means not recorded, and such a run cannot be repeated from its folder."""
    expanded_recipe: dict[str, Any] = {}

    def images_of(self, cell: CellResult) -> dict[str, ImageRecord]:
        """Return the images that a cell used, by target."""
        return {target: image for target, image in self.images.items() if target in (cell.targets or self.images)}


def now() -> str:
    """Return the time as results record it."""
    return datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
