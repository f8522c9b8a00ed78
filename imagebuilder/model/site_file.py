"""Finding and reading the site file."""

from __future__ import annotations

import os
import re
from pathlib import Path

import msgspec

from imagebuilder.model.errors import BadInput
from imagebuilder.model.project import Project
from imagebuilder.model.recipe_rules import check_variable, container_path
from imagebuilder.model.site import Site
from imagebuilder.model.yaml_file import as_struct, fail, read_yaml, where_of

SITE_VARIABLE = "IMAGEBUILDER_SITE"


def find_site(project: Project, named: Path | None = None) -> Site:
    """The file named outright or by IMAGEBUILDER_SITE, the project's site.yaml, or the user's. It is optional."""
    if chosen := named or os.environ.get(SITE_VARIABLE):
        return load_site(Path(os.path.expanduser(chosen)))
    settings = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "imagebuilder"
    if other := os.environ.get("IMAGEBUILDER_CONFIG"):
        settings = Path(os.path.expanduser(other)).parent
    candidates = (folder / name for folder in (project.root, settings) for name in ("site.yaml", "site.yml"))
    return next((load_site(path) for path in candidates if path.is_file()), Site())


def load_site(path: Path) -> Site:
    """Host paths come back absolute."""
    data = read_yaml(path)
    if "slurm" in data and data["slurm"] is None:
        data["slurm"] = {}  # The bare key still asks for Slurm.
    site = as_struct(data, Site, str(path))
    if site.runtime == "enroot" and site.slurm is None:
        raise BadInput(f"{where_of(data['runtime'])}: enroot is started through Slurm", hint="add `slurm: {}`")
    for option in [*site.slurm.sbatch_options, *site.slurm.srun_options] if site.slurm else []:
        if not option.startswith("-") or re.search(r"\n|\s--\w|^-[\w-]+\s", option):
            fail(option, f"{option!r} is not one option", "write it as --name=value")

    for adapter in site.rdma_devices:
        if len(adapter.split()) != 1:
            fail(adapter, f"{adapter!r} is not one adapter", "write [mlx5_0, mlx5_1]")
    for name, value in site.env.items():
        check_variable(name, value)

    def absolute(text: str) -> str:
        if not text.strip():
            fail(text, "the path is empty")
        for name in re.findall(r"\$\{?([A-Za-z_]\w*)", text):
            if not os.environ.get(name):
                fail(text, f"the path uses ${name}, which is not set here", "export it, or write the path out")
        return os.path.abspath(path.parent / os.path.expanduser(os.path.expandvars(text)))

    site.registry = site.registry and site.registry.strip().removeprefix("docker://").rstrip("/")
    site.squashfs = site.squashfs and absolute(site.squashfs)
    site.jit_cache = site.jit_cache and absolute(site.jit_cache)
    site.models = {name: absolute(folder) for name, folder in site.models.items()}
    site.host_libraries = [absolute(library) for library in site.host_libraries]
    for mount in site.mounts:
        mount.source = absolute(mount.source)
        container_path(mount.destination, mount.destination)
    # Executors write the site down for the nodes, and msgspec encodes only exact strings.
    return msgspec.convert(msgspec.to_builtins(site, enc_hook=str), Site)
