"""Docker containers that end with the process that started them, however that process ends."""

from __future__ import annotations

import contextlib
import os
import re
import stat
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from imagebuilder.common.errors import Unavailable
from imagebuilder.model.plan import Mount
from imagebuilder.tools import signals
from imagebuilder.tools.docker.container_user import is_rootless, remaps_users, user_in
from imagebuilder.tools.host import reservations

if TYPE_CHECKING:
    from imagebuilder.tools.docker.engine import Engine

RUN_LABEL = "dev.imagebuilder.run"
OWNER_LABEL = "dev.imagebuilder.owner"
GRACE_SECONDS = 10
STDOUT, STDERR = 1, 2
_ROOTLESS_ON_THE_HOSTS_NETWORK = (29, 5)

# Process 1 of each container. A container is no child of its launcher, and scancel can kill a launcher outright, so it
# watches the launcher's connection instead: at a line or the end of its input it stops, and the engine removes it.
# Until then it outlasts the command, whose changes to the image we still want to see, and so reports the status itself.
# The traps are for scripts that end with `kill 0`.
_SUPERVISOR = f"""\
exec 3<&0 </dev/null
trap : HUP INT TERM
{{ trap '' HUP TERM; read -r _ <&3; kill -TERM -1; sleep {GRACE_SECONDS}; kill -KILL -1; }} >/dev/null 2>&1 &
(exec "$@" 3<&-)
printf '\\036MARK %03d' "$?" >&2
read -r _ <&3
"""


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
    """The engine's HostConfig. A rootless engine has none of the host's groups, and cannot raise a limit."""
    devices = [*(["/dev/kfd", "/dev/dri"] if spec.gpu_vendor == "amd" else []), *spec.devices]
    options: dict[str, Any] = {
        "NetworkMode": "host",
        "IpcMode": "host",
        "AutoRemove": True,
        "Init": False,
        "LogConfig": {"Type": "none"},
        "Privileged": spec.privileged,
        "Mounts": [
            {"Type": "bind", "Source": mount.source, "Target": mount.destination, "ReadOnly": not mount.writable}
            for mount in spec.mounts
        ],
        "Devices": [{"PathOnHost": path, "PathInContainer": path, "CgroupPermissions": "rwm"} for path in devices],
        "GroupAdd": [] if rootless else sorted(map(str, {*os.getgroups(), *_groups_of(devices)} - {0})),
    }
    if (spec.gpu_vendor or spec.devices) and not rootless:
        limits = {"memlock": -1, "stack": 64 * 2**20, "nofile": 524288}
        options["Ulimits"] = [{"Name": name, "Soft": limit, "Hard": limit} for name, limit in limits.items()]
    if spec.gpu_vendor == "amd":
        options |= {"CapAdd": ["SYS_PTRACE"], "SecurityOpt": ["seccomp=unconfined"]}
    if spec.gpu_vendor == "nvidia":
        options["DeviceRequests"] = [{"DeviceIDs": spec.gpu_ids, "Capabilities": [["gpu"]]}]
    return options


def _groups_of(devices: list[str]) -> set[int]:
    """By number, because `video` and `render` have other numbers in the image."""
    files = [file for device in map(Path, devices) for file in (device, *device.glob("*")) if file.exists()]
    return {status.st_gid for status in map(os.stat, files) if stat.S_ISCHR(status.st_mode)}


