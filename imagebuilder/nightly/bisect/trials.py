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
from imagebuilder.common.errors import BadInput, Refused, Unavailable
from imagebuilder.common.files import write_atomically
from imagebuilder.model.lock import Lock, lock_text
from imagebuilder.model.project import Project
from imagebuilder.model.target import Target
from imagebuilder.nightly.blame import build_to_judge
from imagebuilder.plan import recipe_contents
from imagebuilder.run.options import RunOptions
from imagebuilder.run.runner import Outcome, run_command, run_recipe
from imagebuilder.store.workspace import Workspace

SKIP_STATUS = 125
"""As with `git bisect run`, a command says "cannot tell" with this."""
Reached = Literal["build", "verify", "run", "passed", "untestable"]


class Question(msgspec.Struct, kw_only=True):
    """With neither, the question is whether it builds and verifies."""

    recipe: str | None = None
    command: list[str] = []
    gpus: int = 0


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


def require_ran(outcome: Outcome, recipe: str, target: str) -> None:
    if target not in outcome.result.images:
        raise BadInput(
            f"the recipe {recipe} starts no process in {target}, so it says nothing about that image",
            hint=f"name a recipe that runs {target}",
        )


class TrialRunner:
    def __init__(
        self,
        workspace: Workspace,
        project: Project,
        target: Target,
        ends: tuple[Lock, Lock],
        question: Question,
        options: BuildOptions,
    ) -> None:
        self._workspace, self._project, self._target = workspace, project, target
        self._question, self._options = question, options
        files = recipe_contents(project, question.recipe).files if question.recipe else []
        asked = [[lock.digest for lock in ends], question, [digest_of_file(path) for path in files], target]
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
        workspace, project, image = self._workspace, self._project, built.image.engine_id
        lock_file = self.folder / f"{short(lock.digest)}.lock"
        ours = not lock.prebuilt  # An adopted image is someone else's build.
        options = RunOptions(image=image, lock_file=lock_file, just_built=ours)
        if self._question.recipe:
            outcome = run_recipe(workspace, project, self._question.recipe, options)
            require_ran(outcome, self._question.recipe, lock.target)
        elif self._question.command:
            outcome = run_command(
                workspace, project, lock.target, self._question.command, options, gpus=self._question.gpus
            )
        else:
            return Trial("passed")
        if outcome.failure is None:
            return Trial("passed")
        if not outcome.benchmark_failed:
            raise Unavailable(outcome.failure.message, hint=outcome.failure.hint)
        skipped = any(cell.exit_code == SKIP_STATUS for cell in outcome.result.cells)
        return Trial("untestable" if skipped else "run", outcome.failure.message)

    def _discard(self, built: Built) -> None:
        """A dozen images of many gigabytes would fill the engine. Their artefacts stay in the store."""
        engine = self._workspace.engine
        with contextlib.suppress(Unavailable):
            details = engine.inspect(str(built.image.engine_id))
            if details and not self._target.prebuilt and not (details.get("RepoTags") or details.get("RepoDigests")):
                engine.untag(str(built.image.engine_id))
