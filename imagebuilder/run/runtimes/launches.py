"""Turning a process of the plan into the container that a node starts."""

from __future__ import annotations

import posixpath
from pathlib import Path

from imagebuilder.common.errors import BadInput
from imagebuilder.model.plan import RESULTS_FOLDER, Binding, CountProbe, HttpProbe, LogProbe, Mount, Process, TcpProbe
from imagebuilder.model.site import Site
from imagebuilder.run import prebuilt_kernels
from imagebuilder.run.bytecode.in_container import PACKS_FOLDER
from imagebuilder.run.bytecode.packs import name_for_packs
from imagebuilder.run.job import Job, JobImage, script_copy
from imagebuilder.run.node import Node
from imagebuilder.run.runtimes.known import runtime_named
from imagebuilder.run.runtimes.runtime import Launch
from imagebuilder.tools.docker.container_user import user_variables
from imagebuilder.tools.docker.containers import ContainerSpec
from imagebuilder.tools.host.fabric import IMEX_CHANNELS, VERBS_DEVICES


def prepare_launch(
    job: Job, node: Node, binding: Binding, process: Process, folder: Path, output: Path, caches: list[Mount]
) -> Launch:
    """Make the files and folders that a process mounts, and return how to start it.

    `folder` gets its log and its generated files, and `output` becomes its /results.
    """
    image = job.images[process.target]
    output.mkdir(parents=True, exist_ok=True)
    mounts = [Mount(str(output), RESULTS_FOLDER, True), *node.mounts_of(process), *caches]
    mounts += [Mount(str(script_copy(job.path, script)), script.destination) for script in process.scripts]
    mounts += [Mount(library.path, library.path) for library in node.facts.libraries]
    mounts += _write_generated_files(binding.files(process), folder / "files" / process.name)
    env = binding.environment(process)
    with node.named_in_errors():
        _make_folders(node, process, mounts)
        mounts += _kept_bytecode(job.site, node, image)
        _link_prebuilt_kernels(node, image, env, mounts, caches)
    return Launch(
        spec=_container_spec(job, node, process, binding.argv(process), env, mounts),
        log=str(folder / f"{process.name}.log"),
        hidden=job.secrets,
        alone=not any(deployment.services for deployment in job.plan.deployments),
        awaited=[probe.text for probe in process.ready if isinstance(probe, LogProbe)],
        probed=any(isinstance(probe, HttpProbe | TcpProbe | CountProbe) for probe in process.ready),
    )


def _kept_bytecode(site: Site, node: Node, image: JobImage) -> list[Mount]:
    """Return the mount of the image's packs, if it has any. Those that another runtime kept may be out of reach."""
    packs = node.machine.checked_packs(name_for_packs(image.record))
    if packs is None:
        return []
    try:
        runtime_named(site.runtime).require_mountable([packs])
    except BadInput:
        return []
    return [Mount(packs, PACKS_FOLDER)]


def _write_generated_files(files: dict[str, str], folder: Path) -> list[Mount]:
    """Write each text below the folder, and return the mounts that put them in their places."""
    mounts = []
    for destination, content in files.items():
        file = folder / posixpath.normpath(destination).lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content, encoding="utf-8")
        mounts.append(Mount(str(file), destination))
    return mounts


def _make_folders(node: Node, process: Process, mounts: list[Mount]) -> None:
    """Have the node make any working folder or mount point inside another mount."""
    folders = []
    if workdir := _path_on_host(process.workdir or RESULTS_FOLDER, mounts):
        folders.append(workdir)
    mount_points = {}
    for mount in mounts:
        if point := _path_on_host(mount.destination, mounts):
            mount_points[point] = mount.source
    sources = [mount.source for mount in process.mounts]
    node.machine.prepare_mounts(sources, folders, mount_points)


def _link_prebuilt_kernels(
    node: Node,
    image: JobImage,
    env: dict[str, str],
    mounts: list[Mount],
    caches: list[Mount],
) -> None:
    """Link the image's AITER kernels into the mount in which the process will look for them."""
    jit_folder = (image.env | env).get(prebuilt_kernels.VARIABLE)
    if not image.prebuilt_kernels or not jit_folder:
        return
    # A path inside the folder is asked for, because the folder may itself be the mount.
    module = _path_on_host(f"{jit_folder}/module", mounts)
    if module:
        is_cache = any(Path(module).is_relative_to(cache.source) for cache in caches)
        node.machine.link_kernels(posixpath.dirname(module), image.prebuilt_kernels, is_cache)


def _path_on_host(path: str, mounts: list[Mount]) -> str | None:
    """Return where the host has a container's path, if that lies inside a writable mount."""
    path = posixpath.normpath(path)
    around = [mount for mount in mounts if path.startswith(f"{mount.destination}/")]
    if not around:
        return None
    nearest = max(around, key=lambda mount: len(mount.destination))
    if not nearest.writable:
        return None
    return nearest.source + path.removeprefix(nearest.destination)


def _container_spec(
    job: Job,
    node: Node,
    process: Process,
    argv: list[str],
    env: dict[str, str],
    mounts: list[Mount],
) -> ContainerSpec:
    image = job.images[process.target]
    defaults = dict(user_variables(image.env))
    vendor = None
    gpu_ids = []
    if process.gpus:
        vendor = image.built_for.vendor
    if vendor:
        # A container gets the devices of all the run's GPUs, which NCCL needs to reach its peers.
        # A variable picks its own.
        gpu_ids = [gpu.host_id for gpu in node.facts.gpus]
        defaults |= _visible_gpus(job.site, node, process)
    elif any(gpu.vendor == "amd" for gpu in node.facts.gpus):
        # Where a container has the node's whole /dev, nothing else keeps it off the GPUs.
        defaults["HIP_VISIBLE_DEVICES"] = "-1"
    devices = list(job.site.devices)
    fabric = node.facts.fabric
    # Without them NCCL and UCX use sockets, and say nothing.
    if fabric.has_verbs_devices and (process.gpus or job.site.rdma_devices):
        devices.insert(0, VERBS_DEVICES)
    if vendor == "nvidia" and fabric.imex_channels:
        defaults["NVIDIA_IMEX_CHANNELS"] = ",".join(map(str, fabric.imex_channels))
        # Only NVIDIA's own hook reads that variable.
        devices += [f"{IMEX_CHANNELS}/channel{channel}" for channel in fabric.imex_channels]
    return ContainerSpec(
        name=process.name,
        image=process.target,
        argv=argv,
        env=defaults | env,
        secrets=process.secrets,
        workdir=process.workdir or RESULTS_FOLDER,
        mounts=sorted(mounts, key=lambda mount: mount.destination),
        gpu_vendor=vendor,
        gpu_ids=gpu_ids,
        devices=list(dict.fromkeys(devices)),
        privileged=job.site.privileged,
    )


def _visible_gpus(site: Site, node: Node, process: Process) -> dict[str, str]:
    """Return the variable that limits a process to its own GPUs."""
    gpus = node.facts.gpus
    numbers = ",".join(runtime_named(site.runtime).gpu_numbers(site, gpus, process.gpus))
    if gpus[process.gpus[0]].vendor == "amd":
        return {"HIP_VISIBLE_DEVICES": numbers}
    return {"CUDA_VISIBLE_DEVICES": numbers}
