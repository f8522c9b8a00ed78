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
from imagebuilder.common.progress import Progress
from imagebuilder.model.hardware import MACHINES
from imagebuilder.model.load import NodeLoad
from imagebuilder.model.model_lock import ModelLock
from imagebuilder.model.plan import CountProbe, HttpProbe, TcpProbe
from imagebuilder.model.result import Host, HostFile, InputFile, InputRecord, Phase
from imagebuilder.model.settings import cache_folder
from imagebuilder.run.bytecode.packs import checked_packs, keep_pack, make_folder_for_packs
from imagebuilder.run.caches.copies import CacheChanges, CacheCopy, CacheRules, OpenedCache
from imagebuilder.run.inputs.compare import differing_files
from imagebuilder.run.inputs.on_node import MountUse, NodeInputs
from imagebuilder.run.observe.quick_programs import Namesakes
from imagebuilder.run.observe.watcher import Observation, Watcher
from imagebuilder.run.prebuilt_kernels import link_kernels
from imagebuilder.run.weights.check import FoundModel, find_model
from imagebuilder.tools.host import ports, reservations
from imagebuilder.tools.host.fabric import Fabric, find_fabric
from imagebuilder.tools.host.gpus import Gpu, find_gpus
from imagebuilder.tools.host.load.meter import LoadMeter, programs_on


class MachineFacts(msgspec.Struct, kw_only=True):
    """What a node says about itself."""

    host: Host
    platform: str
    address: str
    """At which the other nodes reach it."""
    network: str
    """Equal for two nodes that share their ports, as those of a cluster on one machine do."""
    gpus: list[Gpu]
    fabric: Fabric = msgspec.field(default_factory=Fabric)
    libraries: list[HostFile]
    """The files of the site's `host-libraries`."""
    cache: str
    """The folder for JIT caches, if the site names none."""


