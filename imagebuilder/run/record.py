"""A run's folder and its record, which is whole and true at every moment."""

from __future__ import annotations

import contextlib
import fcntl
import importlib.metadata
import os
import time
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from imagebuilder.common.digests import digest_of
from imagebuilder.common.errors import ImagebuilderError, Refused
from imagebuilder.common.files import write_atomically
from imagebuilder.model.experiment import site_settings
from imagebuilder.model.plan import Plan, Script
from imagebuilder.model.result import CellResult, HostFile, ImageRecord, Result, Status, now
from imagebuilder.model.result_file import RESULT_FILE, read_result
from imagebuilder.model.site import Site
from imagebuilder.run.job import all_processes, script_copy
from imagebuilder.run.machine import MachineFacts
from imagebuilder.run.saving import Saver
from imagebuilder.run.scrub import scrub_scripts


class RunRecord:
    """The result of a run, and the folder that it is saved in after each change.

    A run has several attempts if it is resumed. They share the one record.
    """

    def __init__(self, folder: Path, result: Result) -> None:
        self.folder = folder
        self.result = result
        self._saver = Saver(folder / RESULT_FILE)

    @classmethod
    def read(cls, folder: Path) -> RunRecord:
        """Return the record that a run's folder holds."""
        return cls(folder, read_result(folder / RESULT_FILE))

    @classmethod
    def new(cls, results: Path, recipe: str) -> RunRecord:
        """Make the folder of a new run of the recipe."""
        return cls.new_at(results / recipe / new_run_id(), recipe)

    @classmethod
    def new_at(cls, folder: Path, recipe: str) -> RunRecord:
        """Make this folder for a new run, which has its name."""
        folder.mkdir(parents=True)
        return cls(folder, Result(recipe=recipe, run_id=folder.name, started=now()))

    @classmethod
    def latest(cls, results: Path, recipe: str) -> RunRecord | None:
        """Return the record of the recipe's last run, if it has had one."""
        files = list((results / recipe).glob(f"*/{RESULT_FILE}"))
        if not files:
            return None
        return cls.read(max(files, key=_start_order).parent)

    @contextlib.contextmanager
    def owned(self) -> Iterator[None]:
        """Lock the folder, so that nobody resumes a run that is still going."""
        with (self.folder / ".lock").open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Refused(f"{self.folder} is still running", hint="wait for it, or start a new run") from None
            except OSError:  # A cluster's file system may have no locks.
                pass
            yield

    def drop_unpassed(self, *, keep: Collection[str]) -> list[str]:
        """Set aside the cells that have not passed and are not in `keep`, and return their names.

        A cell that has left the recipe can never pass, and would fail every resumed run.
        """
        result = self.result
        gone = {cell.name: cell for cell in result.cells if cell.status != "passed" and cell.name not in keep}
        result.dropped_cells += gone.values()
        result.cells = [cell for cell in result.cells if cell.name not in gone]
        for deployment in result.expanded_recipe.get("deployments", ()):
            deployment["cells"] = [cell for cell in deployment["cells"] if cell["name"] not in gone]
        return list(gone)

    def start_attempt(
        self, plan: Plan, images: Mapping[str, ImageRecord], executor: str, site: Site | None = None
    ) -> None:
        """Enter the plan and its images, with the run as pending."""
        self.list_cells(plan, site or Site())
        self.start_without_cells(plan, images, executor)

    def start_without_cells(self, plan: Plan, images: Mapping[str, ImageRecord], executor: str) -> None:
        """Start an attempt whose cells are listed as their turns come."""
        self._copy_scripts(plan)
        result = self.result
        result.images |= images
        result.verified = all(image.verified for image in result.images.values())
        result.self_reported = any(image.self_reported for image in result.images.values())
        result.status = "pending"
        result.error = None
        result.finished = None
        result.executor = executor
        result.job_id = None
        result.tool_version = importlib.metadata.version("imagebuilder")
        self.save()

    def _copy_scripts(self, plan: Plan) -> None:
        """Copy each of the plan's scripts into the run's folder, and list it in the result."""
        scripts: dict[tuple[str, str], Script] = {}
        for process in all_processes(plan):
            for script in process.scripts:
                scripts[script.sha256, script.destination] = script
        for script in scripts.values():
            content = Path(script.source).read_bytes()
            if digest_of(content) != script.sha256:
                raise Refused(f"{script.source} changed while the run was being prepared", hint="run it again")
            copy = script_copy(self.folder, script)
            write_atomically(copy, content)
            copy.chmod(0o755)
            listed = HostFile(path=script.destination, sha256=script.sha256)
            if listed not in self.result.scripts:
                self.result.scripts.append(listed)

    def list_cells(self, plan: Plan, site: Site) -> None:
        """Enter the plan's cells as pending, but for those that have passed."""
        cells = {cell.name: cell for cell in self.result.cells}
        for deployment, cell in plan.cells():
            planned = CellResult.planned(deployment, cell)
            planned.site = site_settings(site)
            earlier = cells.get(planned.name)
            if earlier and earlier.status == "passed":
                # It is the same experiment, but an input may lie elsewhere in the new plan.
                earlier.digest = planned.digest
            else:
                cells[planned.name] = planned
        self.result.cells = list(cells.values())
        self.result.expanded_recipe = _with_earlier_cells(msgspec.to_builtins(plan), self.result.expanded_recipe)
        self._saver.note_other_change()

    def note_hosts(self, nodes: Mapping[str, MachineFacts]) -> None:
        """Enter the nodes and their host libraries, with the run as running."""
        result = self.result
        for name, facts in nodes.items():
            host = msgspec.structs.replace(facts.host, name=name)
            if host not in result.hosts:
                result.hosts.append(host)
            libraries = [msgspec.structs.replace(library, host=name) for library in facts.libraries]
            result.host_libraries += [library for library in libraries if library not in result.host_libraries]
        result.status = "running"
        self.save()

    def unused_folder(self, kind: str, name: str) -> Path:
        """Return KIND/NAME, or NAME.2 and so on, so that the logs of earlier attempts stay."""
        folder = self.folder / kind / name
        attempt = 1
        while folder.exists():
            attempt += 1
            folder = self.folder / kind / f"{name}.{attempt}"
        return folder

    def cell(self, name: str) -> CellResult:
        """Return the result of the cell of that name."""
        return next(cell for cell in self.result.cells if cell.name == name)

    def has_passed(self, name: str) -> bool:
        """Return whether the cell of that name has passed."""
        return self.cell(name).status == "passed"

    def begin(self, name: str) -> CellResult:
        """Mark a cell as running, and return its result. A second call keeps the time of the first."""
        cell = self.cell(name)
        cell.status = "running"
        if not cell.started:
            cell.started = now()
        self._saver.save_step(self.result, cell)
        return cell

    def end(self, name: str, error: str | None) -> None:
        """Mark a cell as failed with that error, or as passed if there is none."""
        cell = self.cell(name)
        _set_ended(cell, "failed" if error else "passed", error)
        self.result.tainted |= bool(cell.tainted)
        self._saver.save_step(self.result, cell)

    def conclude(self, failure: ImagebuilderError | None) -> ImagebuilderError | None:
        """Finish the run, and return why it failed, if it did.

        A run has passed only if all its cells have, even those that `--only` left out this time.
        """
        unpassed = [cell.name for cell in self.result.cells if cell.status != "passed"]
        if unpassed and not failure:
            failure = Refused(f"earlier cells have still not passed: {', '.join(unpassed)}", hint="resume those too")
        if failure:
            self.finish("failed", failure.message)
        else:
            self.finish("passed", None)
        return failure

    def finish(self, status: Status, error: str | None) -> None:
        """End the run, and any cell that is still running, with that status."""
        for cell in self.result.cells:
            if cell.status == "running":
                _set_ended(cell, status, error)
        _set_ended(self.result, status, error)
        scrub_scripts(self.folder / "scripts")
        self.save()

    def save(self) -> None:
        """Write result.json."""
        self.result.tainted = any(cell.tainted for cell in self.result.cells)
        self._saver.save(self.result)


