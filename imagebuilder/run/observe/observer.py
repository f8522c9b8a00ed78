"""Observing the containers of one deployment, and keeping the list for each of its cells."""

from __future__ import annotations

import contextlib
import os
import posixpath
from dataclasses import dataclass, field
from pathlib import Path

from imagebuilder.common.errors import Unavailable
from imagebuilder.common.files import within
from imagebuilder.model.plan import RESULTS_FOLDER, Mount, Process
from imagebuilder.model.result import CellResult, OutsideCode, Taint, Unplanned
from imagebuilder.run.checks.taint import MOST_TAINTS
from imagebuilder.run.job import Job, JobImage
from imagebuilder.run.node import Node
from imagebuilder.run.observe.in_container import FOLDER, MODULE_NAME
from imagebuilder.run.observe.quick_programs import Namesakes
from imagebuilder.run.observe.stand_ins import StandIns
from imagebuilder.run.observe.unplanned import taints_of, unplanned_of
from imagebuilder.run.observe.watcher import FIRST_IMPORT, HOOK, PTH
from imagebuilder.run.runtimes.entry import Entry
from imagebuilder.tools.docker.containers import ContainerSpec


@dataclass
class _Observed:
    """One container, and what was known of it at the last look."""

    process: Process
    folder: Path
    unplanned: Unplanned | None = None
    is_running: bool = True
    code: list[OutsideCode] = field(default_factory=list)
    gaps: list[str] = field(default_factory=lambda: ["the cell ended before it was looked at"])


class Observer:
    """What the processes of a running deployment have loaded from outside their images."""

    def __init__(self, job: Job, nodes: list[Node]) -> None:
        self._job = job
        self._nodes = nodes
        self._stand_ins = {target: StandIns(image) for target, image in job.images.items()}
        self._observed: dict[str, _Observed] = {}

    def begin(self, process: Process, spec: ContainerSpec, parent: Path) -> None:
        """Have a process's node watch for it. Its container gets the mounts of the hook."""
        folder = parent / f".observer-{os.urandom(4).hex()}"
        self._nodes[process.node].machine.begin_observing(str(folder), self._namesakes(process, spec))
        self._observed[process.name] = _Observed(process, folder)
        spec.mounts += hook_mounts(folder, self._job.images[process.target])

    def _namesakes(self, process: Process, spec: ContainerSpec) -> Namesakes:
        env = self._job.images[process.target].env | spec.env
        search_path = [posixpath.normpath(folder) for folder in env.get("PATH", "").split(":")]
        mounted = {}
        for mount in spec.mounts:
            if mount.destination == RESULTS_FOLDER:
                continue
            mounted[mount.destination] = mount.source
            # These may lie too deep for a search from the top of the mount.
            for folder in search_path:
                if within(folder, mount.destination):
                    mounted[folder] = mount.source + folder.removeprefix(mount.destination)
        code = self._stand_ins[process.target].code
        return Namesakes(set(code.programs), set(code.libraries), mounted, search_path)

    def judge_entry(self, name: str, entry: Entry) -> list[Taint]:
        """Note what a process's container has beyond the plan, and return the taints that follow from it."""
        observed = self._observed.get(name)
        if observed is None or not entry.is_known:
            return []
        process = observed.process
        image = self._job.images[process.target]
        observed.unplanned = unplanned_of(entry, image)
        return taints_of(entry, process, image, self._stand_ins[process.target].code)[:MOST_TAINTS]

    def look(self, name: str) -> list[Taint]:
        """Bring a process's list up to date, and return the taints that follow from it."""
        observed = self._observed.get(name)
        if observed is None:
            return []
        process = observed.process
        node = self._nodes[process.node]
        observation = node.machine.observation(str(observed.folder))
        ours = [mount.destination for mount in hook_mounts(observed.folder, self._job.images[process.target])]
        host_libraries = {library.path for library in node.facts.libraries}
        by_file: dict[tuple[str, str], OutsideCode] = {}
        for sighting in observation.sightings:
            if any(within(sighting.path, destination) for destination in ours):
                continue
            if code := self._stand_ins[process.target].describe(name, sighting, host_libraries):
                _add_once(by_file, code)
        observed.code = _without_unread_twins(by_file)
        observed.gaps = observation.gaps
        if observed.unplanned is None:
            observed.gaps.append("its container did not report its mounts and variables")
        # An unverified run may have asked for an edit. The list still has it.
        patched = self._job.images[process.target].patched
        unasked = [code for code in observed.code if not any(within(code.path, place) for place in patched)]
        taints = [_taint(code, process) for code in unasked if code.taints]
        return taints[:MOST_TAINTS]

    def end(self, name: str) -> None:
        """Stop watching a process that has been stopped. Its list stays until the cell is recorded."""
        observed = self._observed.get(name)
        if observed and observed.is_running:
            observed.is_running = False
            # A node that is gone is reported by whatever else needs it.
            with contextlib.suppress(Unavailable):
                self._nodes[observed.process.node].machine.end_observing(str(observed.folder))

    def end_all(self) -> None:
        """Stop watching every process."""
        for name in self._observed:
            self.end(name)

    def record(self, cell: CellResult) -> None:
        """Enter the lists in a cell's result. Those of running services also count for the next cell."""
        everything = list(self._observed.values())
        cell.unobserved = [f"{observed.process.name}: {gap}" for observed in everything for gap in observed.gaps]
        if everything and not cell.unobserved:
            cell.outside_code = [code for observed in everything for code in observed.code]
        reported = {observed.process.name: observed.unplanned for observed in everything if observed.unplanned}
        if everything and len(reported) == len(everything):
            cell.unplanned = {name: added for name, added in reported.items() if added != Unplanned()}
        # The next cell needs a look of its own.
        running = [observed for observed in everything if observed.is_running]
        self._observed = {old.process.name: _Observed(old.process, old.folder, old.unplanned) for old in running}


def hook_mounts(folder: Path, image: JobImage) -> list[Mount]:
    """Return the mounts that make each Python of the image load the hook, whatever its environment."""
    mounts = [Mount(str(folder), FOLDER, True)]
    for library in image.standard_libraries:
        mounts.append(Mount(str(folder / HOOK), f"{library}/{MODULE_NAME}", True))
        mounts.append(Mount(str(folder / FIRST_IMPORT), f"{library}/encodings/aliases", True))
    if image.python_folders and image.python_folders[0] in image.standard_libraries:
        # For a Python that has its encodings built in.
        mounts.append(Mount(str(folder / PTH), f"{image.python_folders[1]}/00{MODULE_NAME}.pth"))
    return mounts


def _add_once(by_file: dict[tuple[str, str], OutsideCode], code: OutsideCode) -> None:
    """List a file once, though an extension module is also seen as a library. A taint wins."""
    key = (code.path, code.sha256 or "")
    listed = by_file.get(key)
    if listed is None or (code.taints, code.kind == "module") > (listed.taints, listed.kind == "module"):
        by_file[key] = code


def _without_unread_twins(by_file: dict[tuple[str, str], OutsideCode]) -> list[OutsideCode]:
    """Leave out a harmless sighting of a deleted file, if the file had been read before it went."""
    were_read = {path for path, sha256 in by_file if sha256}
    codes = [by_file[key] for key in sorted(by_file)]
    return [code for code in codes if code.sha256 or code.taints or code.path not in were_read]


def _taint(code: OutsideCode, process: Process) -> Taint:
    change = "preloaded"
    if code.replaces == code.path:
        change = "changed"
    elif code.replaces:
        change = f"run in place of {code.replaces}"
    return Taint(target=process.target, path=code.path, change=change, process=process.name)