class Machine:
    """The machine that this process runs on, as one run uses it.

    Under Slurm the calls come through an agent as JSON, so their types must be ones that msgspec
    converts, and their arguments are given by position.
    """

    def __init__(self, run: str, progress: Progress | None = None) -> None:
        self._run = run
        self._progress = progress or Progress()
        self._inputs = NodeInputs(run, self._progress)
        self._ports = ports.PortReservations()
        self._gpus = contextlib.ExitStack()
        self._own_sockets: set[int] = set()
        self._watcher = Watcher()
        self._caches: dict[str, CacheCopy] = {}
        self._meter: LoadMeter | None = None
        self._on_gpus_before: set[int] = set()

    def describe(self, interface: str | None, peer: str | None, libraries: list[str]) -> MachineFacts:
        """Return the machine's facts. `libraries` are the site's patterns of host files."""
        gpus = find_gpus()
        self._on_gpus_before = programs_on(gpus)
        return MachineFacts(
            host=_describe_host(gpus),
            platform=_platform(),
            address=_address(interface, peer),
            network=f"{reservations.boot_id()}/{reservations.namespace('net')}",
            gpus=gpus,
            fabric=find_fabric(),
            libraries=[HostFile(path=path, sha256=digest_of_file(Path(path))) for path in _library_files(libraries)],
            cache=str(cache_folder() / "jit"),
        )

    def prepare_mounts(self, sources: list[str], folders: list[str], points: dict[str, str]) -> None:
        """Require the sources, and make the folders and the mount points, each given with its source.

        Docker would make them too, but they would then belong to root.
        """
        missing = [source for source in sources if not os.path.exists(source)]
        # Another node may have them, so this is no fault of the input.
        if devices := [source for source in missing if source.startswith("/dev/") and "/shm/" not in source]:
            hint = "check its drivers, and the site's `devices`"
            raise Unavailable(f"the node has no {', '.join(devices)}", hint=hint)
        if missing:
            raise BadInput(f"cannot mount {', '.join(missing)}: no such file or folder", hint="check the site file")
        for folder in folders:
            os.makedirs(folder, exist_ok=True)
        for point, source in points.items():
            if os.path.lexists(point):
                continue
            if os.path.isdir(source):
                os.makedirs(point, exist_ok=True)
            else:
                os.makedirs(os.path.dirname(point), exist_ok=True)
                Path(point).touch()

    def find_model(self, source: str, model: str, lock: ModelLock | None) -> FoundModel:
        """Find this machine's copy of a model. Refuse one that is incomplete, or differs from its lock."""
        return find_model(source, model, lock)

    def pin_input(self, source: str) -> list[InputFile]:
        """Return all files of weights or a script with their hashes, and note their state."""
        return self._inputs.pin(source)

    def input_changes(self, source: str) -> dict[str, str]:
        """Return what has happened to each file of an input since it was pinned."""
        return self._inputs.changes(source)

    def watch_mount(self, source: str, writable: bool, ignored: list[str]) -> None:
        """Note from now on what is read from a mount, outside the ignored folders."""
        self._inputs.watch(source, writable, ignored)

    def mount_use(self, source: str) -> MountUse:
        """Return what has been read from a mount since `watch_mount`."""
        return self._inputs.use_of(source)

    def differing_files(self, source: str, record: InputRecord) -> list[str]:
        """Return a sentence for each file of this machine's copy of an input that is not as recorded."""
        return differing_files(Path(source), record, self._progress)

    def link_kernels(self, folder: str, kernels: list[str], is_cache: bool) -> None:
        """Put a link to each of an image's prebuilt kernels into a folder of this machine."""
        link_kernels(Path(folder), kernels, is_cache=is_cache)

    def open_cache(self, folder: str, without_history: str) -> OpenedCache:
        """Take a copy of a JIT cache, with only what clean cells have put in it."""
        copy = CacheCopy(Path(folder))
        self._caches[str(copy.folder)] = copy
        return copy.open(Path(without_history))

    def look_at_cache(self, copy: str, phase: Phase, rules: CacheRules) -> CacheChanges:
        """Return what has been written to a copy since the last look."""
        return self._caches[copy].look(phase, rules)

    def keep_cache(self, copy: str) -> None:
        """Let later runs have what the last look at a copy saw."""
        self._caches[copy].keep(self._run)

    def release_cache(self, copy: str) -> None:
        """Give up a copy that no container has mounted any more."""
        self._caches.pop(copy).release()

    def checked_packs(self, image: str) -> str | None:
        """Return the folder of the bytecode that this machine keeps for an image, if it has one."""
        return checked_packs(image)

    def take_compiled(self) -> dict[str, int]:
        """Return the modules that containers have lacked bytecode for since the last call, with their sizes."""
        return self._watcher.take_compiled()

    def make_folder_for_packs(self, image: str) -> str:
        """Return the folder for an image's bytecode, which may be new."""
        return make_folder_for_packs(image)

    def keep_pack(self, image: str, pack: str) -> None:
        """Let the image's later containers have this bytecode too."""
        keep_pack(image, Path(pack))

    def begin_observing(self, folder: str, namesakes: Namesakes) -> None:
        """Make a folder with the hook, and note what code runs in the container that will mount it."""
        self._watcher.begin(Path(folder), namesakes)

    def observation(self, folder: str) -> Observation:
        """Return the code that has run from outside the image in the folder's container."""
        return self._watcher.observation(Path(folder))

    def end_observing(self, folder: str) -> None:
        """Stop observing the folder's container, and remove the folder."""
        self._watcher.end(Path(folder))

    def begin_load(self, gpus: list[Gpu]) -> None:
        """Measure from now on how busy the machine and these GPUs are."""
        self._meter = LoadMeter(gpus, self._is_own_process, self._on_gpus_before)

    def end_load(self) -> NodeLoad:
        """Return the load since `begin_load`."""
        meter, self._meter = self._meter, None
        assert meter
        return meter.end()

    def reserve_ports(self, numbers: list[int]) -> bool:
        """Reserve all of these ports or none, and return whether they are ours."""
        return self._ports.take(numbers)

    def release_ports(self, numbers: list[int]) -> None:
        """Let other runs have these ports again."""
        self._ports.release(numbers)

    def reserve_gpus(self, offered: list[Gpu], count: int) -> list[Gpu]:
        """Return the first `count` GPUs that no other run has. They are ours until `close`."""
        taken = reservations.claim_some("gpu", [gpu.host_id for gpu in offered], count)
        if len(taken) < count:
            raise Unavailable(
                f"the run needs {count} of the node's {len(offered)} GPUs, and other runs have left fewer",
                hint="wait for them to end, then run again with --resume",
            )
        for reservation in taken.values():
            self._gpus.enter_context(reservation)
        by_id = {gpu.host_id: gpu for gpu in offered if gpu.host_id in taken}
        return list(by_id.values())

    def close(self) -> None:
        """Let other runs have our GPUs again, and give up the caches that were not released."""
        if self._meter:
            self.end_load()
        self._gpus.close()
        self._inputs.close()
        for copy in self._caches.values():
            with contextlib.suppress(OSError):
                copy.abandon()

    def why_not_ready(self, probe: HttpProbe | TcpProbe | CountProbe, port: int) -> str | None:
        """Try a probe on a port of this machine. Return why it fails, or None if it passes."""
        listeners = ports.listeners(port)
        if not listeners:
            return f"nothing listens on port {port}"
        for inode, user in listeners.items():
            self._require_own_socket(port, inode, user)
        if not isinstance(probe, TcpProbe):
            return _why_request_fails(probe, port)
        if not ports.accepts(port):
            return f"port {port} takes no connection on 127.0.0.1"
        return None

    def _require_own_socket(self, port: int, inode: int, user: int) -> None:
        """Refuse a listener that is not of this run, lest somebody else's server be measured."""
        if inode in self._own_sockets:
            return
        if not self._is_own_socket(inode, user):
            raise Unavailable(
                f"port {port} was taken by a process that is not of this run",
                hint="it was left alone; run again with --resume",
            )
        self._own_sockets.add(inode)

    def _is_own_socket(self, inode: int, user: int) -> bool:
        mount_tables = [_mount_table(holder) for holder in ports.holders(inode)]
        if not any(mount_tables):
            # No process that holds it can be looked into, so its owner is all that we know.
            return user == os.getuid()
        return any(map(self._has_our_mount, mount_tables))

    def _is_own_process(self, pid: int) -> bool:
        """One that has just ended counts as ours, since nothing shows otherwise."""
        table = _mount_table(Path(f"/proc/{pid}"))
        return not table or self._has_our_mount(table)

    def _has_our_mount(self, mount_table: bytes) -> bool:
        """Every container of the run, and no other process, has a mount from the run's folder."""
        return f"/{self._run}/".encode() in mount_table


