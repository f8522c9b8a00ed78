"""Tells the build failures for which a commit may be blamed from those of the machine."""

from __future__ import annotations

from imagebuilder.build.failures.diagnosis import OutOfMemory
from imagebuilder.build.options import BuildOptions
from imagebuilder.build.pipeline import Built, build_image
from imagebuilder.common.errors import ImagebuilderError, Refused, Unavailable, together
from imagebuilder.model.locked_target import LockedTarget
from imagebuilder.model.project import Project
from imagebuilder.model.verdict import FindingCode
from imagebuilder.store.workspace import Workspace


def build_for_trial(workspace: Workspace, project: Project, locked: LockedTarget, options: BuildOptions) -> Built:
    """Build without writing beside the lock, and raise Unavailable for every fault of the machine.

    `build` itself reports a lack of memory as an ordinary failure.
    """
    try:
        built = build_image(workspace, project, locked, options, record=False)
    except Refused as error:
        blamed = [failure for failure in error.failures if _blames_a_commit(failure)]
        if not blamed:
            raise Unavailable(error.message, hint=error.hint) from error
        raise together(blamed) from None
    failures = [finding for finding in built.verdict.findings if finding.fails]
    if failures and all(finding.code is FindingCode.IMPORT_KILLED for finding in failures):
        raise Unavailable(str(failures[0]), hint="it was most likely killed for lack of memory")
    return built


def _blames_a_commit(failure: ImagebuilderError) -> bool:
    return isinstance(failure, Refused) and not isinstance(failure, OutOfMemory)
