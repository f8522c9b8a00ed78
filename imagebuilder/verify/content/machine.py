"""Checks that native code is for the image's processor, whatever the image's config says."""

from __future__ import annotations

from collections.abc import Iterator

from imagebuilder.model.verdict import Finding, Severity
from imagebuilder.verify.analysis.native import Native
from imagebuilder.verify.checks.faults import Fault, error_if, findings
from imagebuilder.verify.checks.subject import Subject

NAME = "machine"


def check(subject: Subject) -> Iterator[Finding]:
    """Yield a finding for each file that is built for another processor."""
    return findings(NAME, _faults(subject, Native.of(subject)))


def _faults(subject: Subject, native: Native) -> Iterator[Fault]:
    programs = ["/bin/sh"]
    if subject.python:
        programs.append(subject.python.layout.executable)
    for path in programs:
        yield from _if_foreign(native, path, None, "error")
    for owner, roots in native.roots.items():
        # Tools such as debuggers carry helpers for other processors, but never only those.
        machines = (_machine_of(subject, root.path) for root in roots)
        has_only_foreign = owner.role == "component" and native.machine not in machines
        for root in roots:
            yield from _if_foreign(native, root.path, owner.name, error_if(root.required or has_only_foreign))


def _if_foreign(native: Native, path: str, owner: str | None, severity: Severity) -> Iterator[Fault]:
    machine = _machine_of(native.subject, path)
    if machine in ("", native.machine):
        return
    platform = native.subject.lock.platform
    problem = f"is built for {machine}, and the image is for {platform}"
    hint = f"take its {native.machine} build, or build it on a {platform} builder"
    yield Fault(path, owner, severity, problem, native.machine, machine, hint)


def _machine_of(subject: Subject, path: str) -> str:
    """Return the processor that a file is for, or "" if it does not say."""
    facts = subject.view.binary(path)
    if facts is None:
        return ""
    return facts.machine