def _mount_table(process: Path) -> bytes:
    try:
        return (process / "mountinfo").read_bytes()
    except OSError:
        return b""


def _why_request_fails(probe: HttpProbe | CountProbe, port: int) -> str | None:
    status, body = ports.get(port, probe.path)
    asked = f"GET {probe.path} on port {port}"
    if status != 200:
        return f"{asked} gave {status or body}"
    if isinstance(probe, HttpProbe):
        if probe.contains not in body:
            return f"{asked} does not hold {probe.contains!r}"
        return None
    count = 0
    with contextlib.suppress(ValueError, RecursionError):
        count = probe.count(json.loads(body))
    if count < probe.at_least:
        return f"{asked} lists {count} of {probe.at_least} {probe.key}"
    return None


def _describe_host(gpus: list[Gpu]) -> Host:
    return Host(
        name=platform.node(),
        gpus=[gpu.name for gpu in gpus],
        driver=gpus[0].driver if gpus else None,
        kernel=platform.release(),
        cpu=_processor(),
        cpus=os.cpu_count(),
        memory_bytes=os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
    )


def _processor() -> str | None:
    found = re.search(r"(?m)^model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    return found[1] if found else None


def _platform() -> str:
    """Return the machine's platform as images name it, such as linux/amd64."""
    for name, machine in MACHINES.items():
        if machine == platform.machine():
            return name
    return platform.machine()


def _address(interface: str | None, peer: str | None) -> str:
    """Return the address of the site's interface, or else of the one that leads to the peer."""
    if interface:
        return ports.address_of_interface(interface)
    if peer:
        return ports.address_towards(peer)
    return "127.0.0.1"


def _library_files(patterns: list[str]) -> list[str]:
    """Return the files that match, and all files below a folder that matches."""
    files: set[str] = set()
    for pattern in patterns:
        paths = []
        for match in map(Path, glob.glob(pattern)):
            paths += [match, *match.rglob("*")]
        found = {str(path) for path in paths if path.is_file()}
        if not found:
            raise BadInput(f"no file matches the host library {pattern}", hint="check the site file")
        files |= found
    return sorted(files)
