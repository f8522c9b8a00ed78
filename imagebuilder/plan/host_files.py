"""What comes from the host into containers: scripts, weights and mounts."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from imagebuilder.common.digests import digest_of_file
from imagebuilder.common.errors import BadInput, suggest
from imagebuilder.common.yaml import fail
from imagebuilder.model.model_lock import ModelLock, ModelRef, read_model_lock
from imagebuilder.model.plan import FILES_FOLDER, Mount, Script
from imagebuilder.model.project import Project
from imagebuilder.model.recipe_rules import container_path
from imagebuilder.model.settings import hub_cache_folder
from imagebuilder.model.site import HostMount, Site
from imagebuilder.plan.clients import CLIENTS
from imagebuilder.plan.recipe.scope import Scope
from imagebuilder.plan.weights import refuse_covering

SHIPPED = "shipped:"
MODEL_FOLDER = "/model"
_MOST_SCRIPT_FILES = 300  # Each is a mount of its own.
_NOT_SCRIPTS = (".git", ".venv", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache")


class ScriptEntry(NamedTuple):
    """An entry of `scripts`: one file, or a folder of them."""

    destination: str
    files: list[Script]


def script_path(project: Project, typed: str) -> Path:
    """Return the file or folder that an entry of `scripts` names: one of the project's, or `shipped:NAME`."""
    if typed.startswith(SHIPPED):
        name = typed.removeprefix(SHIPPED)
        if name not in CLIENTS:
            fail(typed, f"imagebuilder ships no script {name!r}", suggest(name, CLIENTS))
        return CLIENTS[name]
    path = Path(os.path.normpath(project.root / typed))
    if not path.is_relative_to(project.root):
        fail(typed, f"the script {typed} is outside the project", "move it in, or use `mounts`")
    if path == project.root:
        fail(typed, "a script cannot be the whole project", "name a file or a folder in it")
    if not os.path.isfile(path) and not os.path.isdir(path):
        fail(typed, f"there is no script {path}", "the path of a script starts at the project's root")
    return path


def script_files(project: Project, typed: str) -> list[Path]:
    """Return the file that an entry of `scripts` names, or all files of the folder that it names."""
    path = script_path(project, typed)
    if path.is_file():
        return [path]
    try:
        files = list(itertools.islice(_files_below(path, ()), _MOST_SCRIPT_FILES + 1))
    except OSError as error:
        fail(typed, f"cannot read {error.filename}: {error.strerror}")
    if not files:
        fail(typed, f"the script folder {path} has no file")
    if len(files) > _MOST_SCRIPT_FILES:
        hint = "use `mounts`, or make it a component of the target"
        fail(typed, f"the script folder {path} has more than {_MOST_SCRIPT_FILES} files", hint)
    return files


def _files_below(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    real = folder.resolve()
    if real in above:
        return  # A link has led back up.
    for path in sorted(folder.iterdir()):
        if path.name in _NOT_SCRIPTS:
            continue
        if path.is_dir():
            yield from _files_below(path, (*above, real))
        elif path.is_file():
            yield path


def parse_mount(option: str) -> HostMount:
    """Parse a --mount option, SOURCE:/DESTINATION[:rw]."""
    found = re.fullmatch(r"(.+?):(/.*?)(?::(rw|ro))?", option)
    if not found:
        raise BadInput(f"a mount is SOURCE:/DESTINATION, with :rw to write, and not {option!r}")
    source = os.path.abspath(os.path.expanduser(found[1]))
    return HostMount(source=source, destination=found[2], writable=found[3] == "rw")


class HostFiles:
    """The host's files for one plan. It hashes each script once, and notes what the site lacks."""

    def __init__(self, project: Project, site: Site) -> None:
        self.project = project
        self.site = site
        self.lacking: dict[str, None] = {}  # An ordered set of notes for the plan.
        self.model_locks: dict[str, ModelLock] = {}  # By ORG/NAME@COMMIT.
        self._locks_read: dict[ModelRef, ModelLock | None] = {}
        self._scripts: dict[str, ScriptEntry] = {}

    def script(self, typed: str) -> ScriptEntry:
        """Return an entry of `scripts`, with its place in the container and the hash of each file."""
        if typed not in self._scripts:
            files = [self._read_script(typed, file) for file in script_files(self.project, typed)]
            destination = self._destination_of(typed, script_path(self.project, typed))
            self._scripts[typed] = ScriptEntry(destination, files)
        return self._scripts[typed]

    def _read_script(self, typed: str, path: Path) -> Script:
        try:
            return Script(str(path), self._destination_of(typed, path), digest_of_file(path))
        except OSError as error:
            fail(typed, f"cannot read the script {path}: {error.strerror}")

    def _destination_of(self, typed: str, path: Path) -> str:
        if typed.startswith(SHIPPED):
            return f"{FILES_FOLDER}/shipped/{path.name}"
        # Scripts keep their places relative to each other, so that one can import the next.
        return f"{FILES_FOLDER}/project/{path.relative_to(self.project.root)}"

    def weights(self, name: str, ref: ModelRef | None, destination: str) -> list[Mount]:
        """Return the mount of a model's weights, or none if their folder or their lock is missing."""
        if ref:
            return self._locked_weights(ref, destination)
        folder = self.site.models.get(name)
        if folder is None:
            note = f"the weights of {name}: add `models: {{{name}: FOLDER}}` to the site file"
            self.lacking[note] = None
            return []
        if self._is_missing(folder):
            note = f"the weights of {name}: the site file names {folder}, which does not exist"
            self.lacking[note] = None
        return [Mount(folder, destination, model=name)]

    def _locked_weights(self, ref: ModelRef, destination: str) -> list[Mount]:
        if ref not in self._locks_read:
            self._locks_read[ref] = read_model_lock(self.project, ref)
        lock = self._locks_read[ref]
        if lock is None:
            self.lacking[f"{ref.lock_file}: run `imagebuilder lock {ref}`"] = None
            return []
        self.model_locks[lock.hub] = lock
        folder = self.site.models.get(ref.name) or str(hub_cache_folder())
        if self._is_missing(folder):
            note = f"the weights of {ref.name}: there is no {folder}; run `imagebuilder fetch {ref}`"
            self.lacking[note] = None
        return [Mount(folder, destination, model=lock.hub)]

    def _is_missing(self, folder: str) -> bool:
        # On a cluster the folder may exist only on the nodes.
        return not self.site.slurm and not os.path.exists(folder)

    def mounts(self, weights: list[Mount], given: Iterable[HostMount], scope: Scope) -> list[Mount]:
        """Return the weights, the recipe's mounts and the site's.

        Of two at one place, the later counts.
        """
        mounts = {mount.destination: mount for mount in weights}
        locked = [mount for mount in weights if mount.model in self.model_locks]
        for mount in (*given, *self.site.mounts):
            source = self._source_of(mount, scope)
            destination = container_path(mount.destination, scope.string(mount.destination))
            refuse_covering(mount.destination, destination, locked)
            mounts[destination] = Mount(source, destination, mount.writable)
        return list(mounts.values())

    def _source_of(self, mount: HostMount, scope: Scope) -> str:
        typed = os.path.expanduser(scope.string(mount.source))
        if not typed:
            fail(mount.source, "there is no source to mount")
        source = os.path.normpath(self.project.root / typed)
        # An absolute source may exist only on the nodes.
        if not os.path.isabs(typed) and not os.path.exists(source):
            fail(mount.source, f"there is no {source} to mount")
        return source
