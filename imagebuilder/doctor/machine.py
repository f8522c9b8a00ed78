"""Checks whether this machine can build and run."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from imagebuilder.build.compile.resources import GIB
from imagebuilder.common.credentials import redact
from imagebuilder.common.errors import Unavailable
from imagebuilder.model.doctor_check import DoctorCheck
from imagebuilder.model.hardware import MACHINES
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.docker.buildx import Builder
from imagebuilder.tools.git import repository
from imagebuilder.tools.uv_settings import index_settings

_DISK_FOR_A_GPU_IMAGE = 100 * GIB
_GPU_DEVICES = {"AMD": "/dev/kfd", "NVIDIA": "/dev/nvidiactl"}


def examine_machine(workspace: Workspace) -> list[DoctorCheck]:
    """Check what every use needs, and then what only some do."""
    checks = [
        *_docker(workspace),
        DoctorCheck.of("git", repository.require_modern),
        DoctorCheck.of("store", lambda: _store(workspace)),
        DoctorCheck.of("indexes", _indexes),
    ]
    mirrors = [f"{original} → {mirror}" for original, mirror in workspace.settings.mirrors.items()]
    if mirrors:
        checks.append(DoctorCheck("mirrors", "ok", redact(", ".join(mirrors))))
    checks += [
        _optional("gpu", _gpus(), "GPU recipes on this machine"),
        _optional("emulation", _emulators(), "compiling for another platform without a builder of that platform"),
        _optional("slurm", shutil.which("sbatch"), "recipes on several nodes"),
        _optional("sqfstar", shutil.which("sqfstar"), "squashfs images for enroot"),
        _optional("cosign", shutil.which("cosign"), "signatures"),
    ]
    return checks


def _docker(workspace: Workspace) -> list[DoctorCheck]:
    """A Docker that does not answer is a fault. A machine without one can still do much."""
    is_expected = shutil.which("docker") or os.environ.get("DOCKER_HOST")
    if not is_expected and not workspace.engine.reachable():
        return [_optional("engine", None, "`runtime: docker`"), _optional("buildx", None, "compiling sources")]
    return [DoctorCheck.of("engine", lambda: _engine(workspace)), DoctorCheck.of("buildx", lambda: _buildx(workspace))]


def _optional(name: str, found: str | None, use: str) -> DoctorCheck:
    if found:
        return DoctorCheck(name, "ok", found)
    return DoctorCheck(name, "absent", f"needed only for {use}")


def _engine(workspace: Workspace) -> str:
    engine = workspace.engine
    engine.require_modern()
    images = "containerd" if engine.uses_containerd else "classic"
    size = f"{engine.cpus} CPUs, {engine.memory_bytes / GIB:.0f} GiB"
    return f"Docker {engine.version} at {engine.address}: {engine.platform}, {size}, {images} image store"


def _buildx(workspace: Workspace) -> str:
    builder = Builder.find(workspace.engine)
    return f"the builder {builder.name} runs {', '.join(dict.fromkeys(builder.platforms))}"


def _store(workspace: Workspace) -> str:
    try:
        with workspace.store.scratch() as folder:
            free = shutil.disk_usage(folder).free
    except OSError as error:
        message = f"cannot write to {workspace.store.root}: {error.strerror}"
        raise Unavailable(message, hint="set IMAGEBUILDER_CACHE") from error
    detail = f"{workspace.store.root}: {free / GIB:.0f} GiB free"
    if free < _DISK_FOR_A_GPU_IMAGE:
        detail += ", which is tight for GPU targets"
    return detail


def _indexes() -> str:
    urls = [index.url for index in index_settings(Path.cwd()).indexes]
    return ", ".join(urls) or "none"


def _gpus() -> str:
    return ", ".join(vendor for vendor, device in _GPU_DEVICES.items() if Path(device).exists())


def _emulators() -> str:
    registered = Path("/proc/sys/fs/binfmt_misc")
    return ", ".join(machine for machine in MACHINES.values() if (registered / f"qemu-{machine}").exists())
