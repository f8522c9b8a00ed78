"""Starting a squashfs with enroot, through the options that pyxis adds to srun."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping

from imagebuilder.common.errors import BadInput
from imagebuilder.tools import container_start, process
from imagebuilder.tools.docker.containers import ContainerSpec

# pyxis hands srun's whole environment to the container, so srun gets only what it and enroot need.
_FOR_SRUN = re.compile(r"(SLURMD?|SRUN|XDG|MELLANOX)_.*|PATH|HOME|USER|LOGNAME|LD_LIBRARY_PATH")
_FOR_HOOKS = ("NVIDIA_", "MELLANOX_")
NO_GPUS = {"NVIDIA_VISIBLE_DEVICES": "void"}
"""Keeps NVIDIA's hook off, even if the image asks for GPUs."""
_SET_BY_SLURM = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "TMPDIR", "SRUN_DEBUG")
_SET_BY_ENROOT = ("TERM", "SHELL", "SHLVL", "OLDPWD")
# pyxis and enroot's PyTorch hook describe the step to images that set PYTORCH_VERSION, and always
# as one rank of one.
_SET_FOR_PYTORCH = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
# With no folder of settings, the user's own mounts, variables and hooks do not apply. With no login
# shell, the image's profile does not, as under Docker.
_SETTINGS = {"ENROOT_CONFIG_PATH": "/dev/null/none", "ENROOT_LOGIN_SHELL": "n"}
# From enroot 4.2 a cluster can give each container namespaces of its own, in which it would reach no other.
_SETTINGS |= {f"ENROOT_UNSHARE_{kind}": "n" for kind in ("NET", "IPC", "PID", "UTS")}
ISOLATED = ["--container-readonly", "--no-container-mount-home", "--no-container-remap-root"]
ISOLATED += ["--no-container-entrypoint"]
# If a step's top process dies of SIGKILL, as when memory runs out, srun drops its last output. So
# that process is a shell, which outlasts the command and the signals that stop it.
_OUTLAST = ["/bin/sh", "-c", 'trap : HUP INT TERM; "$@"; exit $?', "sh"]


def require_mountable(path: str) -> None:
    """Refuse a path that pyxis cannot mount.

    It splits at commas and colons, and writes each path into a shell script between double quotes.
    """
    if found := re.search(r'[\s,:\\$#"`]', path):
        raise BadInput(
            f"pyxis cannot mount {path!r}: it has no way to write {found[0]!r} in a path",
            hint="rename the folder, or reach it through a path without that character",
        )


def require_passable(secret: str) -> None:
    """Refuse a secret of several lines, since enroot would take each further line for a variable."""
    if "\n" in os.environ[secret]:
        raise BadInput(
            f"enroot cannot pass on {secret}: its value has a line break",
            hint="encode it, as with base64, or mount it as a file",
        )


def step_command(
    spec: ContainerSpec, container: str, for_hooks: dict[str, str]
) -> tuple[list[str], process.Environment]:
    """Return what follows srun's own options to start an unpacked container, and the changes to srun's environment."""
    options = [
        # pyxis reads this only if the container is not there.
        f"--container-image={spec.image}",
        # This takes the container's files, and does not join its other processes' mounts.
        f"--container-name={container}:no_exec",
        f"--container-mounts={','.join(_mounts(spec))}",
        f"--container-workdir={spec.workdir}",
        *ISOLATED,
    ]
    if spec.secrets:
        options.append(f"--container-env={','.join(spec.secrets)}")
    for_enroot = _SETTINGS | for_hooks
    # A user's MELLANOX_* do act on the container, so they stay in it, to be recorded.
    inherited = {name for name in os.environ if _FOR_SRUN.fullmatch(name)}
    inherited = {name for name in inherited if not name.startswith(("SLURM", "MELLANOX_"))}
    hidden = {*inherited, *for_enroot, *_SET_BY_SLURM, *_SET_BY_ENROOT, *_SET_FOR_PYTORCH} - set(spec.secrets)
    return [*options, *_OUTLAST, *_command(spec, hidden)], _only_for_srun(spec.secrets) | for_enroot


def enroot_environment() -> dict[str, str | None]:
    """Return the changes that give enroot the environment that it has in our steps."""
    return _only_for_srun([]) | _SETTINGS


def _only_for_srun(secrets: list[str]) -> dict[str, str | None]:
    return {name: None for name in os.environ if not _FOR_SRUN.fullmatch(name) and name not in secrets}


def _mounts(spec: ContainerSpec) -> list[str]:
    mounts = []
    for mount in spec.mounts:
        require_mountable(mount.source)
        require_mountable(mount.destination)
        text = f"{mount.source}:{mount.destination}"
        if not mount.writable:
            text += ":ro"
        mounts.append(text)
    return mounts


def hook_variables(spec: ContainerSpec, image_env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables for enroot's hooks, which read srun's environment and never the command's."""
    asked = {name: value for name, value in spec.env.items() if name.startswith(_FOR_HOOKS)}
    if spec.gpu_vendor != "nvidia":
        return asked | NO_GPUS
    # An image's own choice of GPUs does not count, as under Docker.
    if asked.get("NVIDIA_VISIBLE_DEVICES") == image_env.get("NVIDIA_VISIBLE_DEVICES"):
        asked["NVIDIA_VISIBLE_DEVICES"] = "all"
    return {"NVIDIA_DRIVER_CAPABILITIES": "compute,utility"} | asked


def _command(spec: ContainerSpec, hidden: set[str]) -> list[str]:
    """Return the container's command, behind an `env` that sets its variables and unsets `hidden`."""
    command = ["/usr/bin/env"]
    command += [f"--unset={name}" for name in sorted(hidden)]
    # Values go as arguments: under pyxis the image's own would win, and enroot's files cannot hold
    # every text.
    command += [f"{name}={value}" for name, value in spec.env.items() if name not in spec.secrets]
    argv = spec.argv
    # srun would take a lone colon for the start of another step.
    if ":" in argv:
        argv = ["/bin/sh", "-c", f"exec {shlex.join(argv)}"]
    return [*command, *container_start.with_limits(spec, argv)]
