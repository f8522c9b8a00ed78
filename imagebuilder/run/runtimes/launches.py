"""From a process of the plan to the container that a node starts."""

from __future__ import annotations

import posixpath
from pathlib import Path

from imagebuilder.common.digests import hex_of, short
from imagebuilder.model.hardware import HARDWARE
from imagebuilder.model.plan import (
    RESULTS_FOLDER,
    Binding,
    CountProbe,
    HttpProbe,
    LogProbe,
    Mount,
    Process,
    Script,
    TcpProbe,
)
from imagebuilder.run import prebuilt_kernels
from imagebuilder.run.job import Job
from imagebuilder.run.runtimes.runtime import Launch
from imagebuilder.run.schedulers.nodes import Node
from imagebuilder.tools.docker.container_user import user_variables
from imagebuilder.tools.docker.containers import ContainerSpec


def kept_script(run_folder: Path, script: Script) -> Path:
    """The run's own copy, which an edit cannot reach while the job waits."""
    return run_folder / "scripts" / short(script.sha256) / posixpath.basename(script.destination)


def prepare_launch(job: Job, node: Node, binding: Binding, process: Process, folder: Path, output: Path) -> Launch:
    """Also writes its generated files and makes its folders. `folder` gets the log, and `output` is its /results."""
    image, site = job.images[process.target], job.site
    output.mkdir(parents=True, exist_ok=True)
    cache_root = Path(site.jit_cache or node.facts.cache, hex_of(image.record.image_id))
    caches = [
        Mount(str(cache_root / cache.role / cache.destination.strip("/").replace("/", "-")), cache.destination, True)
        for cache in process.caches
    ]
    mounts = [Mount(str(output), RESULTS_FOLDER, True), *process.mounts, *caches]
    mounts += [Mount(str(kept_script(job.path, script)), script.destination) for script in process.scripts]
    mounts += [Mount(library.path, library.path) for library in node.facts.libraries]
    for destination, content in binding.files(process).items():
        file = folder / "files" / process.name / posixpath.normpath(destination).lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content, encoding="utf-8")
        mounts.append(Mount(str(file), destination))
    workdir = process.workdir or RESULTS_FOLDER
    folders = [*(cache.source for cache in caches), *filter(None, [_on_host(workdir, mounts)])]
    points = {point: mount.source for mount in mounts if (point := _on_host(mount.destination, mounts))}
    with node.named_in_errors():
        node.machine.prepare_mounts([mount.source for mount in process.mounts], folders, points)
        jit_folder = (image.env | binding.environment(process)).get(prebuilt_kernels.VARIABLE)
        if image.prebuilt_kernels and jit_folder and (on_host := _on_host(f"{jit_folder}/module", mounts)):
            is_cache = Path(on_host).is_relative_to(cache_root)
            node.machine.link_kernels(posixpath.dirname(on_host), image.prebuilt_kernels, is_cache)
    defaults = user_variables(image.env)
    vendor = HARDWARE[image.hardware].vendor if process.gpus else None
    spec = ContainerSpec(
        name=process.name,
        image=process.target,
        argv=binding.argv(process),
        env={**defaults, **(_visibility(job, node, process) if vendor else {}), **binding.environment(process)},
        secrets=process.secrets,
        workdir=workdir,
        mounts=sorted(mounts, key=lambda mount: mount.destination),
        gpu_vendor=vendor,
        gpu_ids=[gpu.host_id for gpu in node.facts.gpus] if vendor else [],
        devices=[*(["/dev/infiniband"] if site.rdma_devices else []), *site.devices],
        privileged=site.privileged,
    )
    awaited = [probe.text for probe in process.ready if isinstance(probe, LogProbe)]
    probed = any(isinstance(probe, HttpProbe | TcpProbe | CountProbe) for probe in process.ready)
    log = str(folder / f"{process.name}.log")
    return Launch(spec=spec, log=log, hidden=job.secrets, awaited=awaited, probed=probed)


def _on_host(path: str, mounts: list[Mount]) -> str | None:
    """Where the host has a path that lies inside a writable mount."""
    path = posixpath.normpath(path)
    around = (mount for mount in mounts if path.startswith(f"{mount.destination}/"))
    outer = max(around, key=lambda mount: len(mount.destination), default=None)
    return outer.source + path.removeprefix(outer.destination) if outer and outer.writable else None


def _visibility(job: Job, node: Node, process: Process) -> dict[str, str]:
    """A container has the devices of all the run's GPUs, as peers need for NCCL, and a variable picks its own."""
    gpus = [node.facts.gpus[position] for position in process.gpus]
    if job.site.runtime == "enroot":
        numbers = [gpu.index for gpu in gpus]
    elif gpus[0].vendor == "amd" or job.site.privileged:  # Such a container sees every GPU of the node.
        numbers = [gpu.host_index for gpu in gpus]
    else:
        numbers = [str(position) for position in process.gpus]
    return {"HIP_VISIBLE_DEVICES" if gpus[0].vendor == "amd" else "CUDA_VISIBLE_DEVICES": ",".join(numbers)}
