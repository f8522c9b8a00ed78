"""torch is built for the target's GPU vendor. PyPI's is for CUDA, so any careless install replaces a ROCm one."""

from __future__ import annotations

from collections.abc import Iterator

from imagebuilder.model.verdict import Finding
from imagebuilder.verify.analysis.torch import find_torch
from imagebuilder.verify.checks.subject import Subject

NAME = "torch-build"
_BUILDS = {"nvidia": "CUDA", "amd": "ROCm", "cpu": "CPU-only"}


def check(subject: Subject) -> Iterator[Finding]:
    vendor, torch = subject.hardware.vendor, find_torch(subject.python)
    if vendor is None or torch is None or list(torch.builds) == [vendor]:
        return
    wrong = next((build for build in torch.builds if build != vendor), None)
    what = f"is a {_BUILDS[wrong]} build ({torch.builds[wrong]})" if wrong else "does not say what it was built for"
    yield Finding(
        check=NAME,
        severity="error" if wrong else "warning",
        message=f"torch {torch.version} {what}, and {subject.hardware.name} needs a {_BUILDS[vendor]} one",
        component=next(
            (name for name, pin in subject.lock.installed().items() if pin.distribution == "torch"), "torch"
        ),
        path=torch.folder,
        expected=f"a {_BUILDS[vendor]} build of torch",
        found=f"torch {torch.version}",
        hint=f"start from a base with a {_BUILDS[vendor]} torch, and install nothing that replaces it",
    )
