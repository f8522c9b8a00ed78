"""The program of a Slurm job. It needs only the run's folder, so it outlives whoever submitted it."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path

import msgspec

from imagebuilder.common.credentials import redact
from imagebuilder.common.declared_secrets import declare_variables
from imagebuilder.common.files import write_atomically
from imagebuilder.common.progress import Progress
from imagebuilder.run.executor import execute
from imagebuilder.run.job import Job, JobFailure
from imagebuilder.run.record import Record
from imagebuilder.run.schedulers.nodes import allocation
from imagebuilder.tools import signals

JOB_FILE = "job.json"
FAILURE_FILE = "failure.json"


class _ToLog(Progress):
    def say(self, text: str) -> None:
        print(redact(text), flush=True)

    def warn(self, text: str) -> None:
        self.say(f"warning: {text}")


def main(folder: Path) -> int:
    signals.unwind_on_termination()
    job = Job.from_text((folder / JOB_FILE).read_text())
    declare_variables(job.secrets)
    (folder / JOB_FILE).unlink()
    record = Record.read(job.path)
    record.result.job_id = os.environ["SLURM_JOB_ID"]
    failure = execute(job, record, _ToLog(), allocation(job))
    if failure:
        kept = JobFailure.of(failure)
        kept.message = redact(kept.message)
        write_atomically(folder / FAILURE_FILE, json.dumps(msgspec.to_builtins(kept)))
    return failure.exit_code if failure else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
