"""Fitting an earlier run's plan to this site: its secrets, its variables, and where its inputs lie."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from imagebuilder.common.declared_secrets import HIDDEN
from imagebuilder.common.digests import digest_of_file
from imagebuilder.common.errors import BadInput, ImagebuilderError, NotFound, Refused, suggest
from imagebuilder.model.plan import Mount, Plan, Process, Script, Variable, cell_digest
from imagebuilder.model.recipe_rules import check_secret, check_variable
from imagebuilder.model.settings import hub_cache_folder
from imagebuilder.model.site import Site
from imagebuilder.plan.environment import NETWORK_VARIABLES, outer_layers
from imagebuilder.rerun.folder import EarlierRun
from imagebuilder.run.job import all_processes, script_copy


def fill_hidden(run: EarlierRun, variable: str | None) -> list[ImagebuilderError]:
    """Put a variable's value wherever the record hides a secret. Without one, name the cells that need it."""
    digests = {cell.name: cell.digest for cell in run.result.cells}
    hiding = []
    for deployment, cell in run.plan.cells():
        # The stars may be the user's own. Then the recorded plan still has the digest of the one that ran.
        has_stars = HIDDEN.encode() in msgspec.json.encode([deployment.services, cell])
        if has_stars and cell_digest(deployment, cell) != digests.get(cell.name):
            hiding.append(cell.name)
    if not hiding:
        return []
    if variable is None or variable not in os.environ:
        message = f"a secret was written into the commands of {', '.join(hiding)}, and the record has {HIDDEN} for it"
        return [BadInput(f"{message}: export it as a variable, and add --fill NAME")]
    run.plan = msgspec.convert(_filled(msgspec.to_builtins(run.plan), os.environ[variable]), Plan)
    if variable not in run.plan.secrets:
        # Only a plan's own secrets are kept out of a job's file and its nodes' logs.
        for process in all_processes(run.plan):
            process.secrets.append(variable)
    return []


def _filled(data: Any, value: str) -> Any:
    if isinstance(data, dict):
        return {key: _filled(item, value) for key, item in data.items()}
    if isinstance(data, list | tuple):
        return [_filled(item, value) for item in data]
    if isinstance(data, str):
        return data.replace(HIDDEN, value)
    return data


def set_variables(plan: Plan, site: Site, options: Sequence[str]) -> None:
    """Lay this site's variables and the -e options over the recorded ones.

    Those of the earlier site stay, as they may have shaped its numbers, unless they name its network.
    """
    layers = outer_layers(site, options)
    for process in all_processes(plan):
        for name in NETWORK_VARIABLES:
            if name in process.env and process.env[name].origin == "site":
                del process.env[name]
        for layer in layers:
            for name, value in layer.values.items():
                check_variable(name, value)
                if layer.origin == "-e" or not _was_an_option(process, name):
                    process.env[name] = Variable(value, layer.origin)
                    process.secrets = [secret for secret in process.secrets if secret != name]
            for name in layer.secrets:
                check_secret(name)
                process.env.pop(name, None)
                process.secrets = sorted({*process.secrets, name})


def _was_an_option(process: Process, name: str) -> bool:
    return name in process.env and process.env[name].origin == "-e"


def move_scripts(run: EarlierRun, given: Mapping[str, Path], *, made_here: bool) -> list[ImagebuilderError]:
    """Point each script at a copy with its recorded hash. Return an error for each that has none."""
    processes = list(all_processes(run.plan))
    distinct = {(script.destination, script.sha256): script for process in processes for script in process.scripts}
    moved = {}
    problems: list[ImagebuilderError] = []
    for key, script in distinct.items():
        copy = given.get(script.destination, script_copy(run.folder, script))
        places = [copy]
        if made_here:
            places.append(Path(script.source))
        source = next((place for place in places if _has_hash(place, script.sha256)), None)
        if source is None:
            problems.append(_script_lost(script, copy))
        moved[key] = msgspec.structs.replace(script, source=str(source or copy))
    for process in processes:
        process.scripts = [moved[script.destination, script.sha256] for script in process.scripts]
    return problems


