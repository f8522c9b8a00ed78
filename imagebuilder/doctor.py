"""Whether this machine can build and run."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import msgspec

from imagebuilder.build.compile.resources import GIB
from imagebuilder.common.credentials import redact
from imagebuilder.common.errors import ImagebuilderError, Unavailable
from imagebuilder.model.hardware import MACHINES
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.docker.buildx import Builder
from imagebuilder.tools.git import repository
from imagebuilder.tools.uv_settings import index_settings

_ROOM_FOR_A_GPU_IMAGE = 100 * GIB


class DoctorCheck(msgspec.Struct):
    name: str
    state: Literal["ok", "failed", "absent"]
    """`absent` is something that only some uses need."""
    detail: str
    hint: str | None = None


def examine_machine(workspace: Workspace) -> list[DoctorCheck]:
    required: dict[str, Callable[[], str]] = {
        "engine": lambda: _engine(workspace),
        "buildx": lambda: _buildx(workspace),
        "git": repository.require_modern,
        "store": lambda: _store(workspace),
        "indexes": lambda: ", ".join(index.url for index in index_settings(Path.cwd()).indexes) or "none",
    }
    symptoms = []
    for name, examine in required.items():
        try:
            symptoms.append(DoctorCheck(name, "ok", redact(examine())))
        except ImagebuilderError as error:
            symptoms.append(DoctorCheck(name, "failed", redact(error.message), error.hint))
    if mirrors := workspace.settings.mirrors:
        symptoms.append(DoctorCheck("mirrors", "ok", redact(", ".join(f"{a} → {b}" for a, b in mirrors.items()))))
    emulators = [m for m in MACHINES.values() if Path(f"/proc/sys/fs/binfmt_misc/qemu-{m}").exists()]
    gpus = [vendor for vendor, device in (("AMD", "/dev/kfd"), ("NVIDIA", "/dev/nvidiactl")) if Path(device).exists()]
    optional = (
        ("gpu", ", ".join(gpus), "GPU recipes on this machine"),
        ("emulation", ", ".join(emulators), "compiling for another platform without a builder of that platform"),
        ("slurm", shutil.which("sbatch"), "recipes on several nodes"),
        ("sqfstar", shutil.which("sqfstar"), "squashfs images for enroot"),
        ("cosign", shutil.which("cosign"), "signatures"),
    )
    return symptoms + [
        DoctorCheck(n, "ok" if found else "absent", found or f"needed only for {use}") for n, found, use in optional
    ]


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
        raise Unavailable(
            f"cannot write to {workspace.store.root}: {error.strerror}", hint="set IMAGEBUILDER_CACHE"
        ) from error
    tight = ", which is tight for GPU targets" if free < _ROOM_FOR_A_GPU_IMAGE else ""
    return f"{workspace.store.root}: {free / GIB:.0f} GiB free{tight}"
