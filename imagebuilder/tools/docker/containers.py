"""Docker containers that end with the process that started them, however that process ends."""

from __future__ import annotations

import contextlib
import os
import re
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from imagebuilder.common.errors import Unavailable
from imagebuilder.model.plan import Mount
from imagebuilder.tools import signals
from imagebuilder.tools.docker.attachment import STDERR, Attachment
from imagebuilder.tools.docker.container_user import is_podman, is_rootless, remaps_users, user_in
from imagebuilder.tools.docker.supervisor import GRACE_SECONDS as GRACE_SECONDS
from imagebuilder.tools.docker.supervisor import OPEN_FILES, SUPERVISOR
from imagebuilder.tools.host import reservations

if TYPE_CHECKING:
    from imagebuilder.tools.docker.engine import Engine

RUN_LABEL = "dev.imagebuilder.run"
OWNER_LABEL = "dev.imagebuilder.owner"
_ROOTLESS_ON_THE_HOSTS_NETWORK = (29, 5)


class ContainerSpec(msgspec.Struct, kw_only=True):
    """One container, under any runtime."""

    name: str
    image: str
    """What the runtime takes to start exactly the verified image."""
    argv: list[str]
    env: dict[str, str] = {}
    secrets: list[str] = []
    """Variables whose values come from our own environment."""
    workdir: str = "/"
    mounts: list[Mount] = []
    gpu_vendor: Literal["amd", "nvidia"] | None = None
    gpu_ids: list[str] = []
    devices: list[str] = []
    privileged: bool = False


def host_options(spec: ContainerSpec, *, rootless: bool = False) -> dict[str, Any]:
    """Return the engine's HostConfig for a container."""
    devices = list(spec.devices)
    if spec.gpu_vendor == "amd":
        devices = ["/dev/kfd", "/dev/dri", *devices]
    options: dict[str, Any] = {
        "NetworkMode": "host",
        "IpcMode": "host",
        "AutoRemove": True,
        "Init": False,
        "LogConfig": {"Type": "none"},
        "Privileged": spec.privileged,
        "Mounts": [_mount_option(mount) for mount in spec.mounts],
        "Devices": [_device_option(path) for path in devices],
        "GroupAdd": [],
    }
    # A rootless engine has none of the host's groups, and cannot raise a limit.
    if not rootless:
        groups = {*os.getgroups(), *_groups_of(devices)} - {0}
        options["GroupAdd"] = sorted(map(str, groups))
        if spec.gpu_vendor or spec.devices:
            limits = {"memlock": -1, "stack": 64 * 2**20, "nofile": OPEN_FILES}
            options["Ulimits"] = [{"Name": name, "Soft": limit, "Hard": limit} for name, limit in limits.items()]
    if spec.gpu_vendor == "amd":
        options |= {"CapAdd": ["SYS_PTRACE"], "SecurityOpt": ["seccomp=unconfined"]}
    if spec.gpu_vendor == "nvidia":
        options["DeviceRequests"] = [{"DeviceIDs": spec.gpu_ids, "Capabilities": [["gpu"]]}]
    return options


def _mount_option(mount: Mount) -> dict[str, Any]:
    return {
        "Type": "bind",
        "Source": mount.source,
        "Target": mount.destination,
        "ReadOnly": not mount.writable,
    }


def _device_option(path: str) -> dict[str, str]:
    return {"PathOnHost": path, "PathInContainer": path, "CgroupPermissions": "rwm"}


def _groups_of(devices: list[str]) -> set[int]:
    """Return the groups that own some devices, or the devices in some folders.

    They go by number, because `video` and `render` have other numbers in the image.
    """
    groups = set()
    for device in map(Path, devices):
        for file in (device, *device.glob("*")):
            if file.is_char_device():
                groups.add(file.stat().st_gid)
    return groups


