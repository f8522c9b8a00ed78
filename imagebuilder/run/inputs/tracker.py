"""A run's inputs on all its nodes: naming them in the result, and tainting a cell if one changes.

Weights and scripts are hashed whole, before anything starts. Of any other mount, only the files
that were read are hashed, after each cell.
"""

from __future__ import annotations

import posixpath
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from imagebuilder.common.errors import Refused
from imagebuilder.common.progress import Progress
from imagebuilder.model.plan import Cell, Deployment, Process
from imagebuilder.model.result import UNKNOWN_INPUT, CellResult, InputFile, InputRecord, Result, Taint
from imagebuilder.run.checks.taint import MOST_TAINTS
from imagebuilder.run.inputs.compare import differences, whole_differences
from imagebuilder.run.inputs.hashes import digest_of_files
from imagebuilder.run.job import Job, all_processes, script_copy
from imagebuilder.run.node import Node
from imagebuilder.tools import parallel

_DIFFERENCES_SHOWN = 10
_MOST_REWRITTEN = 10


@dataclass
class _Input:
    """A path of the host that some processes have at one place in their containers."""

    kind: Literal["weights", "script", "mount"]
    source: str
    destination: str
    origin: str
    """Where the user has it. For a script, `source` is the run's own copy."""
    model: str = ""
    sha256: str | None = None
    """What the plan says of a script."""
    writable: bool = False
    users: dict[int, Process] = field(default_factory=dict)
    """By node, the first process that has it."""
    sources: dict[int, str] = field(default_factory=dict)
    """By node. Each finds a model's folder for itself, and so may have another than `source`."""

    @property
    def key(self) -> str:
        """What tells it from the run's other inputs, on whichever node."""
        return self.model or self.source


