"""What must be done on a node itself, whatever starts its containers."""

from __future__ import annotations

import contextlib
import glob
import json
import os
import platform
import re
from pathlib import Path

import msgspec

from imagebuilder.common.digests import digest_of_file
from imagebuilder.common.errors import BadInput, Unavailable
from imagebuilder.model.hardware import MACHINES
from imagebuilder.model.plan import CountProbe, HttpProbe, TcpProbe
from imagebuilder.model.result import Host, HostFile
from imagebuilder.model.settings import cache_folder
from imagebuilder.run.prebuilt_kernels import link_kernels
from imagebuilder.tools.host import ports, reservations
from imagebuilder.tools.host.gpus import Gpu, find_gpus
from imagebuilder.tools.host.reservations import claim_some


class MachineFacts(msgspec.Struct, kw_only=True):
    host: Host
    platform: str
    address: str
    network: str
    """Equal for two nodes that share their ports, as those of a cluster on one machine do."""
    gpus: list[Gpu]
    libraries: list[HostFile]
    cache: str


class Machine:
    def __init__(self, run: str) -> None:
        self._run = run
        self._claims = ports.PortReservations()
        self._gpu_claims = contextlib.ExitStack()
        self._own_sockets: set[int] = set()

    def describe(self, interface: str | None, peer: str | None, libraries: list[str]) -> MachineFacts:
        gpus = find_gpus()
        host = Host(
            name=platform.node(),
            gpus=[gpu.name for gpu in gpus],
            driver=gpus[0].driver if gpus else None,
            kernel=platform.release(),
            cpu=_processor(),
            cpus=os.cpu_count(),
            memory_bytes=os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        )
        towards_peer = ports.address_towards(peer) if peer and not interface else "127.0.0.1"
        return MachineFacts(
            host=host,
            platform=next((name for name, kind in MACHINES.items() if kind == platform.machine()), platform.machine()),
            address=ports.address_of_interface(interface) if interface else towards_peer,
            network=f"{reservations.boot_id()}/{reservations.namespace('net')}",
            gpus=gpus,
            libraries=[HostFile(path=path, sha256=digest_of_file(Path(path))) for path in _files_of(libraries)],
            cache=str(cache_folder() / "jit"),
        )

    def prepare_mounts(self, sources: list[str], folders: list[str], points: dict[str, str]) -> None:
        """Folders, and mount points (each with its source), are made here because Docker would make them for root."""
        if missing := [source for source in sources if not os.path.exists(source)]:
            raise BadInput(f"cannot mount {', '.join(missing)}: no such file or folder", hint="check the site file")
        for folder in folders:
            os.makedirs(folder, exist_ok=True)
        for point, source in points.items():
            if not os.path.lexists(point):
                os.makedirs(point if os.path.isdir(source) else os.path.dirname(point), exist_ok=True)
                Path(point).touch()

    def link_kernels(self, folder: str, kernels: list[str], is_cache: bool) -> None:
        link_kernels(Path(folder), kernels, is_cache=is_cache)

    def claim(self, numbers: list[int]) -> bool:
        return self._claims.take(numbers)

    def release(self, numbers: list[int]) -> None:
        self._claims.release(numbers)

    def claim_gpus(self, offered: list[Gpu], count: int) -> list[Gpu]:
        """The first that no other run has. They are ours until `close`."""
        taken = claim_some("gpu", [gpu.host_id for gpu in offered], count)
        if len(taken) < count:
            raise Unavailable(
                f"the run needs {count} of the node's {len(offered)} GPUs, and other runs have left fewer",
                hint="wait for them to end, then run again with --resume",
            )
        for held in taken.values():
            self._gpu_claims.enter_context(held)
        return list({gpu.host_id: gpu for gpu in offered if gpu.host_id in taken}.values())

    def close(self) -> None:
        self._gpu_claims.close()

    def unready(self, probe: HttpProbe | TcpProbe | CountProbe, port: int) -> str | None:
        """Why the probe does not hold yet."""
        listeners = ports.listeners(port)
        if not listeners:
            return f"nothing listens on port {port}"
        for inode, user in listeners.items():
            self._require_own(port, inode, user)
        if isinstance(probe, TcpProbe):
            return None if ports.accepts(port) else f"port {port} takes no connection on 127.0.0.1"
        status, body = ports.get(port, probe.path)
        asked = f"GET {probe.path} on port {port}"
        if status != 200:
            return f"{asked} gave {status or body}"
        if isinstance(probe, HttpProbe):
            return None if probe.contains in body else f"{asked} does not hold {probe.contains!r}"
        count = 0
        with contextlib.suppress(ValueError, RecursionError):
            count = probe.count(json.loads(body))
        return None if count >= probe.at_least else f"{asked} lists {count} of {probe.at_least} {probe.key}"

    def _require_own(self, port: int, inode: int, user: int) -> None:
        """Every container of the run, and no other process, has a mount from the run's folder."""
        if inode in self._own_sockets:
            return
        tables = []
        for holder in ports.holders(inode):
            with contextlib.suppress(OSError):
                tables.append((holder / "mountinfo").read_bytes())
        own = any(f"/{self._run}/".encode() in table for table in tables) if any(tables) else user == os.getuid()
        if not own:
            raise Unavailable(
                f"port {port} was taken by a process that is not of this run",
                hint="it was left alone; run again with --resume",
            )
        self._own_sockets.add(inode)


def _processor() -> str | None:
    found = re.search(r"(?m)^model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    return found[1] if found else None


def _files_of(patterns: list[str]) -> list[str]:
    files: set[str] = set()
    for pattern in patterns:
        matches = [Path(match) for match in glob.glob(pattern)]
        found = {str(file) for match in matches for file in (match, *match.rglob("*")) if file.is_file()}
        if not found:
            raise BadInput(f"no file matches the host library {pattern}", hint="check the site file")
        files |= found
    return sorted(files)
