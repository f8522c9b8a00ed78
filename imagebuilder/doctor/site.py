"""Finds what at a site would stop a run, with one short job that goes the way of every run."""

from __future__ import annotations

import shutil
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from imagebuilder.common.errors import ImagebuilderError, Unavailable
from imagebuilder.doctor import trial
from imagebuilder.doctor.findings import job_findings
from imagebuilder.model.doctor_check import DoctorCheck
from imagebuilder.model.plan import Plan
from imagebuilder.model.project import Project
from imagebuilder.model.result_file import RESULT_FILE
from imagebuilder.model.site import Site
from imagebuilder.run.job import Job, JobImage
from imagebuilder.run.options import RunOptions
from imagebuilder.run.record import RunRecord
from imagebuilder.run.runner import require_startable, verified_images
from imagebuilder.run.schedulers.known import scheduler_for
from imagebuilder.squashfs.receipt import find_for_lock
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools import slurm

# A short limit lets Slurm fit the job into a gap. It still allows for unpacking a large image.
_MINUTES = "20"


@dataclass
class SiteDoctor:
    """Examines one site, with an image of the project if it has one."""

    workspace: Workspace
    project: Project
    site: Site
    targets: list[str]
    """Those whose images may be used, of which the first that is found is."""
    nodes: int | None = None
    """By default two, or as many as the site gives."""

    def examine(self) -> Iterator[DoctorCheck]:
        """Yield what can be told from here, and then what the job finds."""
        target, images = yield from self._find_image()
        gpus = trial.gpus_to_ask_for(self.project, target, self.site)
        nodes = self.nodes or 1
        if self.site.slurm:
            nodes, accepted = self._ask_slurm(gpus)
            yield accepted
            if accepted.state == "failed":
                return
        plan = trial.plan_without_image(nodes, gpus)
        try:
            if target:
                plan = trial.trial_plan(self.project, target, self.site, nodes)
            require_startable(plan, self.site, RunOptions(), self.project.root / "results", self.workspace.progress)
        except ImagebuilderError as error:
            yield DoctorCheck.failure("site", error)
            return
        yield from self._run_job(plan, images)

    def _find_image(self) -> Generator[DoctorCheck, None, tuple[str | None, dict[str, JobImage]]]:
        """Yield whether a run would find an image. Return the first target that has one, with it."""
        errors: list[ImagebuilderError] = []
        for target in sorted(self.targets, key=lambda name: not self._is_exported(name)):
            try:
                plan = trial.trial_plan(self.project, target, self.site, 1)
                images, _ = verified_images(self.workspace, self.project, plan, self.site, RunOptions())
            except ImagebuilderError as error:
                errors.append(error)
            else:
                yield DoctorCheck("image", "ok", f"{target}: {images[target].record.name}")
                return target, images
        errors.append(Unavailable("the project has no target", hint="`imagebuilder init demo-cpu` adds one"))
        yield DoctorCheck.failure("image", errors[0])
        return None, {}

    def _is_exported(self, target: str) -> bool:
        try:
            lock = self.project.lock(target)
        except ImagebuilderError:
            return False  # Looking for its image says what is wrong.
        return bool(lock and self.site.squashfs and find_for_lock(Path(self.site.squashfs), lock.digest))

    def _ask_slurm(self, gpus: int) -> tuple[int, DoctorCheck]:
        """Return how many nodes to take, and whether Slurm would accept a real run's job on them."""
        settings = self.site.slurm
        assert settings

        def rehearse(nodes: int) -> str:
            slurm.require_acceptable(slurm.batch_options(settings, trial.NAME, nodes, gpus))
            return f"it accepts the site's options for {nodes} of its nodes"

        nodes = self.nodes or 2
        check = DoctorCheck.of("slurm", lambda: rehearse(nodes))
        if check.state == "ok" or self.nodes:
            return nodes, check
        alone = DoctorCheck.of("slurm", lambda: rehearse(1))
        if alone.state == "ok":
            alone.detail += ", and not for 2"
        return 1, alone

    def _run_job(self, plan: Plan, images: dict[str, JobImage]) -> Iterator[DoctorCheck]:
        site = self.site
        if site.slurm:
            site = msgspec.structs.replace(site, slurm=msgspec.structs.replace(site.slurm, time=self._time(plan)))
        scheduler = scheduler_for(site)
        # Under results/, since the nodes must be able to write there.
        record = RunRecord.new(self.project.root / "results", f".{trial.NAME}")
        job = Job(plan=plan, site=site, images=images, folder=str(record.folder), surveys=True)
        record.start_attempt(plan, {name: image.record for name, image in images.items()}, scheduler.executor_name)
        failure: ImagebuilderError | None
        try:
            failure = scheduler.run(self.workspace, job, record, RunOptions())
        except ImagebuilderError as error:
            failure = error
        finally:
            (record.folder / RESULT_FILE).unlink(missing_ok=True)  # No report should show it.
        checks = list(job_findings(job, failure))
        if all(check.state != "failed" for check in checks):
            shutil.rmtree(record.folder, ignore_errors=True)
        yield from checks

    def _time(self, plan: Plan) -> str | None:
        """Return a short time limit, or the site's own where Slurm allows less than that."""
        settings = self.site.slurm
        assert settings
        short = msgspec.structs.replace(settings, time=_MINUTES)
        try:
            slurm.require_acceptable(slurm.batch_options(short, trial.NAME, plan.nodes, plan.gpus_per_node))
        except Unavailable:
            return settings.time
        return _MINUTES
