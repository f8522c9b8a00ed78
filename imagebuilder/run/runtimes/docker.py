"""The Docker runtime: containers in the engine of each node."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from imagebuilder.common.digests import short
from imagebuilder.common.errors import NotFound, Refused, Unavailable
from imagebuilder.image.destinations.engine_load import load_from_store
from imagebuilder.image.image import Image, find_in_engine
from imagebuilder.model.reference import Reference
from imagebuilder.model.result import Taint
from imagebuilder.model.site import Site
from imagebuilder.run.checks.taint import MOST_TAINTS, path_to_report
from imagebuilder.run.job import JobImage, WrongNode
from imagebuilder.run.runtimes.entry import Entrance, Entry
from imagebuilder.run.runtimes.log import Log
from imagebuilder.run.runtimes.runtime import Launch, NodeRuntime, Runtime
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools import signals
from imagebuilder.tools.docker.container import Container
from imagebuilder.tools.docker.container_files import Change, changes, file_state
from imagebuilder.tools.docker.containers import Containers, ContainerSpec
from imagebuilder.tools.docker.pull import pull
from imagebuilder.tools.docker.supervisor import GRACE_SECONDS, NAMESPACE_KEEPER
from imagebuilder.tools.host import reservations
from imagebuilder.tools.host.gpus import Gpu

if TYPE_CHECKING:
    from imagebuilder.run.images import FoundImage, ImageFinder


class DockerRuntime(Runtime):
    """Docker, on this machine or on the nodes of a cluster."""

    def image_for(self, finder: ImageFinder) -> FoundImage:
        """Return the image as it is. A node that lacks it pulls it."""
        image, verdict = finder.open()
        return finder.describe(image, verdict)

    def gpu_numbers(self, site: Site, gpus: Sequence[Gpu], positions: Sequence[int]) -> list[str]:
        """Count from the container's first GPU, unless it sees every GPU of the node."""
        chosen = [gpus[position] for position in positions]
        sees_every_gpu = chosen[0].vendor == "amd" or site.privileged
        if sees_every_gpu or chosen[0].mig_of:
            return [gpu.host_index for gpu in chosen]
        return [str(position) for position in positions]

    def open_on_node(self, workspace: Workspace, run: str) -> NodeRuntime:
        """Return the containers of this machine's engine."""
        return DockerNode(workspace, run)


class _Started(NamedTuple):
    container: Container
    spec: ContainerSpec
    image: JobImage
    log: Log
    entrance: Entrance


