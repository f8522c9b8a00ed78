"""Trying one lock for bisect, and remembering the answer so that a bisection can be resumed."""

from __future__ import annotations

import contextlib
import shutil
from typing import Literal

import msgspec

from imagebuilder.build.options import BuildOptions
from imagebuilder.build.pipeline import Built
from imagebuilder.common.credentials import redact
from imagebuilder.common.digests import digest_of_file, digest_of_value, short
from imagebuilder.common.errors import Refused, Unavailable
from imagebuilder.common.files import write_atomically
from imagebuilder.model.lock import Lock, lock_text
from imagebuilder.model.project import Project
from imagebuilder.model.target import Target
from imagebuilder.nightly.blame import build_to_judge
from imagebuilder.nightly.criterion import Criterion
from imagebuilder.plan import recipe_contents
from imagebuilder.run.options import RunOptions
from imagebuilder.store.workspace import Workspace

Reached = Literal["build", "verify", "run", "passed", "untestable"]


class Trial(msgspec.Struct):
    reached: Reached
    """The stage that failed, if any."""
    reason: str = ""
    faults: list[tuple[str, str]] = []
    """What failed in build or verify: the check, and the component where that is known."""

    def fails_like(self, other: Trial) -> bool:
        """Of two that stop at one stage. A mix of two locks may have a fault, or lack a dependency, of its own."""
        mine, theirs = set(self.faults), set(other.faults)
        lacking = any(check == "requirements" for check, _ in mine - theirs)
        return not lacking and (mine == theirs or bool(mine & theirs))


class TrialRunner:
    def __init__(
        self,
        workspace: Workspace,
        project: Project,
        target: Target,
        ends: tuple[Lock, Lock],
        criterion: Criterion,
        options: BuildOptions,
    ) -> None:
        self._workspace, self._project, self._target = workspace, project, target
        self._criterion, self._options = criterion, options
        files = recipe_contents(project, criterion.recipe).files if criterion.recipe else []
        asked = [[lock.digest for lock in ends], criterion, [digest_of_file(path) for path in files], target]
        self.folder = project.root / ".imagebuilder/bisect" / f"{ends[0].target}-{short(digest_of_value(asked))}"
        self.builds = 0

    def forget(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def trial(self, lock: Lock) -> Trial:
        """A fault of the machine or the network is raised, and not remembered."""
        answer = self.folder / f"{short(lock.digest)}.json"
        with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):
            return msgspec.json.decode(answer.read_bytes(), type=Trial)
        write_atomically(answer.with_suffix(".lock"), lock_text(lock))
        self.builds += 1
        try:
            built = build_to_judge(self._workspace, self._project, lock, self._target, self._options)
        except Refused as error:
            trial = Trial("build", error.message, [("build", failure.component or "") for failure in error.failures])
        else:
            try:
                trial = self._try_image(built, lock)
            finally:
                self._discard(built)
        trial.reason = redact(trial.reason)
        write_atomically(answer, msgspec.json.encode(trial))
        return trial

    def _try_image(self, built: Built, lock: Lock) -> Trial:
        if failures := [finding for finding in built.verdict.findings if finding.fails]:
            return Trial("verify", str(failures[0]), sorted({(f.check, f.component or "") for f in failures}))
        # A prebuilt image is someone else's build.
        options = RunOptions(
            image=built.image.engine_id,
            lock_file=self.folder / f"{short(lock.digest)}.lock",
            just_built=not lock.prebuilt,
        )
        outcome = self._criterion.run(self._workspace, self._project, lock.target, options)
        if outcome is None:
            return Trial("passed")
        shortfall = self._criterion.shortfall(outcome, lock.target)
        if shortfall is None:
            return Trial("passed")
        if shortfall.cannot_tell:
            return Trial("untestable", shortfall.error.message)
        return Trial("run", shortfall.error.message)

    def _discard(self, built: Built) -> None:
        """A dozen images of many gigabytes would fill the engine. Their artefacts stay in the store."""
        engine = self._workspace.engine
        with contextlib.suppress(Unavailable):
            details = engine.inspect(str(built.image.engine_id))
            if details and not self._target.prebuilt and not (details.get("RepoTags") or details.get("RepoDigests")):
                engine.untag(str(built.image.engine_id))
