"""Docker containers that end with the process that started them, however that process ends."""

from __future__ import annotations

import os
import re
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from imagebuilder.common.errors import Unavailable
from imagebuilder.model.plan import Mount
from imagebuilder.tools.docker import container_calls
from imagebuilder.tools.docker.container_user import is_podman, is_rootless, remaps_users, user_in
from imagebuilder.tools.docker.supervisor import OPEN_FILES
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
            "HostConfig": host_config,
        }
        name = f"imagebuilder-{spec.name}-{os.urandom(4).hex()}"
        name = re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)
        self._unanswered = True
        created = container_calls.create(self.engine, f"create the container for {spec.name}", config, name=name)
        self._unanswered = False
        return created

    def remove_leftovers(self) -> list[str]:
        """Remove the containers whose launchers are certainly dead, and return their runs."""
        removed = container_calls.remove_ownerless(self.engine, OWNER_LABEL)
        return sorted({labels.get(RUN_LABEL, "") for labels in removed})

    def remove_own(self) -> None:
        """Remove this run's containers.

        They are found by label, because the engine may have made one whose ID never reached us.
        """
        labels = [f"{name}={value}" for name, value in self.labels.items()]
        deadline = time.monotonic() + 3
        own = container_calls.labelled(self.engine, *labels)
        while not own and self._unanswered and time.monotonic() < deadline:
            time.sleep(0.25)  # The engine may still be creating it.
            own = container_calls.labelled(self.engine, *labels)
        for found in own:
            container_calls.remove(self.engine, found["Id"])
