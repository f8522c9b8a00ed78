"""Tries one lock for bisect, and remembers the answer so that a bisection can be resumed."""

from __future__ import annotations

import contextlib
import shutil
from pathlib import Path
from typing import Literal

import msgspec

from imagebuilder.build.options import BuildOptions
from imagebuilder.build.pipeline import Built
from imagebuilder.common.credentials import redact
from imagebuilder.common.digests import digest_of_file, digest_of_value, short
from imagebuilder.common.errors import Refused, Unavailable
from imagebuilder.common.files import write_atomically
from imagebuilder.model.lock import Lock
from imagebuilder.model.lock_file import lock_text
from imagebuilder.model.locked_target import LockedTarget
from imagebuilder.model.project import Project
from imagebuilder.model.target import Target
from imagebuilder.nightly.blame import build_for_trial
from imagebuilder.nightly.criterion import Criterion
from imagebuilder.plan import recipe_contents
from imagebuilder.run.options import RunOptions
from imagebuilder.store.workspace import Workspace

Reached = Literal["build", "verify", "run", "passed", "untestable"]


class Trial(msgspec.Struct):
    """How far one lock got."""

    reached: Reached
    """The stage that failed, if any."""
    reason: str = ""
    faults: list[tuple[str, str]] = []
    """What failed in build or verify: the check, and the component where that is known."""

    def fails_like(self, other: Trial) -> bool:
        """Return whether two trials that stop at one stage share a fault.

        A mix of two locks may have a fault, or lack a dependency, that neither of them does.
        """
        mine = set(self.faults)
        theirs = set(other.faults)
        if any(check == "requirements" for check, _ in mine - theirs):
            return False
        return mine == theirs or not mine.isdisjoint(theirs)


class TrialRunner:
    """Builds and tests locks. Its answers are kept in a folder named after all that they depend on."""

    def __init__(
        self,
        workspace: Workspace,
        project: Project,
        target: Target,
        ends: tuple[Lock, Lock],
        criterion: Criterion,
        options: BuildOptions,
    ) -> None:
        self._workspace = workspace
        self._project = project
        self._target = target
        self._criterion = criterion
        self._options = options
        self.builds = 0

        recipe_files = []
        if criterion.recipe:
            recipe_files = [digest_of_file(path) for path in recipe_contents(project, criterion.recipe).files]
        lock_digests = [lock.digest for lock in ends]
        digest = digest_of_value([lock_digests, criterion, recipe_files, target])
        self.folder = project.root / ".imagebuilder/bisect" / f"{ends[0].target}-{short(digest)}"

    def forget(self) -> None:
        """Delete the answers of earlier runs."""
        shutil.rmtree(self.folder, ignore_errors=True)

    def trial(self, lock: Lock) -> Trial:
        """Return how the lock does. A fault of the machine or the network is raised, and not remembered."""
        answer_file = self.folder / f"{short(lock.digest)}.json"
        if remembered := _read_answer(answer_file):
            return remembered
        self.builds += 1
        trial = self.retry(lock)
        write_atomically(answer_file, msgspec.json.encode(trial))
        return trial

    def retry(self, lock: Lock) -> Trial:
        """Return how the lock does now, whatever is remembered of it."""
        lock_file = self.folder / f"{short(lock.digest)}.lock"
        write_atomically(lock_file, lock_text(lock))
        trial = self._try_lock(lock, lock_file)
        trial.reason = redact(trial.reason)
        return trial

    def forget_failed_runs(self) -> None:
        """Delete the answers for which a bad machine may be to blame."""
        for answer_file in self.folder.glob("*.json"):
            trial = _read_answer(answer_file)
            if trial and trial.reached in ("run", "untestable"):
                answer_file.unlink()

    def _try_lock(self, lock: Lock, lock_file: Path) -> Trial:
        locked = LockedTarget(lock, self._target)
        try:
            built = build_for_trial(self._workspace, self._project, locked, self._options)
        except Refused as error:
            faults = [("build", failure.component or "") for failure in error.failures]
            return Trial("build", error.message, faults)
        try:
            return self._try_image(built, lock, lock_file)
        finally:
            discard(self._workspace, self._target, built)

    def _try_image(self, built: Built, lock: Lock, lock_file: Path) -> Trial:
        failures = [finding for finding in built.verdict.findings if finding.fails]
        if failures:
            faults = {(finding.check, finding.component or "") for finding in failures}
            return Trial("verify", str(failures[0]), sorted(faults))

        # A prebuilt image is someone else's build.
        options = RunOptions(image=built.reference, lock_file=lock_file, just_built=not lock.prebuilt)
        outcome = self._criterion.run(self._workspace, self._project, lock.target, options)
        if outcome is None:
            return Trial("passed")
        shortfall = self._criterion.shortfall(outcome, lock.target)
        if shortfall is None:
            return Trial("passed")
        if shortfall.cannot_tell:
            return Trial("untestable", shortfall.error.message)
        return Trial("run", shortfall.error.message)


def _read_answer(file: Path) -> Trial | None:
    with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):
        return msgspec.json.decode(file.read_bytes(), type=Trial)
    return None


def discard(workspace: Workspace, target: Target, built: Built) -> None:
    """Remove the image unless it has a name, as a dozen would fill the engine. Its artefacts stay in the store."""
    if target.prebuilt or not built.image.engine_id:
        return
    engine = workspace.engine
    image = str(built.image.engine_id)
    with contextlib.suppress(Unavailable):
        details = engine.inspect(image)
        if details and not details.get("RepoTags") and not details.get("RepoDigests"):
            engine.untag(image)
