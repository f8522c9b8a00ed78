"""Containers in this machine's Docker engine."""

from __future__ import annotations

import time
from functools import cached_property
from typing import NamedTuple

import msgspec

from imagebuilder.common.digests import short
from imagebuilder.common.errors import NotFound, Refused
from imagebuilder.image.image import find_in_engine
from imagebuilder.model.reference import Reference
from imagebuilder.model.result import Taint
from imagebuilder.run.checks.taint import culprit
from imagebuilder.run.job import JobImage, WrongNode
from imagebuilder.run.runtimes.log import Log
from imagebuilder.run.runtimes.runtime import Launch
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools import signals
from imagebuilder.tools.docker.container_files import changes, file_state
from imagebuilder.tools.docker.containers import GRACE_SECONDS, Container, Containers, ContainerSpec
from imagebuilder.tools.host import reservations

_MOST_TAINTS = 50


class _Started(NamedTuple):
    container: Container
    spec: ContainerSpec
    image: JobImage
    log: Log


class DockerRuntime:
    def __init__(self, workspace: Workspace, run: str) -> None:
        self._workspace, self._run = workspace, run
        self._images: dict[str, tuple[JobImage, str]] = {}
        self._started: dict[str, _Started] = {}

    @cached_property
    def _containers(self) -> Containers:
        return Containers(self._workspace.engine, self._run)

    def prepare(self, images: list[JobImage]) -> tuple[str, list[str]]:
        engine = self._workspace.engine
        notes = [f"removed what the dead run {run} had left behind" for run in self._containers.remove_leftovers()]
        for image in images:
            if image.platform != engine.platform:
                raise WrongNode(f"{image.target} is built for {image.platform}, and the engine is {engine.platform}")
            self._images[image.target] = image, self._engine_id(image)
        return f"docker {engine.version}", notes

    def _engine_id(self, image: JobImage) -> str:
        workspace, record = self._workspace, image.record
        # One pull at a time on an engine, so that no run starts from an image that another is still pulling.
        with workspace.store.exclusive(f"pull {record.image_id} {reservations.boot_id()} {workspace.engine.address}"):
            found = find_in_engine(workspace, record.image_id)
            if found and found.engine_id:
                return found.engine_id
            if record.registry_reference and not workspace.offline:
                return self._pulled(Reference.parse(record.registry_reference), image)
        raise NotFound(
            f"the engine does not have the image {short(record.image_id)} of {image.target} ({record.name})",
            hint="load it with `docker load`, or push it and name the registry in the site file",
        )

    def _pulled(self, pinned: Reference, image: JobImage) -> str:
        """An engine calls an image by its config's digest or its manifest's. Either proves it, with no export."""
        engine, reference = self._workspace.engine, self._workspace.settings.mirrored_image(pinned)
        if engine.inspect(str(reference)) is None:
            with self._workspace.progress.task(f"pulling {reference}") as task:
                engine.pull(reference, image.platform, task)
        engine_id = str((engine.inspect(str(reference)) or {}).get("Id"))
        if engine_id not in (image.record.image_id, pinned.digest):
            raise Refused(f"the engine pulled {reference} as {engine_id}, and {image.record.image_id} was verified")
        return engine_id

    def start(self, launch: Launch) -> None:
        if launch.probed:
            self._containers.require_our_network(launch.spec.name)
        image, engine_id = self._images[launch.spec.image]
        spec = msgspec.structs.replace(launch.spec, image=engine_id)
        log = Log(launch.log, launch.hidden, launch.awaited, launch.echo)
        with signals.deferred():
            self._started[spec.name] = _Started(Container(self._containers, spec, log.write), spec, image, log)

    def ended(self) -> dict[str, int]:
        for name, (container, _, _, log) in self._started.items():
            log.require_written()
            if not container.connected:
                raise container.lost(name, log.close())
        return {name: s.container.status for name, s in self._started.items() if s.container.status is not None}

    def has_printed(self, name: str, text: str) -> bool:
        return self._started[name].log.has_seen(text)

    def taints(self, name: str) -> list[Taint]:
        container, spec, image, _ = self._started[name]
        engine, mounted = self._workspace.engine, [mount.destination for mount in spec.mounts]
        suspects = {
            path: (blamed, change)
            for path, change in changes(engine, container.id).items()
            if (blamed := culprit(path, change, image, mounted))
        }
        if not suspects:
            return []
        # An idle twin has the image's own bytes, and shows what the runtime itself does: NVIDIA's adds the driver's
        # libraries and rewrites ld.so.cache.
        twin = Container(self._containers, msgspec.structs.replace(spec, argv=["true"]), lambda *_: None)
        found: dict[str, Taint] = {}
        try:
            injected = changes(engine, twin.id)
            for path, (blamed, change) in suspects.items():
                if len(found) < _MOST_TAINTS and blamed not in found and path not in injected:
                    now = file_state(engine, container.id, path)
                    if now != file_state(engine, twin.id, path) and not (change == "added" and now and now.is_folder):
                        found[blamed] = Taint(target=image.target, path=blamed, change=change, process=name)
        finally:
            twin.remove(0)
        return list(found.values())

    def stop(self, names: list[str]) -> dict[str, list[str]]:
        with signals.deferred():
            stopping = {name: self._started.pop(name) for name in names if name in self._started}
            for started in stopping.values():
                started.container.ask_to_stop()
            deadline = time.monotonic() + GRACE_SECONDS + 1
            try:
                for started in stopping.values():
                    started.container.remove(deadline)
            finally:
                tails = {name: started.log.close() for name, started in stopping.items()}
        return tails

    def close(self) -> None:
        with signals.deferred():
            self.stop(list(self._started))
            if self._images:
                self._containers.remove_own()
