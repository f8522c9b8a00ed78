"""Runs a night over several targets, and writes its reports.

For each target: resolve a candidate lock, build, verify, push, smoke-test, compare, and only then promote.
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
from imagebuilder.compare.options import Contender
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.image.image import Image
from imagebuilder.inspect.differences import differences
from imagebuilder.lock.commit_ranges import commit_ranges
from imagebuilder.lock.moves import BASE, Moves
from imagebuilder.lock.resolve import resolve
from imagebuilder.model.freshness import freshness, usable_lock
from imagebuilder.model.image_ref import ImageRef
from imagebuilder.model.lock import Lock
from imagebuilder.model.lock_changes import pin_changes
from imagebuilder.model.lock_file import lock_text, read_lock, write_lock
from imagebuilder.model.locked_target import LockedTarget
from imagebuilder.model.project import Project
from imagebuilder.model.reference import Reference
from imagebuilder.model.result import now
from imagebuilder.model.site import find_site
from imagebuilder.nightly.availability import lost_pins
from imagebuilder.nightly.bisect.search import bisect
from imagebuilder.nightly.blame import build_for_trial
from imagebuilder.nightly.criterion import Criterion
from imagebuilder.nightly.follow import followed
from imagebuilder.nightly.markdown import markdown
from imagebuilder.nightly.moving_tag import MovingTag, is_image_of
from imagebuilder.nightly.outcome import Attempt, Night, Stage, StageFailure, TargetNight
from imagebuilder.nightly.speed import SpeedGate
from imagebuilder.publish.push import push_image
from imagebuilder.run.options import RunOptions
from imagebuilder.run.schedulers.known import scheduler_for
from imagebuilder.store.roots import register_root
from imagebuilder.store.vouchers import Vouchers
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools import cosign
from imagebuilder.verify.targets import require_ok


@dataclass
class NightlyOptions:
    """The options of `imagebuilder nightly`."""

    output: Path
    """For the reports, and the candidates that failed."""
    registry: str | None = None
    key: str | None = None
    rebuild: bool = False
    bisect: bool = False


def run_nightly(
    workspace: Workspace, project: Project, names: list[str], options: NightlyOptions, build: BuildOptions
) -> Night:
    """Run each target's night in turn.

    The reports are written after each target, so that a run that is cut short still leaves what it found.
    """
    if options.key and options.registry:
        cosign.public_key(options.key)  # A wrong password should show before anything is built.
    night = Night(started=now(), exit_code=Unavailable.exit_code, unfinished=list(names))
    _write_reports(night, options)  # Last night's must not pass for tonight's.
    for name in names:
        workspace.progress.say(f"nightly: {name}")
        night.targets.append(run_night(workspace, project, name, options, build))
        night.unfinished.remove(name)
        statuses = [target.exit_code for target in night.targets]
        if night.unfinished:
            statuses.append(Unavailable.exit_code)
        night.exit_code = worst_status(statuses)
        _write_reports(night, options)
    return night


def _write_reports(night: Night, options: NightlyOptions) -> None:
    report = msgspec.json.format(msgspec.json.encode(night))
    write_atomically(options.output / "report.json", report + b"\n")
    write_atomically(options.output / "report.md", markdown(night))


def run_night(
    workspace: Workspace, project: Project, name: str, options: NightlyOptions, build: BuildOptions
) -> TargetNight:
    """Run one target's night. A failure is returned in the outcome, so that the next target goes on."""
    started = time.monotonic()
    night = TargetNight(target=name)
    try:
        with _stage("lock"), workspace.store.exclusive(f"nightly {project.lock_path(name)}"):
            pipeline = _Pipeline(workspace, project, night, options, build)
            if options.rebuild:
                pipeline.rebuild()
            else:
                pipeline.follow()
    except _Stopped as stopped:
        night.problems.append(stopped.failure)
    night.exit_code = worst_status(failure.exit_code for failure in night.failures)
    if night.status == "unchanged":
        if night.exit_code == Unavailable.exit_code:
            night.status = "inconclusive"
        elif night.exit_code:
            night.status = "failed"
    night.seconds = round(time.monotonic() - started, 1)
    return night