@dataclass
class RunInputs:
    """The inputs of one attempt of a run."""

    job: Job
    nodes: list[Node]
    result: Result
    progress: Progress
    _pinned: dict[str, list[InputFile]] = field(default_factory=dict)
    """By key: what weights and scripts held when the attempt began."""
    _first_read: dict[tuple[int, str, str], str] = field(default_factory=dict)
    """By node, mount and path: the hash of a file when a cell first read it."""
    _warned: set[str] = field(default_factory=set)

    def pin(self) -> None:
        """Hash the weights and scripts of the whole plan. Refuse copies that differ."""
        inputs = self._inputs_of(all_processes(self.job.plan)).values()
        # An agent cannot show its progress.
        if self.job.site.slurm and any(given.kind == "weights" for given in inputs):
            self.progress.say("hashing each node's weights, unless it has done so before")
        self._pin(inputs)
        for given in inputs:
            self._require_locked(given)

    def _require_locked(self, given: _Input) -> None:
        """Compare pinned weights with their lock again, as pulling images since the first check takes time."""
        lock = self.job.plan.models.get(given.model)
        if lock is None:
            return
        # The other nodes' copies are known to be the same.
        index, source = next(iter(given.sources.items()))
        node = self.nodes[index]
        with node.named_in_errors():
            node.machine.find_model(source, given.model, lock)

    def changed_since(self, deployment: Deployment, cell: Cell, earlier: CellResult) -> list[str]:
        """Return a sentence for each file that is not as an earlier result of this cell had it.

        What that result did not record is not compared.
        """
        recorded = earlier.inputs or {}
        sentences: list[str] = []
        for name, given in self._inputs_of(_processes_of(deployment, cell)).items():
            record = self.result.inputs.get(recorded.get(name, UNKNOWN_INPUT))
            if record is None:
                continue
            if given.kind != "mount":
                sentences += whole_differences(Path(given.origin), record, self._pinned[given.key])
                continue
            only_read = InputRecord(kind="mount", digest=record.digest, source="", files=record.files, whole=False)
            for node in self._nodes_of(given):
                with node.named_in_errors():
                    sentences += node.machine.differing_files(given.source, only_read)
        return list(dict.fromkeys(sentences))

    def before_services(self, deployment: Deployment) -> None:
        """Refuse weights and scripts that have changed since the run began, and watch the mounts."""
        inputs = self._inputs_of(deployment.processes()).values()
        self._pin(inputs)
        self._watch(inputs)

    def before_cell(self, deployment: Deployment, cell: Cell) -> None:
        """Forget what earlier clients read. What a service has read, it may still be using."""
        of_services = {given.source for given in self._inputs_of(deployment.services).values()}
        inputs = self._inputs_of(_processes_of(deployment, cell)).values()
        self._watch([given for given in inputs if given.source not in of_services])

    def after_cell(self, deployment: Deployment, cell: Cell, entry: CellResult) -> list[Taint]:
        """Name the cell's inputs in its result, and return a taint for each file that changed."""
        digests = {}
        taints: list[Taint] = []
        rewritten: set[str] = set()
        for name, given in self._inputs_of(_processes_of(deployment, cell)).items():
            if given.kind == "mount":
                digests[name] = self._record_reads(given, taints, rewritten)
            else:
                digests[name] = self._record_whole(given, taints)
        entry.inputs = digests
        entry.rewritten = sorted(rewritten)[:_MOST_REWRITTEN]
        return taints[:MOST_TAINTS]

    def _inputs_of(self, processes: Iterable[Process]) -> dict[str, _Input]:
        """Return the inputs of some processes, by their paths in the containers.

        If processes have different things at one path, the later ones get a number.
        """
        found: dict[tuple[str, str], _Input] = {}
        for process in processes:
            for own in self._inputs_of_one(process):
                given = found.setdefault((own.destination, own.key), own)
                given.sources.setdefault(process.node, own.source)
                given.users.setdefault(process.node, process)
                given.writable |= own.writable
        named: dict[str, _Input] = {}
        for given in found.values():
            name = given.destination
            number = 1
            while name in named:
                number += 1
                name = f"{given.destination} ({number})"
            named[name] = given
        return named

    def _inputs_of_one(self, process: Process) -> list[_Input]:
        inputs = []
        for mount in process.mounts:
            given = _Input("mount", mount.source, mount.destination, mount.source, writable=mount.writable)
            if mount.model:
                given.kind = "weights"
                given.model = mount.model
            inputs.append(given)
        for script in process.scripts:
            copy = str(script_copy(self.job.path, script))
            inputs.append(_Input("script", copy, script.destination, script.source, sha256=script.sha256))
        return inputs

    def _nodes_of(self, given: _Input) -> list[Node]:
        return [self.nodes[index] for index in given.users]

    def _pin(self, inputs: Iterable[_Input]) -> None:
        """Have all nodes hash their copies at once, and compare each with the first that was seen."""
        whole = [given for given in inputs if given.kind != "mount"]

        def pin_on(index: int) -> dict[str, list[InputFile]]:
            node = self.nodes[index]
            sources = [given.sources[index] for given in whole if index in given.sources]
            with node.named_in_errors():
                return {source: node.machine.pin_input(source) for source in sources}

        copies = parallel.each(pin_on, range(len(self.nodes)), workers=len(self.nodes))
        for given in whole:
            first, *others = given.sources
            files = copies[first][given.source]
            if given.sha256 and [file.sha256 for file in files] != [given.sha256]:
                raise Refused(f"{given.source} is no longer a copy of {given.origin}", hint="start a new run")
            for other in others:
                source = given.sources[other]
                what = f"on {self.nodes[other].name}, {source} is not as on {self.nodes[first].name}"
                _require_same(source, files, copies[other][source], what, "give every node the same files")
            pinned = self._pinned.setdefault(given.key, files)
            what = f"{given.source} has changed since the run began"
            _require_same(given.source, pinned, files, what, "put it back and resume, or start a new run")

    def _watch(self, inputs: Iterable[_Input]) -> None:
        # The run's own records and caches may lie inside a mount.
        ignored = [self.job.folder]
        if self.job.takes_turns:
            ignored = [str(self.job.path.parent)]
        if self.job.site.jit_cache:
            ignored.append(self.job.site.jit_cache)
        mounts = [given for given in inputs if given.kind == "mount"]
        writable = {given.source for given in mounts if given.writable}

        def watch_on(index: int) -> None:
            node = self.nodes[index]
            with node.named_in_errors():
                for source in {given.source for given in mounts if index in given.users}:
                    node.machine.watch_mount(source, source in writable, ignored)

        parallel.each(watch_on, range(len(self.nodes)), workers=len(self.nodes))

    def _record_whole(self, given: _Input, taints: list[Taint]) -> str:
        for index, process in given.users.items():
            node = self.nodes[index]
            with node.named_in_errors():
                taints += _taints(given, process, node.machine.input_changes(given.sources[index]))
        return self._record(given, self._pinned[given.key])

    def _record_reads(self, given: _Input, taints: list[Taint], rewritten: set[str]) -> str:
        files: dict[tuple[str, str], InputFile] = {}
        is_known = True
        for index, process in given.users.items():
            node = self.nodes[index]
            with node.named_in_errors():
                use = node.machine.mount_use(given.source)
            files |= {(file.path, file.sha256): file for file in use.files}
            taints += _taints(given, process, use.changes | self._changes_between_cells(index, given, use.files))
            rewritten.update(posixpath.normpath(f"{given.destination}/{path}") for path in use.rewritten)
            if use.unknown:
                is_known = False
                self._warn(f"on {node.name}: what was read from {given.source} is unknown: {use.unknown}")
        by_path: dict[str, str] = {}
        for path, sha256 in files:
            if by_path.setdefault(path, sha256) != sha256:
                self._warn(f"the nodes read different copies of {Path(given.source, path)}; the result lists each")
        if not is_known:
            return UNKNOWN_INPUT
        return self._record(given, sorted(files.values()))

    def _changes_between_cells(self, node: int, given: _Input, files: list[InputFile]) -> dict[str, str]:
        """Return the files that an earlier cell read with other contents. A sweep is one experiment."""
        changes = {}
        for file in files:
            first = self._first_read.setdefault((node, given.source, file.path), file.sha256)
            if file.sha256 != first:
                changes[file.path] = "changed after an earlier cell had read it"
        return changes

    def _record(self, given: _Input, files: list[InputFile]) -> str:
        """Enter an input in the result, and return its digest."""
        digest = digest_of_files(files)
        whole = given.kind != "mount"
        record = InputRecord(kind=given.kind, digest=digest, source=given.origin, files=files, whole=whole)
        if given.model in self.job.plan.models:
            record.hub = given.model
        # Of two inputs with the same contents, the record that says more is kept.
        earlier = self.result.inputs.get(digest)
        if earlier is None or record.hub or (whole and not earlier.whole):
            self.result.inputs[digest] = record
        return digest

    def _warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self.progress.warn(text)


def _processes_of(deployment: Deployment, cell: Cell) -> list[Process]:
    return list(filter(None, (*deployment.services, cell.warmup, cell.benchmark)))


def _require_same(source: str, expected: list[InputFile], found: list[InputFile], what: str, hint: str) -> None:
    if sentences := differences(Path(source), expected, found):
        raise Refused("\n  ".join([what, *sentences[:_DIFFERENCES_SHOWN]]), hint=hint)


def _taints(given: _Input, process: Process, changes: dict[str, str]) -> list[Taint]:
    taints = []
    for path, change in changes.items():
        in_container = posixpath.normpath(f"{given.destination}/{path}")
        taints.append(
            Taint(target=process.target, path=in_container, change=change, process=process.name, input=given.source)
        )
    return taints
