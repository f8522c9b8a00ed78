"""Starting a squashfs with enroot, through the options that pyxis adds to srun."""

from __future__ import annotations

import os
import re
import shlex

from imagebuilder.common.errors import BadInput
from imagebuilder.tools.docker.containers import ContainerSpec

# pyxis hands srun's whole environment to the container, so srun gets only what it and enroot need.
_FOR_SRUN = re.compile(r"(SLURM|SRUN|ENROOT|XDG|MELLANOX)_.*|PATH|HOME|USER|LOGNAME|LD_LIBRARY_PATH")
_SET_BY_SLURM = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "TMPDIR")
# pyxis and enroot's PyTorch hook describe the step to images that set PYTORCH_VERSION, and always
# as one rank of one.
_SET_FOR_PYTORCH = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")


def require_mountable(path: str) -> None:
    """Refuse a path that pyxis cannot mount.

    It splits at commas and colons, and writes each path into a shell script between double quotes.
    """
    if found := re.search(r'[\s,:\\$#"`]', path):
        raise BadInput(
            f"pyxis cannot mount {path!r}: it has no way to write {found[0]!r} in a path",
            hint="rename the folder, or reach it through a path without that character",
        )


def pyxis_command(spec: ContainerSpec) -> tuple[list[str], dict[str, str | None]]:
    """Return what follows srun's own options, and the changes to srun's environment."""
    for_hook = _nvidia_hook_variables(spec)
    passed = [*for_hook, *spec.secrets]
    options = [
        f"--container-image={spec.image}",
        f"--container-mounts={','.join(_mounts(spec))}",
        f"--container-workdir={spec.workdir}",
        f"--container-env={','.join(passed)}",
        "--container-readonly",
        "--no-container-mount-home",
        "--no-container-remap-root",
        "--no-container-entrypoint",
    ]
    for_srun = {name for name in os.environ if _FOR_SRUN.fullmatch(name)}
    inherited = {*for_srun, *_SET_BY_SLURM, *_SET_FOR_PYTORCH}
    hidden = {name for name in inherited if not name.startswith("SLURM_") and name not in passed}
    dropped = dict.fromkeys(os.environ.keys() - for_srun - set(spec.secrets))
    return [*options, *_command(spec, hidden)], {**dropped, **for_hook}


def _mounts(spec: ContainerSpec) -> list[str]:
    mounts = ["tmpfs:/tmp"]
    for mount in spec.mounts:
        require_mountable(mount.source)
        require_mountable(mount.destination)
        text = f"{mount.source}:{mount.destination}"
        if not mount.writable:
            text += ":ro"
        mounts.append(text)
    return mounts


def _nvidia_hook_variables(spec: ContainerSpec) -> dict[str, str]:
    """Return the variables that enroot's NVIDIA hook reads before the container starts."""
    if spec.gpu_vendor != "nvidia":
        return {"NVIDIA_VISIBLE_DEVICES": "void"}
    return {
        "NVIDIA_VISIBLE_DEVICES": "all",
        "NVIDIA_DRIVER_CAPABILITIES": spec.env.get("NVIDIA_DRIVER_CAPABILITIES", "compute,utility"),
    }


def _command(spec: ContainerSpec, hidden: set[str]) -> list[str]:
    """Return the container's command, behind an `env` that sets its variables and unsets `hidden`."""
    command = ["/usr/bin/env"]
    command += [f"--unset={name}" for name in sorted(hidden)]
    # Values go as arguments: under pyxis the image's own would win, and enroot's files cannot hold
    # every text.
    command += [f"{name}={value}" for name, value in spec.env.items() if name not in spec.secrets]
    # env would take a program with `=` for a variable, and srun would take a lone colon for the
    # start of another step.
    if "=" in spec.argv[0] or ":" in spec.argv:
        return [*command, "/bin/sh", "-c", f"exec {shlex.join(spec.argv)}"]
    return [*command, *spec.argv]
