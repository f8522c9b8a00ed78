"""Handing a job to Slurm, and following it for as long as the terminal lasts."""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import signal
import sys
import time
from pathlib import Path

import msgspec

from imagebuilder.common.errors import ImagebuilderError, Refused, Unavailable
from imagebuilder.common.files import write_atomically
from imagebuilder.common.progress import Progress
from imagebuilder.run.job import Job, JobFailure
from imagebuilder.run.record import Record
from imagebuilder.run.schedulers.batch import FAILURE_FILE, JOB_FILE
from imagebuilder.tools import signals, slurm

_NUMBER_FILE = "number"
_LOG_FILE = "job.log"
_PATIENCE_SECONDS = 600
_STALE_SECONDS = 90


def require_not_queued(record: Record) -> None:
    for file in () if record.result.finished else record.folder.glob(f"slurm/*/{_NUMBER_FILE}"):
        number = file.read_text()
        if not slurm.has_ended(state := slurm.state(number)[0]):
            raise Refused(f"{record.folder} is job {number}, which is {state}", hint="wait for it, or scancel it")


def run_as_job(job: Job, record: Record, progress: Progress, *, detach: bool) -> ImagebuilderError | None:
    """Ctrl-C and SIGTERM cancel the job. A terminal that closes leaves it running."""
    folder, number = record.unused_folder("slurm", "job"), None
    try:
        with signals.deferred():
            number = _submit(job, folder)
        progress.say(f"submitted job {number}; it writes to {record.folder}")
        record.result.job_id = slurm.number_of(number)
        if detach:
            return None
        state = _follow(number, folder / _LOG_FILE, progress)
    except (KeyboardInterrupt, SystemExit) as interruption:
        if number and getattr(interruption, "code", None) != 128 + signal.SIGHUP:
            slurm.cancel(number)
            progress.say(f"cancelled job {number}; waiting for its nodes to be cleared")
            _conclude(record, folder, number, _follow(number, folder / _LOG_FILE, Progress()))
        raise
    except ImagebuilderError as error:
        if number is None:
            (folder / JOB_FILE).unlink(missing_ok=True)
            record.finish("failed", error.message)
        raise
    return _conclude(record, folder, number, state)


def _submit(job: Job, folder: Path) -> str:
    settings = job.site.slurm
    assert settings
    folder.mkdir(parents=True)
    # A proxy's address in the plan can hold a password. The job deletes the file once it has read it.
    with open(os.open(folder / JOB_FILE, os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
        file.write(job.as_text())
    program = [settings.python or sys.executable, "-m", "imagebuilder.run.schedulers.batch", str(folder)]
    write_atomically(folder / "job.sh", os.fsencode(f"#!/bin/sh\nexec {shlex.join(program)}\n"))
    options = slurm.batch_options(settings, job.plan.recipe, job.plan.nodes, job.plan.gpus_per_node)
    number = slurm.submit(options, folder / "job.sh", folder / _LOG_FILE)
    write_atomically(folder / _NUMBER_FILE, number)
    return number


def _follow(number: str, log: Path, progress: Progress) -> str:
    """Repeat the job's log until it ends. The controller is asked ever more rarely, and may be away for a while."""
    began = answered = time.monotonic()
    position, said = 0, None
    while True:
        try:
            state, reason = slurm.state(number)
            answered = time.monotonic()
        except Unavailable as error:
            if time.monotonic() - answered > _PATIENCE_SECONDS:
                raise Unavailable(error.message, hint=f"job {number} may still be running") from error
            state, reason = "UNKNOWN", ""
        if state == "PENDING" and reason not in (said, "None"):
            progress.say(f"job {number} is waiting: {(said := reason)}")
        with contextlib.suppress(FileNotFoundError), log.open("rb") as file:
            file.seek(position)
            lines = file.read().rpartition(b"\n")[0]
            position += len(lines) + bool(lines)
            for line in lines.decode(errors="replace").splitlines():
                progress.say(line)
        if slurm.has_ended(state):
            return state
        time.sleep(min(0.25 + (time.monotonic() - began) / 60, 15))


def _conclude(record: Record, folder: Path, number: str, state: str) -> ImagebuilderError | None:
    """A job that was cancelled while it waited, or lost its node, could not finish its own record."""
    (folder / JOB_FILE).unlink(missing_ok=True)
    deadline = time.monotonic() + _STALE_SECONDS
    while True:
        # Opening a folder makes NFS look again.
        for written in (record.folder, folder):
            os.listdir(written)
        record.result = Record.read(record.folder).result
        if record.result.finished or state != "COMPLETED":
            break
        if time.monotonic() > deadline:
            raise Unavailable(f"job {number} is complete, and its result has not appeared in {record.folder}")
        time.sleep(1)
    record.result.job_id = slurm.number_of(number)
    if record.result.status == "passed":
        return None
    if state in ("FAILED", "FORGOTTEN") and (folder / FAILURE_FILE).exists():
        return msgspec.convert(json.loads((folder / FAILURE_FILE).read_bytes()), JobFailure).error()
    message = f"job {number} ended as {state} before its run was complete"
    record.finish("cancelled" if state == "CANCELLED" else "failed", message)
    return Unavailable(message, hint=f"see {folder / _LOG_FILE}; `run --resume` runs what is missing")
