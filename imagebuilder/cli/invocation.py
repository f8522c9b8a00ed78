"""What every command is handed. Each part is made on first use, so a command pays only for what it needs."""

from __future__ import annotations

import contextlib
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from imagebuilder.common.progress import Progress
    from imagebuilder.model.project import Project
    from imagebuilder.store.workspace import Workspace


class Invocation(contextlib.ExitStack):
    """One use of the command line. What it opens is closed when the command ends."""

    directory = Path()
    debug = False

    @cached_property
    def project(self) -> Project:
        """The project at or above the chosen directory."""
        from imagebuilder.model.project import Project

        return Project.find(self.directory)

    @cached_property
    def progress(self) -> Progress:
        """Where progress and warnings go."""
        from imagebuilder.cli.progress import for_stderr

        return for_stderr()

    @cached_property
    def workspace(self) -> Workspace:
        """The store, the settings and the tools that commands share."""
        from imagebuilder.store.workspace import Workspace

        return self.enter_context(Workspace.open(self.progress))

    def image_named(self, ref: str) -> str:
        """Return the reference as it is, or for the name of a target, one for that target's image."""
        from imagebuilder.common.errors import BadInput
        from imagebuilder.image.index.published import borrow_base_index
        from imagebuilder.image.places import Places

        try:
            project = self.project
        except BadInput:
            return ref
        if ref not in project.target_names():
            return ref
        places = Places(self.workspace, project)
        with contextlib.suppress(BadInput):  # An image of this machine can be shown while its lock is being merged.
            borrow_base_index(places, project.lock(ref), project.lock_path(ref))
        return places.name_of(ref)

    def platforms_of(self, *refs: str) -> list[str]:
        """Return the platforms of those references that are the names of targets."""
        from imagebuilder.common.errors import BadInput

        with contextlib.suppress(BadInput):
            project = self.project
            return [project.target(ref).built_for.platform for ref in refs if ref in project.target_names()]
        return []
