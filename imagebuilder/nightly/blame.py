"""Failures that `build` reports as a no, and for which no commit may be blamed."""

from __future__ import annotations

from imagebuilder.build.failures.diagnosis import OutOfMemory
from imagebuilder.build.options import BuildOptions
from imagebuilder.build.pipeline import Built, build_image
from imagebuilder.common.errors import Refused, Unavailable, together
from imagebuilder.model.lock import Lock
from imagebuilder.model.locked_target import LockedTarget
from imagebuilder.model.project import Project
from imagebuilder.model.target import Target
from imagebuilder.model.verdict import FindingCode
from imagebuilder.store.workspace import Workspace


def build_to_judge(workspace: Workspace, project: Project, lock: Lock, target: Target, options: BuildOptions) -> Built:
    """As `build_image`, but every fault of the machine is Unavailable."""
    try:
        built = build_image(workspace, project, LockedTarget(lock, target), options, record=False)
    except Refused as error:
        blamed = [f for f in error.failures if isinstance(f, Refused) and not isinstance(f, OutOfMemory)]
        if not blamed:
            raise Unavailable(error.message, hint=error.hint) from error
        raise together(blamed) from None
    failures = [finding for finding in built.verdict.findings if finding.fails]
    if failures and all(finding.code is FindingCode.IMPORT_KILLED for finding in failures):
        raise Unavailable(str(failures[0]), hint="it was most likely killed for lack of memory")
    return built