def _has_hash(path: Path, sha256: str) -> bool:
    return path.is_file() and digest_of_file(path) == sha256


def _script_lost(script: Script, copy: Path) -> ImagebuilderError:
    advice = f"name the script that ran with --input {script.destination}=PATH"
    if not copy.is_file():
        return NotFound(f"{copy} is missing; {advice}")
    if HIDDEN.encode() in copy.read_bytes():
        return Refused(f"{copy} has changed, or has {HIDDEN} in place of a secret; {advice}")
    return Refused(f"{copy} has changed since the run; {advice}")


class MountMover:
    """Says where each of the earlier run's mounts lies now.

    The record's own paths count only for a run that was made here. Otherwise a stranger's folder
    could have any of the user's files mounted.
    """

    def __init__(self, run: EarlierRun, site: Site, given: Mapping[str, Path], *, made_here: bool) -> None:
        self._run = run
        self._site = site
        self._given = given
        self._made_here = made_here
        self._sources: dict[str, set[str]] = {}
        for process in all_processes(run.plan):
            for mount in process.mounts:
                self._sources.setdefault(mount.destination, set()).add(mount.source)
        self.lost: dict[str, ImagebuilderError] = {}
        """An error for each source that has no place here, by the name that --input takes for it."""

    def move(self) -> None:
        """Give the plan's mounts their new sources, and add this site's own mounts."""
        self._check_given()
        for process in all_processes(self._run.plan):
            mounts = {mount.destination: self._moved(mount) for mount in process.mounts}
            for mount in self._site.mounts:
                destination = os.path.normpath(mount.destination)
                mounts.setdefault(destination, Mount(mount.source, destination, mount.writable))
            process.mounts = list(mounts.values())

    def _check_given(self) -> None:
        names = {script.destination for process in all_processes(self._run.plan) for script in process.scripts}
        for destination, sources in self._sources.items():
            names |= {destination, *sources}
        for name in self._given:
            if name not in names:
                raise BadInput(f"the run had no input {name}", hint=suggest(name, self._sources))

    def _moved(self, mount: Mount) -> Mount:
        """Return the mount with its source of today, or with none."""
        source = self._source_now(mount)
        name = self._name_of(mount)
        advice = f"say where it lies with --input {name}=PATH"
        is_locked = mount.model in self._run.plan.models  # Those can be downloaded.
        if mount.model:
            advice += f", or as {mount.model} under `models` in the site file"
        if source is None:
            access = "wrote to" if mount.writable else "read"
            self.lost[name] = NotFound(f"the run {access} {mount.source} as {mount.destination}; {advice}")
        # On a cluster it may exist only on the nodes.
        elif not self._site.slurm and not is_locked and not os.path.exists(source):
            self.lost[name] = NotFound(f"there is no {source} to mount as {mount.destination}; {advice}")
        return msgspec.structs.replace(mount, source=source or "")

    def _name_of(self, mount: Mount) -> str:
        """Name an input by its place in the container, unless several had that place."""
        if len(self._sources[mount.destination]) > 1:
            return mount.source
        return mount.destination

    def _source_now(self, mount: Mount) -> str | None:
        for name in (self._name_of(mount), mount.destination, mount.source):
            if name in self._given:
                return str(self._given[name])
        if self._made_here and os.path.exists(mount.source):
            return mount.source
        if weights := self._weights_here(mount):
            return weights
        for own in self._site.mounts:
            if os.path.normpath(own.destination) == mount.destination and own.writable == mount.writable:
                return own.source
        if self._made_here:
            return mount.source
        return None

    def _weights_here(self, mount: Mount) -> str | None:
        """Return the folder in which `run` would look for a model on this site."""
        if not mount.model or mount.writable:
            return None
        lock = self._run.plan.models.get(mount.model)
        if lock:
            return self._site.models.get(lock.name) or str(hub_cache_folder())
        return self._site.models.get(mount.model)
