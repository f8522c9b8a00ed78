"""Native code is for the image's processor, whatever the image's config says."""

from __future__ import annotations

from collections.abc import Iterator

from imagebuilder.model.verdict import Finding, Severity
from imagebuilder.verify.analysis.native import Native
from imagebuilder.verify.checks.faults import Fault, findings
from imagebuilder.verify.checks.subject import Subject

NAME = "machine"


def check(subject: Subject) -> Iterator[Finding]:
    return findings(NAME, _faults(subject, Native.of(subject)))


def _faults(subject: Subject, native: Native) -> Iterator[Fault]:
    def machine_of(path: str) -> str:
        facts = subject.view.binary(path)
        return facts.machine if facts else ""

    def fault(path: str, owner: str | None, severity: Severity) -> Fault:
        problem = f"is built for {machine_of(path)}, and the image is for {subject.lock.platform}"
        hint = f"take its {native.machine} build, or build it on a {subject.lock.platform} builder"
        return Fault(path, owner, severity, problem, native.machine, machine_of(path), hint)

    for path in ("/bin/sh", *([subject.python.layout.executable] if subject.python else ())):
        if machine_of(path) not in ("", native.machine):
            yield fault(path, None, "error")
    for owner, roots in native.roots.items():
        # Tools such as debuggers carry helpers for other processors, but never only those.
        has_none = owner.role == "component" and all(machine_of(root.path) != native.machine for root in roots)
        for root in roots:
            if machine_of(root.path) not in ("", native.machine):
                yield fault(root.path, owner.name, "error" if root.required or has_none else "warning")