class Containers:
    """The containers of one run on one engine."""

    def __init__(self, engine: Engine, run: str) -> None:
        self.engine = engine
        self.labels = {RUN_LABEL: run, OWNER_LABEL: reservations.this_process()}
        self.rootless = is_rootless(engine)
        self.user = str(user_in(engine))
        self.remaps_users = remaps_users(engine)
        self._unanswered = False

    def require_our_network(self, name: str) -> None:
        """Otherwise the wait for a service's port would last until its timeout."""
        version = tuple(map(int, re.findall(r"\d+", self.engine.version)[:2]))
        if self.rootless and version < _ROOTLESS_ON_THE_HOSTS_NETWORK:
            raise Unavailable(
                f"cannot probe the port of {name}: rootless Docker {self.engine.version} keeps ports off the host",
                hint="upgrade to Docker 29.5 or newer, or let the service be ready by `log` or `command`",
            )

    def create(self, spec: ContainerSpec, mark: str) -> str:
        env = {**spec.env, **{name: os.environ[name] for name in spec.secrets}}
        config = {
            "Image": spec.image,
            "Entrypoint": ["/bin/sh", "-c", _SUPERVISOR.replace("MARK", mark), "sh"],
            "Cmd": spec.argv,
            "Env": [f"{name}={value}" for name, value in env.items()],
            "WorkingDir": spec.workdir,
            "User": self.user,
            "Labels": self.labels,
            "OpenStdin": True,
            "StdinOnce": True,
            "Healthcheck": {"Test": ["NONE"]},
            "HostConfig": host_options(spec, rootless=self.rootless)
            | ({"UsernsMode": "host"} if self.remaps_users else {}),
        }
        self._unanswered = True
        name = re.sub(r"[^\w.-]", "_", f"imagebuilder-{spec.name}-{os.urandom(4).hex()}", flags=re.ASCII)
        with self.engine.call(f"create the container for {spec.name}"):
            api: Any = self.engine.api
            created: str = api.create_container_from_config(config, name)["Id"]
        self._unanswered = False
        return created

    def remove(self, container: str) -> None:
        """Returns once it is gone, even if the engine had begun to remove it."""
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
                    if error.status_code != 409 or time.monotonic() > deadline:
                        raise
                time.sleep(0.05)

    def remove_leftovers(self) -> list[str]:
        """Those of launchers that are certainly dead. Returns their runs."""
        dead = [found for found in self._labelled(OWNER_LABEL) if reservations.has_ended(found["Labels"][OWNER_LABEL])]
        for found in dead:
            self.remove(found["Id"])
        return sorted({found["Labels"].get(RUN_LABEL, "") for found in dead})

    def remove_own(self) -> None:
        """By label, because the engine may have made a container whose ID never reached us."""
        labels = [f"{name}={value}" for name, value in self.labels.items()]
        deadline = time.monotonic() + (3 if self._unanswered else 0)
        while not (own := self._labelled(*labels)) and time.monotonic() < deadline:
            time.sleep(0.25)
        for found in own:
            self.remove(found["Id"])

    def _labelled(self, *labels: str) -> list[dict[str, Any]]:
        with self.engine.call("list containers"):
            return list(self.engine.api.containers(all=True, filters={"label": list(labels)}))


class Container:
    """A started container. `status` is its command's, once that has ended."""

    def __init__(self, containers: Containers, spec: ContainerSpec, on_output: Callable[[int, bytes], None]) -> None:
        self._containers, self._on_output = containers, on_output
        self.status: int | None = None
        self.error: OSError | None = None
        mark = f"imagebuilder-{os.urandom(4).hex()}"
        self._report = f"\x1e{mark} ".encode()
        engine = containers.engine
        with signals.deferred():
            self.id = containers.create(spec, mark)
            with engine.call(f"start the container for {spec.name}"):
                streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
                self._stream: Any = engine.api.attach_socket(self.id, streams)
                self._socket = getattr(self._stream, "_sock", self._stream)
                self._socket.settimeout(None)
                engine.api.start(self.id)
            self._reader = threading.Thread(target=self._read, daemon=True)
            self._reader.start()

    @property
    def connected(self) -> bool:
        return self._reader.is_alive()

    def _read(self) -> None:
        from docker.utils.socket import frames_iter

        held = b""
        try:
            for stream, data in frames_iter(self._stream, False):  # type: ignore[no-untyped-call]
                if stream == STDERR and self.status is None:
                    data, held = self._take_report(held + data)
                self._on_output(stream, data)
        except OSError as error:
            self.error = error

    def _take_report(self, data: bytes) -> tuple[bytes, bytes]:
        """The output without the supervisor's report, and an end that may be the start of one."""
        if found := re.search(re.escape(self._report) + rb"(\d{3})", data):
            self.status = int(found[1])
            return data[: found.start()] + data[found.end() :], b""
        start = data.rfind(b"\x1e", -len(self._report) - 3)
        return (data, b"") if start < 0 else (data[:start], data[start:])

    def ask_to_stop(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.sendall(b"\n\n")  # A line for each of the supervisor's readers.

    def remove(self, deadline: float) -> None:
        """Wait until `deadline` for the last of its output."""
        self._reader.join(max(deadline - time.monotonic(), 0))
        try:
            self._containers.remove(self.id)
            self._reader.join(2)
        finally:
            with contextlib.suppress(OSError):
                self._socket.shutdown(2)
            self._socket.close()

    def lost(self, name: str, tail: list[str]) -> Unavailable:
        cause = f": {self.error}" if self.error else ""
        return Unavailable(
            "\n  ".join([f"lost the container of {name}{cause}", *tail]),
            hint=f"did the engine at {self._containers.engine.address} stop, or did someone remove the container?",
        )
