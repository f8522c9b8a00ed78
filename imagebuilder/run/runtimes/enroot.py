"""Containers that pyxis starts on one node of our Slurm job, each a step of its own."""

from __future__ import annotations

import contextlib
import os
import time
from pathlib import Path

import msgspec

from imagebuilder.common.errors import Refused, Unavailable
from imagebuilder.model.result import Taint
from imagebuilder.model.site import Slurm
from imagebuilder.run.job import JobImage
from imagebuilder.run.runtimes.log import Log
from imagebuilder.run.runtimes.runtime import Launch
from imagebuilder.squashfs.receipt import damage
from imagebuilder.tools import signals, slurm
from imagebuilder.tools.channel import Watched
from imagebuilder.tools.docker.containers import GRACE_SECONDS
from imagebuilder.tools.enroot import pyxis_command


class SquashfsCheck:
    """The job may have waited for days. Each file is read once, and again whenever it has been touched."""

    def __init__(self) -> None:
        self._sound: set[tuple[int, ...]] = set()

    def require_sound(self, image: JobImage) -> str:
        assert image.squashfs and image.receipt
        path = Path(image.squashfs)
        status = path.stat() if path.exists() else None
        identity = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns) if status else ()
        if identity not in self._sound and (fault := damage(path, image.receipt, read_all=True)):
            hint = f"`imagebuilder export {image.target}` replaces it"
            raise Refused(f"{path} is not the squashfs that was verified: {fault}", hint=hint)
        self._sound.add(identity)
        return image.squashfs


class EnrootRuntime:
    def __init__(self, settings: Slurm, node: str, check: SquashfsCheck) -> None:
        self._settings, self._node, self._check = settings, node, check
        self._images: dict[str, JobImage] = {}
        self._started: dict[str, tuple[Watched, Log]] = {}

    def prepare(self, images: list[JobImage]) -> tuple[str, list[str]]:
        for image in images:
            self._check.require_sound(image)
            self._images[image.target] = image
        return "enroot", []

    def start(self, launch: Launch) -> None:
        image = self._images[launch.spec.image]
        env = {**image.env, **launch.spec.env}
        spec = msgspec.structs.replace(launch.spec, image=self._check.require_sound(image), env=env)
        command, changes = pyxis_command(spec)
        log = Log(launch.log, launch.hidden, launch.awaited, launch.echo)
        step = slurm.step(self._settings, self._node, self._step_name(spec.name))
        with signals.deferred():
            self._started[spec.name] = Watched([*step, *command], changes, log.write), log

    def _step_name(self, name: str) -> str:
        return f"{name}@{self._node}"

    def ended(self) -> dict[str, int]:
        statuses = {}
        for name, (step, log) in self._started.items():
            log.require_written()
            if (status := step.status) is not None:
                statuses[name] = status
                step.wait(0)
                tail = log.close()
                if status and any(sign in line for line in tail for sign in _NEVER_STARTED):
                    raise Unavailable("\n  ".join([f"pyxis could not start {name} on {self._node}:", *tail]))
        return statuses

    def has_printed(self, name: str, text: str) -> bool:
        return self._started[name][1].has_seen(text)

    def taints(self, name: str) -> list[Taint]:
        """The image is mounted read-only."""
        return []

    def stop(self, names: list[str]) -> dict[str, list[str]]:
        tails = {}
        with signals.deferred():
            stopping = {name: self._started.pop(name) for name in names if name in self._started}
            if running := [self._step_name(name) for name, (step, _) in stopping.items() if step.status is None]:
                with contextlib.suppress(Unavailable):
                    slurm.terminate_steps(os.environ["SLURM_JOB_ID"], running)
            deadline = time.monotonic() + GRACE_SECONDS
            for name, (step, log) in stopping.items():
                step.wait(max(deadline - time.monotonic(), 0))
                step.close()
                tails[name] = log.close()
        return tails

    def close(self) -> None:
        self.stop(list(self._started))


# srun's status is the command's, so only its words tell a broken node from a failed benchmark.
_NEVER_STARTED = ("error: pyxis:", "unrecognized option '--container-", "srun: error: Unable to", "Node failure on")
