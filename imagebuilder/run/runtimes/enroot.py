"""The enroot runtime: pyxis unpacks a squashfs once on each node, and starts each container as a step of our job."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable
from typing import NamedTuple, cast

import msgspec

from imagebuilder.common.errors import BadInput, Unavailable
from imagebuilder.image.contents.python import DEFAULT_PATH
from imagebuilder.model.plan import Mount
from imagebuilder.model.site import Site, Slurm
from imagebuilder.run.job import JobImage
from imagebuilder.run.runtimes.enroot_files import EnrootFiles, name_prefix
from imagebuilder.run.runtimes.entry import Entry
from imagebuilder.run.runtimes.runtime import NodeRuntime
from imagebuilder.run.runtimes.squashfs.runtime import Child, SquashfsNode, SquashfsRuntime
from imagebuilder.tools import pyxis, slurm
from imagebuilder.tools.docker.containers import ContainerSpec
from imagebuilder.tools.process import Environment
from imagebuilder.tools.pyxis_unpack import HookTraces, try_hooks, unpack

_AMD_DEVICES = ("/dev/kfd", "/dev/dri")
_CONTAINER_OPTION = re.compile(r"--(no-)?container.*")
_OUTPUT_OPTION = re.compile(r"(--(output|error|label|pty)(=.*)?|-[oel].*)")


class EnrootRuntime(SquashfsRuntime):
    """enroot, through the options that pyxis adds to srun."""

    needs_slurm = True

    def require_mountable(self, paths: Iterable[str]) -> None:
        """Refuse a path that pyxis has no way to write."""
        for path in paths:
            pyxis.require_mountable(path)

    def require_passable(self, site: Site, secrets: list[str]) -> None:
        """Refuse a secret that enroot would garble, and an option that would undo ours."""
        for secret in secrets:
            pyxis.require_passable(secret)
        assert site.slurm
        for option in (*site.slurm.sbatch_options, *site.slurm.srun_options):
            if _CONTAINER_OPTION.fullmatch(option):
                raise BadInput(
                    f"the site's {option.partition('=')[0]} would replace an option that imagebuilder gives to pyxis",
                    hint="use the site file's `mounts`, `env` and `secrets`",
                )
        for option in site.slurm.srun_options:
            if _OUTPUT_OPTION.fullmatch(option):
                raise BadInput(f"the site's {option} would change what each process prints", hint="leave it out")

    def node_part(self) -> EnrootFiles:
        """Return what the agent does on a node for this runtime."""
        return EnrootFiles()

    def open_through_slurm(self, settings: Slurm, node: str, node_part: object) -> NodeRuntime:
        """Return the job steps of one node."""
        return EnrootNode(settings, node, cast(EnrootFiles, node_part))


class _Unpacked(NamedTuple):
    container: str
    image_env: dict[str, str]
    rewritten: set[str] | None
    """The files that hooks have written into it, or deleted. None if the image cannot tell."""
    tried: list[dict[str, str]]
    """Each set of variables with which the hooks have been watched."""


class EnrootNode(SquashfsNode):
    """One run's containers on one node of our Slurm job, each as a step."""

    def __init__(self, settings: Slurm, node: str, files: EnrootFiles) -> None:
        super().__init__(files, "pyxis")
        self._enroot_files = files
        self._settings = settings
        self._node = node
        self._job = os.environ["SLURM_JOB_ID"]
        self._version = ""
        self._hostname = ""
        self._unpacked: dict[str, _Unpacked] = {}
        """By the path of the squashfs."""

    def _make_ready(self, images: list[JobImage]) -> str:
        if not self._version:
            self._version, self._hostname = self._enroot_files.claim_containers(self._job, self._node)
        for image in images:
            assert image.squashfs
            if image.squashfs not in self._unpacked:
                container = f"{name_prefix(self._job, self._node)}{len(self._unpacked)}"
                traces = unpack(self._srun("unpack"), image.squashfs, container)
                rewritten = None
                if traces.is_known:
                    rewritten = self._changed_paths(image.squashfs, traces)
                self._unpacked[image.squashfs] = _Unpacked(container, image.env, rewritten, [pyxis.NO_GPUS])
        return f"enroot {self._version}"

    def _completed(self, spec: ContainerSpec) -> ContainerSpec:
        """Set HOSTNAME and PATH as Docker does, and mount the devices, which ENROOT_RESTRICT_DEV would leave out."""
        spec = msgspec.structs.replace(spec, env={"HOSTNAME": self._hostname, "PATH": DEFAULT_PATH} | spec.env)
        devices = list(spec.devices)
        if spec.gpu_vendor == "amd":
            devices += _AMD_DEVICES
        if not devices:
            return spec
        mounts = [Mount(device, device, True) for device in self._files.existing(devices)]
        return msgspec.structs.replace(spec, mounts=[*spec.mounts, *mounts])

    def _command(self, spec: ContainerSpec) -> tuple[list[str], Environment]:
        unpacked = self._unpacked[spec.image]
        for_hooks = pyxis.hook_variables(spec, unpacked.image_env)
        if for_hooks not in unpacked.tried:
            self._try_hooks(spec.image, for_hooks)
        command, env_changes = pyxis.step_command(spec, unpacked.container, for_hooks)
        return [*self._srun(spec.name), *command], env_changes

    def _try_hooks(self, squashfs: str, for_hooks: dict[str, str]) -> None:
        """Note what the hooks write into the image. A site's may act only on containers that have GPUs."""
        unpacked = self._unpacked[squashfs]
        if unpacked.rewritten is None:
            return
        # A step that is still starting would move the time from which files count as rewritten.
        for name in self._started:
            self.entry(name)
        traces = try_hooks(self._srun("hooks"), squashfs, unpacked.container, for_hooks)
        unpacked.rewritten.update(self._changed_paths(squashfs, traces))
        unpacked.tried.append(for_hooks)

    def _changed_paths(self, squashfs: str, traces: HookTraces) -> set[str]:
        return {*traces.written, *self._enroot_files.deleted(squashfs, traces.folders)}

    def entry(self, name: str) -> Entry:
        """Wait for the command to start, and return how it found its container."""
        entry = super().entry(name)
        rewritten = self._unpacked[self._started[name].squashfs].rewritten
        entry.rewritten = None if rewritten is None else sorted(rewritten)
        return entry

    def _ask_to_stop(self, running: dict[str, Child]) -> None:
        # Not through Slurm: signalling srun kills a step outright, scancel may reach only its top
        # process, and under enable_stepmgr the controller does not know the steps.
        with contextlib.suppress(Unavailable):
            self._files.terminate(list(running))

    def _srun(self, name: str) -> list[str]:
        return slurm.step(self._settings, self._node, f"{name}@{self._node}")