def new_run_id() -> str:
    """Return a name that sorts by time, and that no other run has."""
    started = time.strftime("%Y%m%d-%H%M%S", time.gmtime())
    return f"{started}-{os.urandom(3).hex()}"


def _start_order(result_file: Path) -> tuple[str, float]:
    """Sort runs by the time in their names, and those of one second by their last change."""
    started = result_file.parent.name[: len("YYYYMMDD-HHMMSS")]
    return started, result_file.stat().st_mtime


def _set_ended(entry: Result | CellResult, status: Status, error: str | None) -> None:
    entry.status = status
    entry.error = error
    entry.finished = now()


def _with_earlier_cells(plan: dict[str, Any], earlier: dict[str, Any]) -> dict[str, Any]:
    """Add to a plan what it leaves out of the plan of an earlier attempt.

    Cells that a resumed run leaves out stay in the result, so the plan that they ran by stays too.
    """
    planned: set[str] = set()
    for deployment in plan["deployments"]:
        planned.update(cell["name"] for cell in deployment["cells"])
    kept = []
    for deployment in earlier.get("deployments", ()):
        cells = [cell for cell in deployment["cells"] if cell["name"] not in planned]
        if cells:
            kept.append(deployment | {"cells": cells})
    images = earlier.get("images", {}) | plan["images"]
    return plan | {"images": images, "deployments": kept + plan["deployments"]}
