"""Reading a run's folder, which may come from a stranger. No path in it may lead outside it."""

from __future__ import annotations

import os
import posixpath
import re
import stat
from dataclasses import dataclass
from pathlib import Path

from imagebuilder.common.errors import BadInput
from imagebuilder.common.text import NAME
from imagebuilder.common.toml import convert
from imagebuilder.model.model_lock import HUB_NAME
from imagebuilder.model.plan import Plan, Process
from imagebuilder.model.recipe_rules import check_secret, check_variable
from imagebuilder.model.result import Origin, Result
from imagebuilder.model.result_file import RESULT_FILE, read_result
from imagebuilder.run.job import all_processes
from imagebuilder.run.kept_project import PROJECT_FOLDER

# These would configure the user's own machine: where files go, and which index gets a login.
_SETTINGS = ("site.yaml", "site.yml", "uv.toml", "pyproject.toml")
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")


@dataclass
class EarlierRun:
    """A run to repeat."""

    folder: Path
    result: Result
    origin: Origin
    plan: Plan


def read_run(path: Path) -> EarlierRun:
    """Read a run by its folder or its result.json. Refuse one that does not say enough to be repeated."""
    folder = path.resolve()
    if path.name == RESULT_FILE:
        folder = path.parent.resolve()
    file = folder / RESULT_FILE
    if not os.path.lexists(file):
        raise BadInput(f"{path} has no {RESULT_FILE}", hint="name the folder of one run, results/RECIPE/RUN")
    for name in (RESULT_FILE, PROJECT_FOLDER, "scripts"):
        _require_plain(folder / name)
    for name in _SETTINGS:
        if (folder / PROJECT_FOLDER / name).exists():
            raise BadInput(f"{folder / PROJECT_FOLDER / name} holds settings, which no run writes there")

    result = read_result(file)
    if result.origin is None:
        raise BadInput(
            f"{path} was written by imagebuilder {result.tool_version or '0.1.0'} before runs kept their locks "
            "and named their inputs, so it cannot be repeated from its folder",
            hint="use `run` in the project that made it; `imagebuilder report` shows which images it used",
        )
    plan = convert(result.expanded_recipe, Plan, lambda _keys: f"{file}: expanded_recipe")
    # A resumed run may have dropped all the cells of a deployment.
    plan.deployments = [deployment for deployment in plan.deployments if deployment.cells]
    run = EarlierRun(folder, result, result.origin, plan)
    _check_record(run)
    return run


def _require_plain(path: Path) -> None:
    """Refuse anything but files and folders, at the path or below it."""
    waiting = [path]
    while waiting:
        entry = waiting.pop()
        if not os.path.lexists(entry):
            continue
        mode = entry.lstat().st_mode
        if stat.S_ISDIR(mode):
            waiting += entry.iterdir()
        elif not stat.S_ISREG(mode):
            raise BadInput(f"{entry} is a link or a special file, which no run writes there")


def _check_record(run: EarlierRun) -> None:
    """Refuse a record that lacks a part, or has a name that would become a path outside the run."""
    plan = run.plan
    used = {process.target for process in all_processes(plan)}
    if not used or not used <= plan.images.keys() <= run.result.images.keys():
        raise _damaged("it lacks its cells or their images")
    for target in plan.images:
        if not NAME.fullmatch(target) or not _DIGEST.fullmatch(run.result.images[target].image_id):
            raise _damaged(f"{target!r} does not name a target with an image")

    _check_name(plan.recipe)
    for deployment, cell in plan.cells():
        _check_name(deployment.name)
        _check_name(cell.name)
    for process in all_processes(plan):
        _check_process(process)
    for hub, lock in plan.models.items():
        if hub != lock.hub or not HUB_NAME.fullmatch(lock.name) or lock.ref.lock_file not in run.origin.files:
            raise _damaged(f"{hub!r} does not name a locked model")
        for path in lock.files:
            _check_path_below(path)
    for path in run.origin.files:
        _check_path_below(path)
    for record in run.result.inputs.values():
        for file in record.files:
            _check_path_below(file.path)


def _check_process(process: Process) -> None:
    _check_name(process.name)
    for cache in process.caches:
        _check_name(cache.role)
    for name in process.env:
        check_variable(name)
    for name in process.secrets:
        check_secret(name)
    places = [mount.destination for mount in process.mounts]
    places += [script.destination for script in process.scripts]
    places += [file.destination for file in process.files]
    places += [cache.destination for cache in process.caches]
    for place in places:
        if not place.startswith("/") or posixpath.normpath(place) == "/":
            raise _damaged(f"{place!r} is no place in a container")
        _check_path_below(place.removeprefix("/"))


def _check_name(name: str) -> None:
    if name in ("", ".", "..") or "/" in name or "\0" in name:
        raise _damaged(f"{name!r} cannot name a folder")


def _check_path_below(path: str) -> None:
    """Refuse a path that does not stay below the folder that it starts from."""
    if path.startswith("/") or ".." in path.split("/") or "\0" in path:
        raise _damaged(f"the path {path!r} leads outside its folder")


def _damaged(what: str) -> BadInput:
    return BadInput(f"{RESULT_FILE} is not as a run writes it: {what}", hint="get a new copy of the folder")
