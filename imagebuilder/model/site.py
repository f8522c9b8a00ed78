"""A site file: what belongs to one machine or cluster, and not to a recipe."""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import Meta

from imagebuilder.model.documents import Table


def doc(description: str) -> Meta:
    return Meta(description=description)


class HostMount(Table, kw_only=True):
    source: Annotated[str, doc("On the host: absolute, or from the project's root (in a site file, from that file).")]
    destination: Annotated[str, doc("An absolute path in the container.")]
    writable: Annotated[bool, doc("Mounts are read-only unless this is set.")] = False


class Slurm(Table, kw_only=True):
    partition: Annotated[str | None, doc("sbatch --partition.")] = None
    account: Annotated[str | None, doc("sbatch --account.")] = None
    time: Annotated[str | None, doc("sbatch --time.")] = None
    exclusive: Annotated[bool, doc("Take whole nodes.")] = True
    request_gpus: Annotated[bool, doc("Ask for GPUs by count; false where Slurm does not manage them.")] = True
    sbatch_options: Annotated[list[str], doc("Further options, such as --qos=high.")] = []
    srun_options: Annotated[list[str], doc("Further options for each step, such as --mpi=pmix.")] = []
    python: Annotated[
        str | None, doc("The Python that has imagebuilder on the compute nodes; by default, the one that submits.")
    ] = None


class Site(Table, kw_only=True):
    """One machine or cluster."""

    slurm: Annotated[Slurm | None, doc("Runs go through Slurm. Without it, they use this machine's Docker.")] = None
    runtime: Annotated[Literal["docker", "enroot"], doc("What starts containers. enroot needs `slurm`.")] = "docker"
    registry: Annotated[str | None, doc("Where images are pushed: target T is REGISTRY/T.")] = None
    squashfs: Annotated[str | None, doc("The folder of exported images, visible on every node.")] = None
    jit_cache: Annotated[str | None, doc("The host folder for JIT caches; by default, in the user's cache.")] = None
    gpus_per_node: Annotated[Annotated[int, Meta(ge=0)] | None, doc("A plan that needs more is refused.")] = None
    models: Annotated[dict[str, str], doc("The folder of each model's weights, by the model's name.")] = {}
    interface: Annotated[
        str | None, doc("The network interface whose address nodes reach each other at; also set for NCCL and Gloo.")
    ] = None
    rdma_devices: Annotated[
        list[str], doc("Adapters such as mlx5_0, for NCCL and MoRI. With any, containers get /dev/infiniband.")
    ] = []
    devices: Annotated[list[str], doc("Further device files for Docker containers.")] = []
    privileged: Annotated[bool, doc("Start Docker containers with --privileged.")] = False
    host_libraries: Annotated[
        list[str], doc("Host files to mount read-only at the same path, such as RDMA providers; * is a pattern.")
    ] = []
    mounts: Annotated[list[HostMount], doc("For every process.")] = []
    env: Annotated[dict[str, str], doc("For every process; only -e wins over it.")] = {}
    secrets: Annotated[list[str], doc("Variables to pass on by name, and never record.")] = []
