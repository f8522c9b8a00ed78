"""One target's night: resolve a candidate, build, verify, push, smoke-test, and only then promote.

A night over several targets, and its reports.
"""

from __future__ import annotations

import contextlib
import dataclasses
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from imagebuilder.build.options import BuildOptions
from imagebuilder.build.pipeline import Built
from imagebuilder.build.record import lacks_a_record, record_builds
from imagebuilder.common.errors import ImagebuilderError, Refused, Unavailable, worst_status
from imagebuilder.common.files import write_atomically
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.inspect.differences import differences
from imagebuilder.lock.moves import BASE
from imagebuilder.lock.resolve import resolve
from imagebuilder.model.freshness import freshness, usable_lock
from imagebuilder.model.image_ref import ImageRef
from imagebuilder.model.lock import Lock, lock_text, read_lock, write_lock
from imagebuilder.model.lock_changes import pin_changes
from imagebuilder.model.project import Project
from imagebuilder.model.result import now
from imagebuilder.model.site import find_site
from imagebuilder.nightly.availability import lost_pins
from imagebuilder.nightly.bisect.search import bisect
from imagebuilder.nightly.blame import build_to_judge
from imagebuilder.nightly.criterion import Criterion
from imagebuilder.nightly.follow import commit_ranges, followed
from imagebuilder.nightly.markdown import markdown
from imagebuilder.nightly.moving_tag import MovingTag, is_of
from imagebuilder.nightly.outcome import Attempt, Night, Stage, StageFailure, TargetNight
from imagebuilder.publish.push import push_image
from imagebuilder.run.options import RunOptions
from imagebuilder.store.roots import register_root
from imagebuilder.store.vouchers import Vouchers
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools import cosign
from imagebuilder.verify.targets import require_ok


@dataclass
class NightlyOptions:
    output: Path
    """For the reports, and the candidates that failed."""
    registry: str | None = None
    key: str | None = None
    rebuild: bool = False
    bisect: bool = False


class _Stopped(Exception):
    def __init__(self, failure: StageFailure) -> None:
        self.failure = failure


@contextlib.contextmanager
def _stage(stage: Stage) -> Iterator[None]:
    try:
        yield
    except ImagebuilderError as error:
        status = error.exit_code
        component = error.component if status != Unavailable.exit_code else None
        raise _Stopped(
            StageFailure(stage=stage, message=error.message, hint=error.hint, exit_code=status, component=component)
        ) from error
    except OSError as error:
        raise _Stopped(StageFailure(stage=stage, message=str(error), exit_code=Unavailable.exit_code)) from error


def run_night(
    workspace: Workspace, project: Project, name: str, options: NightlyOptions, build: BuildOptions
) -> TargetNight:
    """Never raises for a fault of the target: it is in the outcome, and the next target goes on."""
    started, night = time.monotonic(), TargetNight(target=name)
    try:
        with _stage("lock"), workspace.store.exclusive(f"nightly {project.lock_path(name)}"):
            pipeline = _Pipeline(workspace, project, night, options, build)
            pipeline.rebuild() if options.rebuild else pipeline.follow()
    except _Stopped as stopped:
        night.problems.append(stopped.failure)
    night.exit_code = worst_status(failure.exit_code for failure in night.failures)
    if night.exit_code and night.status == "unchanged":
        night.status = "inconclusive" if night.exit_code == Unavailable.exit_code else "failed"
    night.seconds = round(time.monotonic() - started, 1)
    return night


