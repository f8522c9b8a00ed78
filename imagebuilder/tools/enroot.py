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
# pyxis and enroot's PyTorch hook describe the step to images that set PYTORCH_VERSION: always as one rank of one.
_SET_FOR_PYTORCH = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")


def require_mountable(path: str) -> None:
    """pyxis splits at commas and colons, and writes each path into a shell script, between double quotes."""
    if found := re.search(r'[\s,:\\$#"`]', path):
        raise BadInput(
            f"pyxis cannot mount {path!r}: it has no way to write {found[0]!r} in a path",
            hint="rename the folder, or reach it through a path without that character",
        )


def pyxis_command(spec: ContainerSpec) -> tuple[list[str], dict[str, str | None]]:
    """What follows srun's own options, and the changes to srun's environment."""
    mounts = ["tmpfs:/tmp"]
    for mount in spec.mounts:
        require_mountable(mount.source)
        require_mountable(mount.destination)
        mounts.append(f"{mount.source}:{mount.destination}" + ("" if mount.writable else ":ro"))
    # enroot's hook reads these before the container starts.
    for_hook = {"NVIDIA_VISIBLE_DEVICES": "all" if spec.gpu_vendor == "nvidia" else "void"}
    if spec.gpu_vendor == "nvidia":
        for_hook["NVIDIA_DRIVER_CAPABILITIES"] = spec.env.get("NVIDIA_DRIVER_CAPABILITIES", "compute,utility")
    passed = [*for_hook, *spec.secrets]
    kept = {name for name in os.environ if _FOR_SRUN.fullmatch(name)}
    hidden = {name for name in (*kept, *_SET_BY_SLURM, *_SET_FOR_PYTORCH) if not name.startswith("SLURM_")} - set(
        passed
    )
    options = [
        f"--container-image={spec.image}",
        f"--container-mounts={','.join(mounts)}",
        f"--container-workdir={spec.workdir}",
        f"--container-env={','.join(passed)}",
        "--container-readonly",
        "--no-container-mount-home",
        "--no-container-remap-root",
        "--no-container-entrypoint",
    ]
    # Values go as arguments: under pyxis the image's own would win, and enroot's files cannot hold every text.
    command = [
        "/usr/bin/env",
        *(f"--unset={name}" for name in sorted(hidden)),
        *(f"{name}={value}" for name, value in spec.env.items() if name not in spec.secrets),
        # env would take a program with `=` for a variable, and srun a lone colon for the start of another step.
        *(["/bin/sh", "-c", f"exec {shlex.join(spec.argv)}"] if "=" in spec.argv[0] or ":" in spec.argv else spec.argv),
    ]
    dropped = dict.fromkeys(os.environ.keys() - kept - set(spec.secrets))
    return [*options, *command], {**dropped, **for_hook}
