"""The program of a Slurm job. It needs only the run's folder, so it outlives whoever submitted it."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path

import msgspec

from imagebuilder.model.declared_secrets import declare_variables
from imagebuilder.model.files import write_atomically
from imagebuilder.model.progress import Progress
from imagebuilder.model.secrets import redact
from imagebuilder.run.conductor import conduct
from imagebuilder.run.job import Failure, Job
from imagebuilder.run.nodes import allocation
from imagebuilder.run.record import Record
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
    failure = conduct(job, record, _ToLog(), allocation(job))
    if failure:
        kept = Failure.of(failure)
        kept.message = redact(kept.message)
        write_atomically(folder / FAILURE_FILE, json.dumps(msgspec.to_builtins(kept)))
    return failure.exit_code if failure else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
