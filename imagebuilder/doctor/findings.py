"""Turning what the doctor's job left behind into the lines of the report."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import msgspec

from imagebuilder.common.credentials import redact
from imagebuilder.common.errors import ImagebuilderError
from imagebuilder.model.doctor_check import DoctorCheck
from imagebuilder.run.job import Job
from imagebuilder.run.survey import read_survey

_LINES_SHOWN = 5


def job_findings(job: Job, failure: ImagebuilderError | None) -> Iterator[DoctorCheck]:
    """Yield what the nodes said about themselves, and then how the trial of containers went."""
    by_node = read_survey(job.path)
    if not by_node:
        yield _never_ran(job, failure)
        return
    checks = _merged(by_node)
    yield from checks
    faults = [check.detail for found in by_node.values() for check in found if check.state == "failed"]
    if not job.images:
        yield DoctorCheck("containers", "absent", "not tried, since there is no image")
    elif failure is None:
        yield DoctorCheck("containers", "ok", f"on {', '.join(by_node)}: they start, write, and reach each other")
    elif any(fault.splitlines()[-1] in failure.message for fault in faults):
        yield DoctorCheck("containers", "absent", "not tried, since the faults above stop them")
    else:
        yield DoctorCheck.failure("containers", failure)


def _merged(by_node: Mapping[str, list[DoctorCheck]]) -> list[DoctorCheck]:
    """Return one line for each finding, which names all the nodes that it holds for."""
    findings: list[DoctorCheck] = []
    for checks in by_node.values():
        findings += [check for check in checks if check not in findings]
    order = [check.name for check in findings]
    merged = []
    for check in sorted(findings, key=lambda check: order.index(check.name)):
        nodes = ", ".join(node for node, checks in by_node.items() if check in checks)
        merged.append(msgspec.structs.replace(check, detail=f"on {nodes}: {check.detail}"))
    return merged


def _never_ran(job: Job, failure: ImagebuilderError | None) -> DoctorCheck:
    """Explain a job that reported nothing."""
    assert failure
    check = DoctorCheck.failure("job", failure)
    if "ended as FAILED" not in failure.message:
        return check
    logs = list(job.path.glob("slurm/*/job.log"))
    if not logs:
        check.detail = f"the job left no log in {job.folder}"
        check.hint = "keep the project on a file system that the nodes can write to at the same path"
        return check
    last_lines = logs[0].read_text(errors="replace").splitlines()[-_LINES_SHOWN:]
    check.detail = redact("\n  ".join(["the job could not run imagebuilder on its node:", *last_lines]))
    check.hint = "install imagebuilder where the nodes see it, and name that Python as `slurm.python` in the site file"
    return check
