"""What comes from the host into containers: scripts, weights and mounts."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path

from imagebuilder.common.digests import digest_of_file
from imagebuilder.common.errors import BadInput, suggest
from imagebuilder.common.yaml import fail
from imagebuilder.model.plan import FILES_FOLDER, Mount, Script
from imagebuilder.model.project import Project
from imagebuilder.model.recipe_rules import container_path
from imagebuilder.model.site import HostMount, Site
from imagebuilder.plan.clients import CLIENTS
from imagebuilder.plan.recipe.scope import Scope

SHIPPED = "shipped:"
MODEL_FOLDER = "/model"


def script_path(project: Project, typed: str) -> Path:
    if typed.startswith(SHIPPED):
        name = typed.removeprefix(SHIPPED)
        if name not in CLIENTS:
            fail(typed, f"imagebuilder ships no script {name!r}", suggest(name, CLIENTS))
        return CLIENTS[name]
    path = Path(os.path.normpath(project.root / typed))
    if not path.is_relative_to(project.root):
        fail(typed, f"the script {typed} is outside the project", "move it in, or use `mounts`")
    if not os.path.isfile(path):
        fail(typed, f"there is no script {path}", "a script is one file, and its path starts at the project's root")
    return path


def parse_mount(option: str) -> HostMount:
    found = re.fullmatch(r"(.+?):(/.*?)(?::(rw|ro))?", option)
    if not found:
        raise BadInput(f"a mount is SOURCE:/DESTINATION, with :rw to write, and not {option!r}")
    source = os.path.abspath(os.path.expanduser(found[1]))
    return HostMount(source=source, destination=found[2], writable=found[3] == "rw")


class HostFiles:
    def __init__(self, project: Project, site: Site) -> None:
        self.project = project
        self.site = site
        self.lacking: dict[str, None] = {}
        self._scripts: dict[str, Script] = {}

    def script(self, typed: str) -> Script:
        """Scripts keep their places relative to each other, so that one can import the next."""
        if typed not in self._scripts:
            path = script_path(self.project, typed)
            shipped = typed.startswith(SHIPPED)
            inner = f"shipped/{path.name}" if shipped else f"project/{path.relative_to(self.project.root)}"
            try:
                self._scripts[typed] = Script(str(path), f"{FILES_FOLDER}/{inner}", digest_of_file(path))
            except OSError as error:
                fail(typed, f"cannot read the script {path}: {error.strerror}")
        return self._scripts[typed]

    def weights(self, name: str, destination: str) -> list[Mount]:
        folder = self.site.models.get(name)
        if folder is None:
            self.lacking[f"the weights of {name}: add `models: {{{name}: FOLDER}}` to the site file"] = None
        elif not self.site.slurm and not os.path.exists(folder):
            self.lacking[f"the weights of {name}: the site file names {folder}, which does not exist"] = None
        return [] if folder is None else [Mount(folder, destination)]

    def mounts(self, weights: list[Mount], given: Iterable[HostMount], scope: Scope) -> list[Mount]:
        """Of two at one place, the later counts. An absolute source may exist only on the nodes."""
        mounts = {mount.destination: mount for mount in weights}
        for mount in (*given, *self.site.mounts):
            typed = os.path.expanduser(scope.string(mount.source))
            source = os.path.normpath(self.project.root / typed)
            if not typed or not (os.path.isabs(typed) or os.path.exists(source)):
                fail(mount.source, f"there is no {source if typed else 'source'} to mount")
            destination = container_path(mount.destination, scope.string(mount.destination))
            mounts[destination] = Mount(source, destination, mount.writable)
        return list(mounts.values())