class _Stopped(Exception):
    """Carries a failure from its stage out to the attempt, or the night, that records it."""

    def __init__(self, failure: StageFailure) -> None:
        self.failure = failure


@contextlib.contextmanager
def _stage(stage: Stage) -> Iterator[None]:
    """Turn an expected error into a failure of this stage."""
    try:
        yield
    except ImagebuilderError as error:
        failure = StageFailure(stage=stage, message=error.message, hint=error.hint, exit_code=error.exit_code)
        if error.exit_code != Unavailable.exit_code:
            failure.component = error.component
        raise _Stopped(failure) from error
    except OSError as error:
        failure = StageFailure(stage=stage, message=str(error), exit_code=Unavailable.exit_code)
        raise _Stopped(failure) from error


class _Pipeline:
    """The stages of one target's night. It writes what happens into `night`."""

    def __init__(
        self, workspace: Workspace, project: Project, night: TargetNight, options: NightlyOptions, build: BuildOptions
    ) -> None:
        self.workspace = workspace
        self.project = project
        self.night = night
        self.options = options
        self.build_options = build
        self.name = night.target
        self.lock_path = project.lock_path(self.name)
        self.target = project.target(self.name)
        self.committed = project.lock(self.name)
        self.fresh_lock: Lock | None = None
        """The committed lock, if it still matches the target."""
        if freshness(project, self.name, self.target, self.committed).state == "fresh":
            self.fresh_lock = self.committed
        self.upstream = Upstream(workspace, project.root, self.target)
        self.tag = MovingTag(workspace, self.name, self.target, options.registry)
        with _stage("compare"):
            self.speed_gate = SpeedGate.of(workspace, project, self.name, build)
        for name, component in self.target.components.items():
            if component.hold:
                night.held[name] = component.hold

    def follow(self) -> None:
        """Move what follows upstream, holding back what breaks, and promote the first lock that passes."""
        for earlier in (self.options.output / self.name).glob("*.lock"):
            earlier.unlink()
        held: list[str] = []
        while culprits := self._try_candidate(held):
            self.workspace.progress.say(f"{self.name}: trying again with {', '.join(culprits)} held")
            held = sorted({*held, *culprits})
        if self.options.bisect and self.night.attempts:
            self._bisect(self.night.attempts[0])

        if self.night.status == "promoted":
            current = self.project.lock(self.name)
        else:
            current = self.fresh_lock
            if current:
                self._repair(current)
        if current:
            self._check_upstream(current)

    def rebuild(self) -> None:
        """Build the committed lock without caches, to show how far it gives the same bytes. Promote nothing."""
        lock = usable_lock(self.project, self.name, self.target)
        with self._attempt(Attempt(purpose="rebuild")) as attempt:
            earlier = self._earlier_image(attempt, lock)
            uncached = dataclasses.replace(self.build_options, no_cache=True)
            again = self._build(attempt, lock, uncached).image
            with _stage("verify"):
                self.night.differences = [str(found) for found in differences(self.workspace, earlier, again)]
            self.night.status = "rebuilt"
        self._check_upstream(lock)

    def _earlier_image(self, attempt: Attempt, lock: Lock) -> Image:
        """Return the promoted image of the lock or, failing that, an ordinary build of it."""
        with _stage("build"):
            for image in self.tag.images(lock):
                if is_image_of(image, lock):
                    return image
        return self._build(attempt, lock, self.build_options).image

    @contextlib.contextmanager
    def _attempt(self, attempt: Attempt) -> Iterator[Attempt]:
        """Add the attempt to the night. A stage that fails ends the `with` block, and the night goes on."""
        started = time.monotonic()
        self.night.attempts.append(attempt)
        try:
            yield attempt
        except _Stopped as stopped:
            attempt.failure = stopped.failure
        attempt.seconds = round(time.monotonic() - started, 1)

    def _try_candidate(self, held: list[str]) -> list[str]:
        """Try to promote the newest pins but for `held`. Return what to hold for another try, if that could help."""
        moves = followed(self.target, self.committed, held)
        candidate = None
        with self._attempt(Attempt(held=held)) as attempt:
            candidate = self._resolve(moves)
            if candidate == self.committed:
                self.night.attempts.pop()
                return []
            attempt.moved = pin_changes(self.committed, candidate)
            if self.committed:
                attempt.ranges = commit_ranges(self.upstream, self.committed, candidate)
            self._prove_and_promote(attempt, candidate)
            self.night.status = "promoted"
        if self.fresh_lock is None:  # There are no pins to go back to.
            return []
        return _worth_holding(attempt, candidate, moves)

    def _resolve(self, moves: Moves) -> Lock:
        if self.fresh_lock and not moves:
            return self.fresh_lock
        with _stage("lock"):
            return resolve(self.workspace, self.project, self.name, self.target, self.committed, moves)

    def _repair(self, lock: Lock) -> None:
        """Promote the committed lock, if its builds are not recorded or the tag does not name its image.

        That is so on the first night, after a lock was committed by hand, and after a kill during a promotion.
        """
        with self._attempt(Attempt(purpose="repair")) as attempt:
            with _stage("promote"):
                vouchers = Vouchers.beside(self.workspace.settings, self.lock_path)
                if not lacks_a_record(vouchers, lock) and self.tag.names_an_image_of(lock, vouchers):
                    self.night.attempts.pop()
                    return
            self._prove_and_promote(attempt, lock)
            self.night.status = "repaired"

    def _prove_and_promote(self, attempt: Attempt, lock: Lock) -> None:
        kept = self._keep(attempt, lock)
        built = self._build(attempt, lock, self.build_options)
        pushed = self._push(attempt, lock, built)
        if self.target.nightly.smoke:
            self._smoke_test(attempt, lock, kept, built, pushed)
        # A repair's lock is the committed one, which people have accepted.
        if self.speed_gate and attempt.purpose == "candidate":
            with _stage("compare"):
                candidate = Contender(kept, self._image_to_run(built, pushed))
                self.speed_gate.require_no_slower(candidate, self.committed, attempt)
        self._promote(lock, built, pushed)
        kept.unlink()
        attempt.kept_as = None

    def _keep(self, attempt: Attempt, lock: Lock) -> Path:
        """Write the lock to the output folder before anything can fail, so that even a kill leaves it for bisect."""
        stem: str = attempt.purpose
        if attempt.held:
            stem += f"-holding-{'-'.join(attempt.held)}"
        kept = self.options.output / self.name / f"{stem}.lock"
        with _stage("lock"):
            write_atomically(kept, lock_text(lock))
            register_root(self.workspace.store, lock, kept)
        if kept.is_relative_to(self.project.root):
            attempt.kept_as = str(kept.relative_to(self.project.root))
        else:
            attempt.kept_as = str(kept)
        return kept

    def _build(self, attempt: Attempt, lock: Lock, options: BuildOptions) -> Built:
        attempt.lock_digest = lock.digest
        with _stage("build"):
            built = build_for_trial(self.workspace, self.project, LockedTarget(lock, self.target), options)
        attempt.rebuilt = built.rebuilt
        attempt.image_id = built.image.id
        with _stage("verify"):
            require_ok(built.verdict)
        return built

    def _push(self, attempt: Attempt, lock: Lock, built: Built) -> Reference | None:
        registry = self.options.registry
        if not registry:
            return None
        with _stage("push"):
            pushed = push_image(
                self.workspace, self.project, built.image, lock, built.verdict, registry, key=self.options.key
            )
        attempt.pushed = str(pushed.reference)
        if pushed.base_index:
            built.builds.add(pushed.base_index)
        return pushed.reference

    def _smoke_test(self, attempt: Attempt, lock: Lock, kept: Path, built: Built, pushed: Reference | None) -> None:
        criterion = Criterion(recipe=self.target.nightly.smoke)
        with _stage("smoke"):
            options = RunOptions(
                image=self._image_to_run(built, pushed),
                lock_file=kept,
                just_built=not pushed and not lock.prebuilt,
            )
            outcome = criterion.run(self.workspace, self.project, self.name, options)
            assert outcome
            attempt.smoke_results = str(outcome.folder.relative_to(self.project.root))
            if shortfall := criterion.shortfall(outcome, self.name):
                raise shortfall.error

    def _image_to_run(self, built: Built, pushed: Reference | None) -> str:
        # Other nodes can only get the image from the registry, and a required signature is only there.
        if pushed and (scheduler_for(find_site(self.project)).is_cluster or self.workspace.settings.verify_key):
            return ImageRef.remote(pushed).text
        return built.reference

    def _promote(self, lock: Lock, built: Built, pushed: Reference | None) -> None:
        store = self.workspace.store
        with _stage("promote"):
            if self.project.lock(self.name) != self.committed:
                raise Unavailable(f"locks/{self.name}.lock was changed during the run, and is left as it is")
            # In this order, a kill at any point leaves T.built vouching for the image that the tag names.
            record_builds(store, self.lock_path, lock, built.builds, shed=False)
            self.tag.move(built.image, lock, pushed)
            register_root(store, lock, self.lock_path)
            write_lock(self.lock_path, lock)
            record_builds(store, self.lock_path, lock, built.builds)

    def _bisect(self, attempt: Attempt) -> None:
        """Look for the commit that made the attempt fail, if a commit can be to blame."""
        failure = attempt.failure
        if failure is None or failure.exit_code != Refused.exit_code:
            return
        good = self.fresh_lock
        if good is None or not attempt.kept_as:
            return
        criterion = Criterion()
        if failure.stage == "smoke":
            criterion = Criterion(recipe=self.target.nightly.smoke)
        try:
            if failure.stage == "compare":
                criterion = Criterion(recipe=self.target.nightly.compare)
                good = read_lock(self.project.root / attempt.comparisons[-1].against)
            bad = read_lock(self.project.root / attempt.kept_as)
            found = bisect(self.workspace, self.project, self.name, good, bad, criterion, self.build_options)
            self.night.culprit = found.summary
        except ImagebuilderError as error:
            self.night.culprit = f"bisect stopped: {error.message}"

    def _check_upstream(self, lock: Lock) -> None:
        """Record the pins that upstream has lost, and fail if there is no copy of one."""
        with _stage("upstream"):
            self.night.lost = lost_pins(self.upstream, lock)
            gone = [pin.what for pin in self.night.lost if pin.survives_in == "nowhere"]
            if gone:
                hint = "push it to a shared store from a machine that has it, or move the pin"
                raise Refused(f"the lock can no longer be built here; gone: {', '.join(gone)}", hint=hint)


def _worth_holding(attempt: Attempt, candidate: Lock | None, moves: Moves) -> list[str]:
    """Return the moved pins that may have made the attempt fail, provided that others would still move.

    `candidate` is None if the attempt failed while resolving it.
    """
    if attempt.failure is None or not attempt.failure.component:
        return []
    culprit = attempt.failure.component
    moved = set(moves.names)
    if candidate:
        moved &= {change.name for change in attempt.moved}

    if culprit in moved:
        suspects = {culprit}
    else:
        # A component that did not move can only have been broken by what it is built with.
        built_with = {BASE}
        if candidate and culprit in candidate.components:
            built_with.update(candidate.all_needs(culprit))
        suspects = built_with & moved
    if suspects == moved:
        return []
    return sorted(suspects)
