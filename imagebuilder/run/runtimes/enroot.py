"""The enroot runtime: pyxis starts each container from a squashfs, as a step of our Slurm job."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable

from imagebuilder.common.errors import Unavailable
from imagebuilder.model.site import Slurm
from imagebuilder.run.job import JobImage
from imagebuilder.run.runtimes.runtime import NodeRuntime
from imagebuilder.run.runtimes.squashfs.check import SquashfsCheck
from imagebuilder.run.runtimes.squashfs.runtime import Child, SquashfsNode, SquashfsRuntime
from imagebuilder.tools import enroot, slurm
from imagebuilder.tools.docker.containers import ContainerSpec
from imagebuilder.tools.process import Environment

# srun's status is the command's, so only its words tell a broken node from a failed benchmark.
_NEVER_STARTED = (
    "error: pyxis:",
    "unrecognized option '--container-",
    "srun: error: Unable to",
    "Node failure on",
)


class EnrootRuntime(SquashfsRuntime):
    """enroot, through the options that pyxis adds to srun."""

    needs_slurm = True

    def __init__(self) -> None:
        # All nodes see the same files, so one check serves them all.
        self._check = SquashfsCheck()

    def require_mountable(self, paths: Iterable[str]) -> None:
        """Refuse a path that pyxis has no way to write."""
        for path in paths:
            enroot.require_mountable(path)

    def open_through_slurm(self, settings: Slurm, node: str) -> NodeRuntime:
        """Return the job steps of one node."""
        return EnrootNode(settings, node, self._check)


class EnrootNode(SquashfsNode):
    """One run's containers on one node of our Slurm job, each as a step."""

    def __init__(self, settings: Slurm, node: str, check: SquashfsCheck) -> None:
        super().__init__(check)
        self._settings = settings
        self._node = node

    def _make_ready(self, images: list[JobImage]) -> tuple[str, list[str]]:
        return "enroot", []

    def _command(self, spec: ContainerSpec) -> tuple[list[str], Environment]:
        command, env_changes = enroot.pyxis_command(spec)
        srun = slurm.step(self._settings, self._node, self._step_name(spec.name))
        return [*srun, *command], env_changes

    def _failure_to_start(self, name: str, status: int, tail: list[str]) -> str | None:
        if status != 0 and any(sign in line for line in tail for sign in _NEVER_STARTED):
            return f"pyxis could not start {name} on {self._node}:"
        return None

    def _ask_to_stop(self, running: dict[str, Child]) -> None:
        with contextlib.suppress(Unavailable):
            slurm.terminate_steps(os.environ["SLURM_JOB_ID"], [self._step_name(name) for name in running])

    def _step_name(self, name: str) -> str:
        return f"{name}@{self._node}"