class DockerNode:
    """One run's containers in this machine's engine."""

    def __init__(self, workspace: Workspace, run: str) -> None:
        self._workspace = workspace
        self._run = run
        self._images: dict[str, JobImage] = {}
        self._engine_ids: dict[str, str] = {}
        self._volumes: dict[str, list[str]] = {}
        self._started: dict[str, _Started] = {}
        self._keeper: Container | None = None

    @cached_property
    def _containers(self) -> Containers:
        return Containers(self._workspace.engine, self._run)

    def prepare(self, images: list[JobImage]) -> tuple[str, list[str]]:
        """Clear up after dead runs, and load or pull the images that the engine lacks."""
        engine = self._workspace.engine
        dead_runs = self._containers.remove_leftovers()
        notes = [f"removed what the dead run {run} had left behind" for run in dead_runs]
        for image in images:
            if image.platform != engine.platform:
                raise WrongNode(f"{image.target} is built for {image.platform}, and the engine is {engine.platform}")
            self._engine_ids[image.target] = self._find_or_pull(image)
            details = engine.inspect(self._engine_ids[image.target]) or {}
            self._volumes[image.target] = list(details.get("Config", {}).get("Volumes") or ())
            self._images[image.target] = image
        return f"docker {engine.version}", notes

    def _find_or_pull(self, image: JobImage) -> str:
        """Return the ID by which the engine knows the image."""
        workspace = self._workspace
        record = image.record
        # One pull at a time on an engine, so that no run starts from an image that another is
        # still pulling.
        mutex = f"pull {record.image_id} {reservations.boot_id()} {workspace.engine.address}"
        with workspace.store.exclusive(mutex):
            found = find_in_engine(workspace, record.image_id) or self._load(image)
            if found and found.engine_id:
                return found.engine_id
            if record.registry_reference and not workspace.offline:
                return self._pull(Reference.parse(record.registry_reference), image)
        raise NotFound(
            f"the engine does not have the image {short(record.image_id)} of {image.target} ({record.name})",
            hint="load it with `docker load`, or push it and name the registry in the site file",
        )

    def _load(self, image: JobImage) -> Image | None:
        """Load the image if this node's store has it."""
        try:
            return load_from_store(self._workspace, image.record.image_id)
        except Unavailable:
            # The base may be out of the node's reach, and the pushed image holds all of it.
            if image.record.registry_reference and not self._workspace.offline:
                return None
            raise

    def _pull(self, pinned: Reference, image: JobImage) -> str:
        """Pull the image by its digest, and return the ID by which the engine knows it."""
        engine = self._workspace.engine
        reference = self._workspace.settings.mirrored_image(pinned)
        if engine.inspect(str(reference)) is None:
            with self._workspace.progress.task(f"pulling {reference}") as task:
                pull(engine, reference, image.platform, task)
        details = engine.inspect(str(reference)) or {}
        engine_id = str(details.get("Id"))
        # An engine calls an image by its config's digest or its manifest's. Either proves which
        # image it is, with no export.
        if engine_id not in (image.record.image_id, pinned.digest):
            raise Refused(f"the engine pulled {reference} as {engine_id}, and {image.record.image_id} was verified")
        return engine_id

    def start(self, launch: Launch) -> None:
        """Start a container from the ID that `prepare` found, never from a tag."""
        if launch.probed:
            self._containers.require_our_network(launch.spec.name)
        target = launch.spec.image
        spec = msgspec.structs.replace(launch.spec, image=self._engine_ids[target])
        log = Log(launch.log, launch.hidden, launch.awaited, launch.echo)
        planned = msgspec.structs.replace(spec, env=self._images[target].env | spec.env)
        entrance = Entrance(planned, log, also_mounted=self._volumes[target])
        spec.argv = entrance.argv
        # An interruption must not fall between starting a container and noting it for `close`.
        with signals.deferred():
            shared = None if launch.alone else self._shared_namespace(spec.image)
            container = Container(self._containers, spec, entrance.write, processes_of=shared)
            self._started[spec.name] = _Started(container, spec, self._images[target], log, entrance)

    def _shared_namespace(self, image: str) -> str:
        """Return the ID of the container that keeps the node's one PID namespace.

        HIP's memory sharing knows a peer by its bare process ID. The host's namespace would do too,
        but a recipe's `pkill python` would then reach everybody's processes.
        """
        if self._keeper is None or not self._keeper.connected:
            spec = ContainerSpec(name="pid-namespace", image=image, argv=[])
            self._keeper = Container(self._containers, spec, lambda *_: None, script=NAMESPACE_KEEPER)
        return self._keeper.id

    def entry(self, name: str) -> Entry:
        """Wait for the command to start, and return how it found its container."""
        return self._started[name].entrance.wait(lambda: name in self.ended())

    def ended(self) -> dict[str, int]:
        """Return the status of each command that has ended. Raise if a container or log is lost."""
        statuses = {}
        for name, started in self._started.items():
            started.log.require_written()
            if not started.container.connected:
                raise started.container.lost(name, started.log.close())
            status = started.container.status
            if status is not None:
                statuses[name] = status
        return statuses

    def has_printed(self, name: str, text: str) -> bool:
        """Return whether the container's log has had that text."""
        return self._started[name].log.has_seen(text)

    def taints(self, name: str) -> list[Taint]:
        """Return the changes that the container's own command made to the image's files."""
        started = self._started[name]
        glance = started.container.layer.glance()
        if glance and not _suspects(started, glance.possible_changes):
            return []
        listed = changes(self._workspace.engine, started.container.id)
        if glance:
            # The engine overlooks a file that has kept its size and modification time.
            listed |= {path: "changed" for path in glance.written if path not in listed}
        suspects = _suspects(started, listed.items())
        if not suspects:
            return []
        # An idle twin has the image's own bytes, and shows what the runtime itself does:
        # NVIDIA's adds the driver's libraries and rewrites ld.so.cache.
        idle_spec = msgspec.structs.replace(started.spec, argv=["true"])
        twin = Container(self._containers, idle_spec, lambda *_: None)
        try:
            return self._confirm(suspects, started, twin)
        finally:
            twin.remove(0)

    def _confirm(self, suspects: dict[str, Taint], started: _Started, twin: Container) -> list[Taint]:
        """Keep the suspects in which the container really differs from its idle twin."""
        engine = self._workspace.engine
        made_by_runtime = changes(engine, twin.id)
        confirmed: dict[str, Taint] = {}
        for path, suspect in suspects.items():
            if len(confirmed) >= MOST_TAINTS:
                break
            if suspect.path in confirmed or path in made_by_runtime:
                continue
            original = file_state(engine, twin.id, path)
            # The engine's list can lack a new file too, such as one that a service keeps making and deleting.
            taint = suspect if original else _taint(started, path, "added")
            if taint is None:
                continue
            state = file_state(engine, started.container.id, path)
            is_new_folder = taint.change == "added" and state and state.is_folder
            if state != original and not is_new_folder:
                confirmed[taint.path] = taint
        return list(confirmed.values())

    def stop(self, names: list[str]) -> dict[str, list[str]]:
        """Ask all to stop at once, so that they share one period of grace, then remove them."""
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
        """Remove the run's containers. If no image was prepared, the engine is not asked."""
        with signals.deferred():
            self.stop(list(self._started))
            if self._keeper:
                self._keeper.remove(0)
                self._keeper = None
            if self._images:
                self._containers.remove_own()


def _suspects(started: _Started, listed: Iterable[tuple[str, Change]]) -> dict[str, Taint]:
    """Return each changed path that is not harmless, with the taint that it would be."""
    return {path: taint for path, change in listed if (taint := _taint(started, path, change))}


def _taint(started: _Started, path: str, change: Change) -> Taint | None:
    """Return the taint that a change would be, or None if it is harmless."""
    mounted = (mount.destination for mount in started.spec.mounts)
    if reported := path_to_report(path, change, started.image, mounted):
        return Taint(target=started.image.target, path=reported, change=change, process=started.spec.name)
    return None
