"""Submitting a job to Slurm, and following it for as long as the terminal lasts."""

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
from imagebuilder.model.plan import Plan
from imagebuilder.model.site import Slurm
from imagebuilder.run.job import Job, JobFailure
from imagebuilder.run.options import RunOptions
from imagebuilder.run.record import RunRecord
from imagebuilder.run.schedulers import batch
from imagebuilder.run.schedulers.batch import FAILURE_FILE, JOB_FILE
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools import signals, slurm

_NUMBER_FILE = "number"
_LOG_FILE = "job.log"
# How long Slurm's controller may be away before we give up following the job.
_CONTROLLER_SECONDS = 600
# How long a job may take to clear its nodes before it is cancelled.
_CLEAR_UP_SECONDS = 300
# How long a shared file system may take to show what a finished job wrote.
_STALE_SECONDS = 90


class SlurmScheduler:
    """Runs each job as one batch job. Its files are in `slurm/job`, in the run's folder."""

    is_cluster = True

    def __init__(self, settings: Slurm, runtime_name: str) -> None:
        self.executor_name = f"slurm+{runtime_name}"
        self._settings = settings

    def require_possible(self, plan: Plan, options: RunOptions) -> None:
        """Refuse nothing: sbatch says what the cluster cannot give."""

    def run(self, workspace: Workspace, job: Job, record: RunRecord, options: RunOptions) -> ImagebuilderError | None:
        """Submit the job and follow it. Return why it failed, if it did.

        Ctrl-C and SIGTERM cancel the job. A terminal that closes leaves it running.
        """
        progress = workspace.progress
        folder = record.unused_folder("slurm", "job")
        number = None
        try:
            # An interruption waits until we know the number of the job that it must cancel.
            with signals.deferred():
                number = self._submit(job, folder)
            progress.say(f"submitted job {number}; it writes to {record.folder}")
            record.result.job_id = slurm.number_of(number)
            if options.detach:
                return None
            state = _follow(number, folder, progress)
        except (KeyboardInterrupt, SystemExit) as interruption:
            if number and not _is_hangup(interruption):
                _cancel(record, folder, number, progress)
            raise
        except ImagebuilderError as error:
            if number is None:
                (folder / JOB_FILE).unlink(missing_ok=True)
                record.finish("failed", error.message)
            raise
        return _conclude(record, folder, number, state)

    def _submit(self, job: Job, folder: Path) -> str:
        """Write the job's files, and return the number that Slurm gives it."""
        folder.mkdir(parents=True)
        # Only the user may read it: a proxy's address in the plan can hold a password.
        # The job deletes the file once it has read it.
        descriptor = os.open(folder / JOB_FILE, os.O_WRONLY | os.O_CREAT, 0o600)
        with open(descriptor, "w") as file:
            file.write(job.as_text())

        python = self._settings.python or sys.executable
        program = shlex.join([python, "-m", batch.__name__, str(folder)])
        script = folder / "job.sh"
        write_atomically(script, os.fsencode(f"#!/bin/sh\nexec {program}\n"))

        plan = job.plan
        options = slurm.batch_options(self._settings, plan.recipe, plan.nodes, plan.gpus_per_node)
        number = slurm.submit(options, script, folder / _LOG_FILE)
        write_atomically(folder / _NUMBER_FILE, number)
        return number


def require_not_queued(record: RunRecord) -> None:
    """Refuse to resume a run whose job is still waiting or running."""
    if record.result.finished:
        return
    for file in record.folder.glob(f"slurm/*/{_NUMBER_FILE}"):
        number = file.read_text()
        state, _ = slurm.state(number)
        if not slurm.has_ended(state):
            raise Refused(f"{record.folder} is job {number}, which is {state}", hint="wait for it, or scancel it")


def _is_hangup(interruption: BaseException) -> bool:
    return isinstance(interruption, SystemExit) and interruption.code == 128 + signal.SIGHUP


def _cancel(record: RunRecord, folder: Path, number: str, progress: Progress) -> None:
    progress.say(f"cancelling job {number}; waiting for its nodes to be cleared")
    try:
        _let_clear_up(number)
    finally:
        slurm.cancel(number)
    # Silently, or the job's log would be shown again from its start.
    _follow(number, folder, Progress())
    _conclude(record, folder, number, "CANCELLED")


def _let_clear_up(number: str) -> None:
    """Ask a running job to end by itself. Slurm would kill it before a large image has left its nodes."""
    with contextlib.suppress(Unavailable):
        if slurm.state(number)[0] != "RUNNING":
            return
        slurm.ask_to_end(number)
        deadline = time.monotonic() + _CLEAR_UP_SECONDS
        while slurm.state(number)[0] == "RUNNING" and time.monotonic() < deadline:
            time.sleep(0.5)


def _follow(number: str, folder: Path, progress: Progress) -> str:
    """Show the job's log until the job ends, and return its last state."""
    began = time.monotonic()
    last_answer = began
    shown_bytes = 0
    shown_reason = None
    while True:
        try:
            state, reason = slurm.state(number)
            last_answer = time.monotonic()
        except Unavailable as error:
            if time.monotonic() - last_answer > _CONTROLLER_SECONDS:
                raise Unavailable(error.message, hint=f"job {number} may still be running") from error
            state, reason = "UNKNOWN", ""
        if state == "PENDING" and reason not in (shown_reason, "None"):
            progress.say(f"job {number} is waiting: {reason}")
            shown_reason = reason
        shown_bytes = _show_new_lines(folder / _LOG_FILE, shown_bytes, progress)
        if slurm.has_ended(state):
            return state
        # The longer the job takes, the more rarely the controller is asked.
        minutes = (time.monotonic() - began) / 60
        time.sleep(min(0.25 + minutes, 15))


def _show_new_lines(log: Path, position: int, progress: Progress) -> int:
    """Show the whole lines that follow a position in the log. Return the position after them."""
    with contextlib.suppress(FileNotFoundError), log.open("rb") as file:
        file.seek(position)
        lines, _, _ = file.read().rpartition(b"\n")
        if lines:
            position += len(lines) + 1
        for line in lines.decode(errors="replace").splitlines():
            progress.say(line)
    return position


def _conclude(record: RunRecord, folder: Path, number: str, state: str) -> ImagebuilderError | None:
    """Read what an ended job recorded. Return why it failed, if it did."""
    (folder / JOB_FILE).unlink(missing_ok=True)
    _read_result(record, folder, number, state)
    record.result.job_id = slurm.number_of(number)
    if record.result.status == "passed":
        return None
    failure_file = folder / FAILURE_FILE
    if state in ("FAILED", "FORGOTTEN") and failure_file.exists():
        return msgspec.convert(json.loads(failure_file.read_bytes()), JobFailure).error()

    # A job that was cancelled while it waited, or lost its node, could not finish its own record.
    message = f"job {number} ended as {state} before its run was complete"
    if state == "CANCELLED":
        record.finish("cancelled", message)
    else:
        record.finish("failed", message)
    return Unavailable(message, hint=f"see {folder / _LOG_FILE}; --resume runs what is missing")


def _read_result(record: RunRecord, folder: Path, number: str, state: str) -> None:
    """Load the job's result.json into the record. That of a complete job is waited for."""
    deadline = time.monotonic() + _STALE_SECONDS
    while True:
        # Opening a folder makes NFS look again.
        os.listdir(record.folder)
        os.listdir(folder)
        record.result = RunRecord.read(record.folder).result
        if record.result.finished or state != "COMPLETED":
            return
        if time.monotonic() > deadline:
            raise Unavailable(f"job {number} is complete, and its result has not appeared in {record.folder}")
        time.sleep(1)
