"""A run's folder and its result.json, which is whole and true at every moment."""

from __future__ import annotations

import contextlib
import fcntl
import importlib.metadata
import itertools
import os
import time
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from imagebuilder.common.digests import digest_of, short
from imagebuilder.common.errors import ImagebuilderError, Refused
from imagebuilder.common.files import write_atomically
from imagebuilder.model.plan import Plan
from imagebuilder.model.result import (
    RESULT_FILE,
    CellResult,
    HostFile,
    ImageRecord,
    Result,
    Status,
    now,
    read_result,
    write_result,
)
from imagebuilder.run.machine import MachineFacts
from imagebuilder.run.runtimes.launches import kept_script


class Record:
    def __init__(self, folder: Path, result: Result) -> None:
        self.folder, self.result = folder, result

    @classmethod
    def read(cls, folder: Path) -> Record:
        return cls(folder, read_result(folder / RESULT_FILE))

    @classmethod
    def new(cls, results: Path, recipe: str) -> Record:
        run = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(3).hex()}"
        folder = results / recipe / run
        folder.mkdir(parents=True)
        return cls(folder, Result(recipe=recipe, run_id=run, started=now()))

    @classmethod
    def latest(cls, results: Path, recipe: str) -> Record | None:
        files = (results / recipe).glob(f"*/{RESULT_FILE}")
        last = max(files, key=lambda file: (file.parent.name[:15], file.stat().st_mtime), default=None)
        return cls.read(last.parent) if last else None

    @contextlib.contextmanager
    def owned(self) -> Iterator[None]:
        """So that nobody resumes a run that is still going."""
        with (self.folder / ".lock").open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Refused(f"{self.folder} is still running", hint="wait for it, or start a new run") from None
            except OSError:  # A cluster's file system may have no locks.
                pass
            yield

    def drop_unpassed(self, *, keep: Collection[str]) -> list[str]:
        """A cell that has left the recipe can never pass, and would fail every resumed run. Returns their names."""
        gone = {cell.name: cell for cell in self.result.cells if cell.status != "passed" and cell.name not in keep}
        self.result.dropped_cells += gone.values()
        self.result.cells = [cell for cell in self.result.cells if cell.name not in gone]
        for deployment in self.result.expanded_recipe.get("deployments", ()):
            deployment["cells"] = [cell for cell in deployment["cells"] if cell["name"] not in gone]
        return list(gone)

    def adopt(self, plan: Plan, images: Mapping[str, ImageRecord], executor: str) -> None:
        """Set the plan's cells out. Of an earlier attempt, those stay that passed and whose plan is the same."""
        result = self.result
        for target in images.keys() & result.images.keys():
            was, image = result.images[target], images[target]
            if (was.image_id, was.verified) != (image.image_id, image.verified):
                message = f"cannot resume {self.folder}: it ran {target} as {_named(was)}, not {_named(image)}"
                raise Refused(message, hint="name that image with --image and --lock, or start a new run")
        self._keep_scripts(plan)
        cells = {cell.name: cell for cell in result.cells}
        for cell in itertools.starmap(CellResult.planned, plan.cells()):
            earlier = cells.get(cell.name)
            if not (earlier and earlier.status == "passed" and earlier.digest == cell.digest):
                cells[cell.name] = cell
        result.cells = list(cells.values())
        result.images |= images
        result.verified = all(image.verified for image in result.images.values())
        result.self_reported = any(image.self_reported for image in result.images.values())
        result.status, result.error, result.finished, result.tainted = "pending", None, None, False
        result.executor, result.job_id = executor, None
        result.tool_version = importlib.metadata.version("imagebuilder")
        result.expanded_recipe = _with_earlier(msgspec.to_builtins(plan), result.expanded_recipe)
        self.save()

    def _keep_scripts(self, plan: Plan) -> None:
        processes = (process for deployment in plan.deployments for process in deployment.processes())
        for script in {(s.sha256, s.destination): s for process in processes for s in process.scripts}.values():
            content, copy = Path(script.source).read_bytes(), kept_script(self.folder, script)
            if digest_of(content) != script.sha256:
                raise Refused(f"{script.source} changed while the run was being prepared", hint="run it again")
            write_atomically(copy, content)
            copy.chmod(0o755)
            if (listed := HostFile(path=script.destination, sha256=script.sha256)) not in self.result.scripts:
                self.result.scripts.append(listed)

    def note_hosts(self, nodes: Mapping[str, MachineFacts]) -> None:
        result = self.result
        for name, facts in nodes.items():
            host = msgspec.structs.replace(facts.host, name=name)
            result.hosts += [host] if host not in result.hosts else []
            libraries = [msgspec.structs.replace(library, host=name) for library in facts.libraries]
            result.host_libraries += [library for library in libraries if library not in result.host_libraries]
        result.status = "running"
        self.save()

    def unused_folder(self, kind: str, name: str) -> Path:
        """A second attempt is NAME.2, so that the logs of the first stay."""
        names = itertools.chain([name], (f"{name}.{attempt}" for attempt in itertools.count(2)))
        return next(folder for folder in (self.folder / kind / name for name in names) if not folder.exists())

    def cell(self, name: str) -> CellResult:
        return next(cell for cell in self.result.cells if cell.name == name)

    def begin(self, name: str) -> CellResult:
        cell = self.cell(name)
        cell.status, cell.started = "running", cell.started or now()
        self.save()
        return cell

    def end(self, name: str, error: str | None) -> None:
        cell = self.cell(name)
        cell.status, cell.error, cell.finished = "failed" if error else "passed", error, now()
        self.save()

    def conclude(self, failure: ImagebuilderError | None) -> ImagebuilderError | None:
        """A run has passed only if all its cells have, those that a resumed run's `--only` left out too."""
        if not failure and (others := [cell.name for cell in self.result.cells if cell.status != "passed"]):
            failure = Refused(f"earlier cells have still not passed: {', '.join(others)}", hint="resume those too")
        self.finish("failed" if failure else "passed", failure.message if failure else None)
        return failure

    def finish(self, status: Status, error: str | None) -> None:
        for cell in self.result.cells:
            if cell.status == "running":
                cell.status, cell.error, cell.finished = status, error, now()
        self.result.status, self.result.error, self.result.finished = status, error, now()
        self.save()

    def save(self) -> None:
        self.result.tainted = any(cell.tainted for cell in self.result.cells)
        write_result(self.folder / RESULT_FILE, self.result)


def _with_earlier(plan: dict[str, Any], earlier: dict[str, Any]) -> dict[str, Any]:
    """Cells that a resumed run leaves out stay in the result, so the plan that they ran by stays too."""
    planned = {cell["name"] for deployment in plan["deployments"] for cell in deployment["cells"]}
    kept = [
        deployment | {"cells": cells}
        for deployment in earlier.get("deployments", ())
        if (cells := [cell for cell in deployment["cells"] if cell["name"] not in planned])
    ]
    return plan | {"images": earlier.get("images", {}) | plan["images"], "deployments": kept + plan["deployments"]}


def _named(image: ImageRecord) -> str:
    return f"the {'verified' if image.verified else 'unverified'} image {short(image.image_id)}"