class _Pipeline:
    def __init__(
        self, workspace: Workspace, project: Project, night: TargetNight, options: NightlyOptions, build: BuildOptions
    ) -> None:
        self.workspace, self.project, self.night, self.options, self.build = workspace, project, night, options, build
        self.name, self.lock_path = night.target, project.lock_path(night.target)
        self.target, self.committed = project.target(self.name), project.lock(self.name)
        self.fresh = freshness(project, self.name, self.target, self.committed).state == "fresh"
        self.upstream = Upstream(workspace, project.root, self.target)
        self.tag = MovingTag(workspace, self.name, self.target, options.registry)
        night.held = {name: component.hold for name, component in self.target.components.items() if component.hold}

    def follow(self) -> None:
        for earlier in (self.options.output / self.name).glob("*.lock"):
            earlier.unlink()
        held: list[str] = []
        while culprits := self._try_candidate(held):
            self.workspace.progress.say(f"{self.name}: trying again with {', '.join(culprits)} held")
            held = sorted({*held, *culprits})
        if self.options.bisect:
            self._bisect()
        current = (
            self.project.lock(self.name) if self.night.status == "promoted" else self.committed if self.fresh else None
        )
        if current and self.night.status != "promoted":
            self._repair(current)
        if current:
            self._check_upstream(current)

    def _try_candidate(self, held: list[str]) -> list[str]:
        """What to hold for another try, if that could help."""
        moves, candidate = followed(self.target, self.committed, held), None
        with self._attempt(Attempt(held=held)) as attempt:
            with _stage("lock"):
                unmoved = self.committed if self.fresh and not moves else None
                candidate = unmoved or resolve(
                    self.workspace, self.project, self.name, self.target, self.committed, moves
                )
            if candidate == self.committed:
                self.night.attempts.pop()
                return []
            attempt.moved = pin_changes(self.committed, candidate)
            attempt.ranges = list(commit_ranges(self.upstream, self.committed, candidate)) if self.committed else []
            self._prove_and_promote(attempt, candidate)
            self.night.status = "promoted"
        culprit = attempt.failure and attempt.failure.component
        if not (culprit and self.fresh):
            return []
        moved = {change.name for change in attempt.moved} & moves.names if candidate else moves.names
        # A component that did not move can only have been broken by what it is built with.
        suspects = {culprit} & moved or {
            BASE,
            *(candidate.all_needs(culprit) if candidate and culprit in candidate.components else ()),
        } & moved
        return sorted(suspects) if moved - suspects else []

    def _repair(self, lock: Lock) -> None:
        """After a kill in the middle of a promotion, a lock that was committed by hand, or on the first night."""
        with self._attempt(Attempt(purpose="repair")) as attempt:
            with _stage("promote"):
                vouchers = Vouchers.beside(self.workspace.settings, self.lock_path)
                if not lacks_a_record(vouchers, lock) and self.tag.names_an_image_of(lock, vouchers):
                    self.night.attempts.pop()
                    return
            self._prove_and_promote(attempt, lock)
            self.night.status = "repaired"

    def _prove_and_promote(self, attempt: Attempt, lock: Lock) -> None:
        # Kept before anything can fail, so that even a kill leaves it for bisect.
        kept = (
            self.options.output
            / self.name
            / f"{attempt.purpose}{'-holding-' * bool(attempt.held)}{'-'.join(attempt.held)}.lock"
        )
        with _stage("lock"):
            write_atomically(kept, lock_text(lock))
            register_root(self.workspace.store, lock, kept)
        attempt.kept_as = str(kept.relative_to(self.project.root) if kept.is_relative_to(self.project.root) else kept)
        built, pushed = self._build(attempt, lock, self.build), None
        if self.options.registry:
            with _stage("push"):
                arguments = (built.image, lock, built.verdict, self.options.registry)
                pushed = push_image(self.workspace, self.project, *arguments, key=self.options.key).reference
                attempt.pushed = str(pushed)
        if recipe := self.target.nightly.smoke:
            with _stage("smoke"):
                # Other nodes can only get the image from the registry, and a required signature is only there.
                remote = pushed and (find_site(self.project).slurm or self.workspace.settings.verify_key)
                image = ImageRef.remote(pushed).text if pushed and remote else built.image.engine_id
                ours = not pushed and not lock.prebuilt
                run_options = RunOptions(image=image, lock_file=kept, just_built=ours)
                criterion = Criterion(recipe=recipe)
                outcome = criterion.run(self.workspace, self.project, self.name, run_options)
                assert outcome
                attempt.smoke_results = str(outcome.folder.relative_to(self.project.root))
                if shortfall := criterion.shortfall(outcome, self.name):
                    raise shortfall.error
        with _stage("promote"):
            if self.project.lock(self.name) != self.committed:
                raise Unavailable(f"locks/{self.name}.lock was changed during the run, and is left as it is")
            # In this order, a kill at any point leaves the file vouching for the image that the tag names.
            record_builds(self.workspace.store, self.lock_path, lock, built.builds, shed=False)
            self.tag.move(built.image, lock, pushed)
            register_root(self.workspace.store, lock, self.lock_path)
            write_lock(self.lock_path, lock)
            record_builds(self.workspace.store, self.lock_path, lock, built.builds)
        kept.unlink()
        attempt.kept_as = None

    def _build(self, attempt: Attempt, lock: Lock, options: BuildOptions) -> Built:
        attempt.lock_digest = lock.digest
        with _stage("build"):
            built = build_to_judge(self.workspace, self.project, lock, self.target, options)
        attempt.rebuilt, attempt.image_id = built.rebuilt, built.image.id
        with _stage("verify"):
            require_ok(built.verdict)
        return built

    @contextlib.contextmanager
    def _attempt(self, attempt: Attempt) -> Iterator[Attempt]:
        started = time.monotonic()
        self.night.attempts.append(attempt)
        try:
            yield attempt
        except _Stopped as stopped:
            attempt.failure = stopped.failure
        attempt.seconds = round(time.monotonic() - started, 1)

    def _bisect(self) -> None:
        for attempt in self.night.attempts[:1]:
            if (
                attempt.failure
                and attempt.failure.exit_code == Refused.exit_code
                and attempt.kept_as
                and self.committed
                and self.fresh
            ):
                criterion = Criterion(recipe=self.target.nightly.smoke if attempt.failure.stage == "smoke" else None)
                bad = self.project.root / attempt.kept_as
                try:
                    found = bisect(
                        self.workspace, self.project, self.name, self.committed, read_lock(bad), criterion, self.build
                    )
                    self.night.culprit = found.summary
                except ImagebuilderError as error:
                    self.night.culprit = f"bisect stopped: {error.message}"

    def _check_upstream(self, lock: Lock) -> None:
        with _stage("upstream"):
            self.night.lost = lost_pins(self.upstream, lock)
            if gone := [pin.what for pin in self.night.lost if pin.survives_in == "nowhere"]:
                hint = "push it to a shared store from a machine that has it, or move the pin"
                raise Refused(f"the lock can no longer be built here; gone: {', '.join(gone)}", hint=hint)

    def rebuild(self) -> None:
        """Promotes nothing: it shows how far the committed lock gives the same bytes."""
        lock = usable_lock(self.project, self.name, self.target)
        with self._attempt(Attempt(purpose="rebuild")) as attempt:
            with _stage("build"):
                earlier = next((image for image in self.tag.images(lock) if is_of(image, lock)), None)
            earlier = earlier or self._build(attempt, lock, self.build).image
            again = self._build(attempt, lock, dataclasses.replace(self.build, no_cache=True)).image
            with _stage("verify"):
                self.night.differences = [str(found) for found in differences(self.workspace, earlier, again)]
            self.night.status = "rebuilt"
        self._check_upstream(lock)


def run_nightly(
    workspace: Workspace, project: Project, names: list[str], options: NightlyOptions, build: BuildOptions
) -> Night:
    """The reports are written after each target, so that a run that is cut short still leaves what it found."""
    if options.key and options.registry:
        cosign.public_key(options.key)  # A wrong password should show before anything is built.
    night = Night(started=now(), exit_code=Unavailable.exit_code, unfinished=list(names))
    _write_reports(night, options)  # last night's must not pass for tonight's
    for name in names:
        workspace.progress.say(f"nightly: {name}")
        night.targets.append(run_night(workspace, project, name, options, build))
        night.unfinished.remove(name)
        so_far = [target.exit_code for target in night.targets]
        night.exit_code = worst_status([*so_far, Unavailable.exit_code if night.unfinished else 0])
        _write_reports(night, options)
    return night


def _write_reports(night: Night, options: NightlyOptions) -> None:
    write_atomically(options.output / "report.json", msgspec.json.format(msgspec.json.encode(night)) + b"\n")
    write_atomically(options.output / "report.md", markdown(night))
