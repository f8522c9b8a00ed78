"""A site file: what belongs to one machine or cluster, and not to a recipe.

The docstrings and descriptions of its tables are published in schemas/ and docs/reference.md.
"""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from imagebuilder.common.errors import BadInput
from imagebuilder.common.toml import Table
from imagebuilder.common.yaml import as_struct, fail, read_yaml, where_of
from imagebuilder.model.image_ref import plain_registry
from imagebuilder.model.project import Project
from imagebuilder.model.recipe_rules import check_variable, container_path

SITE_VARIABLE = "IMAGEBUILDER_SITE"


def doc(description: str) -> Meta:
    """Describe a key for the schema and the reference."""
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

    slurm: Annotated[Slurm | None, doc("Runs go through Slurm. Without it, they use this machine.")] = None
    runtime: Annotated[
        Literal["docker", "enroot", "apptainer"], doc("What starts containers. enroot needs `slurm`.")
    ] = "docker"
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


def find_site(project: Project, named: Path | None = None) -> Site:
    """Return the site's settings, or the defaults if there is no site file.

    The file is the one named outright or by IMAGEBUILDER_SITE, or else the project's site.yaml, or
    else the user's. IMAGEBUILDER_REGISTRY wins over its `registry`.
    """
    site = _site_in_a_file(project, named)
    site.registry = plain_registry(os.environ.get("IMAGEBUILDER_REGISTRY", "")) or site.registry
    return site


def _site_in_a_file(project: Project, named: Path | None) -> Site:
    chosen = named or os.environ.get(SITE_VARIABLE)
    if chosen:
        return load_site(Path(os.path.expanduser(chosen)))
    settings = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "imagebuilder"
    if other := os.environ.get("IMAGEBUILDER_CONFIG"):
        settings = Path(os.path.expanduser(other)).parent
    for folder in (project.root, settings):
        for name in ("site.yaml", "site.yml"):
            if (folder / name).is_file():
                return load_site(folder / name)
    return Site()


def load_site(path: Path) -> Site:
    """Read and check a site file. Host paths come back absolute."""
    data = read_yaml(path)
    if "slurm" in data and data["slurm"] is None:
        data["slurm"] = {}  # The bare key still asks for Slurm.
    site = as_struct(data, Site, str(path))
    if site.runtime == "enroot" and site.slurm is None:
        raise BadInput(f"{where_of(data['runtime'])}: enroot is started through Slurm", hint="add `slurm: {}`")
    _check_values(site)
    if site.registry:
        site.registry = plain_registry(site.registry)
    _make_paths_absolute(site, path.parent)
    # Executors write the site down for the nodes, and msgspec encodes only exact strings.
    return msgspec.convert(msgspec.to_builtins(site, enc_hook=str), Site)


def _check_values(site: Site) -> None:
    if site.slurm:
        for option in (*site.slurm.sbatch_options, *site.slurm.srun_options):
            if not option.startswith("-") or re.search(r"\n|\s--\w|^-[\w-]+\s", option):
                fail(option, f"{option!r} is not one option", "write it as --name=value")
    for adapter in site.rdma_devices:
        if len(adapter.split()) != 1:
            fail(adapter, f"{adapter!r} is not one adapter", "write [mlx5_0, mlx5_1]")
    for name, value in site.env.items():
        check_variable(name, value)


def _make_paths_absolute(site: Site, folder: Path) -> None:
    if site.squashfs:
        site.squashfs = _absolute(site.squashfs, folder)
    if site.jit_cache:
        site.jit_cache = _absolute(site.jit_cache, folder)
    site.models = {name: _absolute(weights, folder) for name, weights in site.models.items()}
    site.host_libraries = [_absolute(library, folder) for library in site.host_libraries]
    for mount in site.mounts:
        mount.source = _absolute(mount.source, folder)
        container_path(mount.destination, mount.destination)


def _absolute(text: str, folder: Path) -> str:
    """Return a path from `folder`, with its `~` and its variables expanded."""
    if not text.strip():
        fail(text, "the path is empty")
    for name in re.findall(r"\$\{?([A-Za-z_]\w*)", text):
        if not os.environ.get(name):
            fail(text, f"the path uses ${name}, which is not set here", "export it, or write the path out")
    return os.path.abspath(folder / os.path.expanduser(os.path.expandvars(text)))
