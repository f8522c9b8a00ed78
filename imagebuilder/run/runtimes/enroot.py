"""The enroot runtime: pyxis starts each container from a squashfs, as a step of our Slurm job."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from imagebuilder.common.errors import Refused, Unavailable
from imagebuilder.model.result import Taint
from imagebuilder.model.site import Site, Slurm
from imagebuilder.run.job import JobImage
from imagebuilder.run.runtimes.log import Log
from imagebuilder.run.runtimes.runtime import Launch, NodeRuntime, Runtime
from imagebuilder.squashfs.receipt import damage
from imagebuilder.tools import enroot, signals, slurm
from imagebuilder.tools.channel import Watched
from imagebuilder.tools.docker.containers import GRACE_SECONDS
from imagebuilder.tools.host.gpus import Gpu

if TYPE_CHECKING:
    from imagebuilder.run.images import FoundImage, ImageFinder

# srun's status is the command's, so only its words tell a broken node from a failed benchmark.
_NEVER_STARTED = (
    "error: pyxis:",
    "unrecognized option '--container-",
    "srun: error: Unable to",
    "Node failure on",
)


class EnrootRuntime(Runtime):
    """enroot, through the options that pyxis adds to srun."""

    needs_slurm = True

    def __init__(self) -> None:
        # All nodes see the same files, so one check serves them all.
        self._check = _SquashfsCheck()

    def image_for(self, finder: ImageFinder) -> FoundImage:
        """Return the target's squashfs, which is written now if none has been exported."""
        from imagebuilder.run.runtimes.enroot_images import find_or_export

        return find_or_export(finder)

    def gpu_numbers(self, site: Site, gpus: Sequence[Gpu], positions: Sequence[int]) -> list[str]:
        """Return the numbers that the GPUs have in our job."""
        return [gpus[position].index for position in positions]

    def require_mountable(self, paths: Iterable[str]) -> None:
        """Refuse a path that pyxis has no way to write."""
        for path in paths:
            enroot.require_mountable(path)

    def open_through_slurm(self, settings: Slurm, node: str) -> NodeRuntime:
        """Return the job steps of one node."""
        return EnrootNode(settings, node, self._check)


class _SquashfsCheck:
    """Compares each squashfs with its receipt once, and again whenever the file has been touched.

    The job may have waited in the queue for days since the file was last looked at.
    """

    def __init__(self) -> None:
        self._intact: set[tuple[int, ...]] = set()

    def require_intact(self, image: JobImage) -> str:
        """Refuse a squashfs that differs from its receipt. Return its path."""
        assert image.squashfs and image.receipt
        path = Path(image.squashfs)
        identity = _file_identity(path)
        if identity in self._intact:
            return image.squashfs
        if fault := damage(path, image.receipt, read_all=True):
            raise Refused(
                f"{path} is not the squashfs that was verified: {fault}",
                hint=f"`imagebuilder export {image.target}` replaces it",
            )
        self._intact.add(identity)
        return image.squashfs


def _file_identity(path: Path) -> tuple[int, ...]:
    """Return numbers that change whenever the file is written to or replaced."""
    if not path.exists():
        return ()
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class _JobStep(NamedTuple):
    srun: Watched
    log: Log


class EnrootNode:
    """One run's containers on one node of our Slurm job."""

    def __init__(self, settings: Slurm, node: str, check: _SquashfsCheck) -> None:
        self._settings = settings
        self._node = node
        self._check = check
        self._images: dict[str, JobImage] = {}
        self._started: dict[str, _JobStep] = {}

    def prepare(self, images: list[JobImage]) -> tuple[str, list[str]]:
        """Refuse any squashfs that has changed since it was verified."""
        for image in images:
            self._check.require_intact(image)
            self._images[image.target] = image
        return "enroot", []

    def start(self, launch: Launch) -> None:
        """Start a container as a step of the job."""
        image = self._images[launch.spec.image]
        squashfs = self._check.require_intact(image)
        env = {**image.env, **launch.spec.env}
        spec = msgspec.structs.replace(launch.spec, image=squashfs, env=env)
        command, env_changes = enroot.pyxis_command(spec)
        log = Log(launch.log, launch.hidden, launch.awaited, launch.echo)
        srun = slurm.step(self._settings, self._node, self._step_name(spec.name))
        # An interruption must not fall between starting a step and noting it for `close`.
        with signals.deferred():
            process = Watched([*srun, *command], env_changes, log.write)
            self._started[spec.name] = _JobStep(process, log)

    def _step_name(self, name: str) -> str:
        return f"{name}@{self._node}"

    def ended(self) -> dict[str, int]:
        """Return the status of each command that has ended. Raise if one never started."""
        statuses = {}
        for name, step in self._started.items():
            step.log.require_written()
            status = step.srun.status
            if status is None:
                continue
            statuses[name] = status
            step.srun.wait(0)
            tail = step.log.close()
            if status != 0 and _never_started(tail):
                raise Unavailable("\n  ".join([f"pyxis could not start {name} on {self._node}:", *tail]))
        return statuses

    def has_printed(self, name: str, text: str) -> bool:
        """Return whether the container's log has had that text."""
        return self._started[name].log.has_seen(text)

    def taints(self, name: str) -> list[Taint]:
        """Return none, since the image is mounted read-only."""
        return []

    def stop(self, names: list[str]) -> dict[str, list[str]]:
        """Signal all steps at once, so that they share one period of grace, then end them."""
        tails = {}
        with signals.deferred():
            stopping = {name: self._started.pop(name) for name in names if name in self._started}
            running = [self._step_name(name) for name, step in stopping.items() if step.srun.status is None]
            if running:
                with contextlib.suppress(Unavailable):
                    slurm.terminate_steps(os.environ["SLURM_JOB_ID"], running)
            deadline = time.monotonic() + GRACE_SECONDS
            for name, step in stopping.items():
                step.srun.wait(max(deadline - time.monotonic(), 0))
                step.srun.close()
                tails[name] = step.log.close()
        return tails

    def close(self) -> None:
        """End every step that is left."""
        self.stop(list(self._started))


def _never_started(tail: list[str]) -> bool:
    return any(sign in line for line in tail for sign in _NEVER_STARTED)
