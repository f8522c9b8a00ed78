"""Choosing the scheduler that a site file asks for."""

from __future__ import annotations

from imagebuilder.model.site import Site
from imagebuilder.run.record import RunRecord
from imagebuilder.run.schedulers import slurm
from imagebuilder.run.schedulers.local import LocalScheduler
from imagebuilder.run.schedulers.scheduler import Scheduler


def scheduler_for(site: Site) -> Scheduler:
    """Return the site's scheduler."""
    if site.slurm:
        return slurm.SlurmScheduler(site.slurm, site.runtime)
    return LocalScheduler(site.runtime)


def require_not_queued(record: RunRecord) -> None:
    """Refuse to resume a run that any scheduler still has, whichever the site names today."""
    slurm.require_not_queued(record)