class Containers:
    """The containers of one run on one engine."""

    def __init__(self, engine: Engine, run: str) -> None:
        self.engine = engine
        self.labels = {RUN_LABEL: run, OWNER_LABEL: reservations.this_process()}
        self.rootless = is_rootless(engine)
        self.user = str(user_in(engine))
        self.remaps_users = remaps_users(engine)
        # Whether the engine has been asked to create a container, and has not answered.
        self._unanswered = False

    def require_our_network(self, name: str) -> None:
        """Refuse an engine whose containers' ports cannot be reached from this host.

        Otherwise the wait for a service's port would last until its timeout.
        """
        version = tuple(map(int, re.findall(r"\d+", self.engine.version)[:2]))
        if self.rootless and not is_podman(self.engine) and version < _ROOTLESS_ON_THE_HOSTS_NETWORK:
            raise Unavailable(
                f"cannot probe the port of {name}: rootless Docker {self.engine.version} keeps ports off the host",
                hint="upgrade to Docker 29.5 or newer, or let the service be ready by `log` or `command`",
            )

    def create(self, spec: ContainerSpec, script: str, processes_of: str | None) -> str:
        """Create a container that runs a shell script, and return its ID.

        `processes_of` is the ID of the container whose PID namespace it joins, if it gets none of its own.
        """
        secrets = {name: os.environ[name] for name in spec.secrets}
        env = spec.env | secrets
        host_config = host_options(spec, rootless=self.rootless)
        if self.remaps_users:
            host_config["UsernsMode"] = "host"
        if processes_of:
            host_config["PidMode"] = f"container:{processes_of}"
        config = {
            "Image": spec.image,
            "Entrypoint": ["/bin/sh", "-c", script, "sh"],
            "Cmd": spec.argv,
            "Env": [f"{name}={value}" for name, value in env.items()],
            "WorkingDir": spec.workdir,
            "User": self.user,
            "Labels": self.labels,
            "OpenStdin": True,
            "StdinOnce": True,
            "Healthcheck": {"Test": ["NONE"]},
            "HostConfig": host_config,
        }
        name = f"imagebuilder-{spec.name}-{os.urandom(4).hex()}"
        name = re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)
        self._unanswered = True
        with self.engine.call(f"create the container for {spec.name}"):
            api: Any = self.engine.api
            created: str = api.create_container_from_config(config, name)["Id"]
        self._unanswered = False
        return created

    def remove(self, container: str) -> None:
        """Remove a container, and return once it is gone."""
        from docker.errors import APIError

        deadline = time.monotonic() + 60
        with self.engine.call("remove a container"):
            while True:
                try:
                    self.engine.api.remove_container(container, v=True, force=True)
                    return
                except APIError as error:
                    if error.status_code == 404:
                        return
                    already_being_removed = error.status_code == 409
                    if not already_being_removed or time.monotonic() > deadline:
                        raise
                time.sleep(0.05)

    def remove_leftovers(self) -> list[str]:
        """Remove the containers whose launchers are certainly dead, and return their runs."""
        runs = set()
        for found in self._labelled(OWNER_LABEL):
            labels = found["Labels"]
            if reservations.has_ended(labels[OWNER_LABEL]):
                self.remove(found["Id"])
                runs.add(labels.get(RUN_LABEL, ""))
        return sorted(runs)

    def remove_own(self) -> None:
        """Remove this run's containers.

        They are found by label, because the engine may have made one whose ID never reached us.
        """
        labels = [f"{name}={value}" for name, value in self.labels.items()]
        deadline = time.monotonic() + 3
        own = self._labelled(*labels)
        while not own and self._unanswered and time.monotonic() < deadline:
            time.sleep(0.25)  # The engine may still be creating it.
            own = self._labelled(*labels)
        for found in own:
            self.remove(found["Id"])

    def _labelled(self, *labels: str) -> list[dict[str, Any]]:
        with self.engine.call("list containers"):
            return list(self.engine.api.containers(all=True, filters={"label": list(labels)}))


class Container:
    """A started container. `status` is its command's, once that has ended."""

    def __init__(
        self,
        containers: Containers,
        spec: ContainerSpec,
        on_output: Callable[[int, bytes], None],
        *,
        script: str = SUPERVISOR,
        processes_of: str | None = None,
    ) -> None:
        self._containers = containers
        self._on_output = on_output
        self.status: int | None = None
        self.error: OSError | None = None
        mark = f"imagebuilder-{os.urandom(4).hex()}"
        self._report_start = f"\x1e{mark} ".encode()
        engine = containers.engine
        with signals.deferred():
            self.id = containers.create(spec, script.replace("MARK", mark), processes_of)
            with engine.call(f"start the container for {spec.name}"):
                self._attachment = Attachment(engine.api, self.id)
                engine.api.start(self.id)
            self._reader = threading.Thread(target=self._read, daemon=True)
            self._reader.start()

    @property
    def connected(self) -> bool:
        """Whether the connection to the container is still open."""
        return self._reader.is_alive()

    def _read(self) -> None:
        held_back = b""
        try:
            for stream, data in self._attachment.output():
                if stream == STDERR and self.status is None:
                    data, held_back = self._take_report(held_back + data)
                self._on_output(stream, data)
        except OSError as error:
            self.error = error

    def _take_report(self, data: bytes) -> tuple[bytes, bytes]:
        """Take the supervisor's report of the status out of some output.

        Return the output to pass on, and an end to hold back because a report may start in it.
        """
        if report := re.search(re.escape(self._report_start) + rb"(\d{3})", data):
            self.status = int(report[1])
            return data[: report.start()] + data[report.end() :], b""
        report_length = len(self._report_start) + 3
        start = data.rfind(b"\x1e", -report_length)
        if start < 0:
            return data, b""
        return data[:start], data[start:]

    def ask_to_stop(self) -> None:
        """Tell the supervisor to end the container's processes, without waiting for that."""
        with contextlib.suppress(OSError):
            self._attachment.send(b"\n\n")  # A line for each of the supervisor's readers.

    def remove(self, deadline: float) -> None:
        """Wait until `deadline` for the last of the container's output, and then remove it."""
        self._reader.join(max(deadline - time.monotonic(), 0))
        with contextlib.closing(self._attachment):
            self._containers.remove(self.id)
            self._reader.join(2)

    def lost(self, name: str, tail: list[str]) -> Unavailable:
        """Return the error for a container that went before it reported a status."""
        headline = f"lost the container of {name}"
        if self.error:
            headline += f": {self.error}"
        return Unavailable(
            "\n  ".join([headline, *tail]),
            hint=f"did the engine at {self._containers.engine.address} stop, or did someone remove the container?",
        )
