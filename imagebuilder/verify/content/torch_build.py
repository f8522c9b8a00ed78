"""Checks that torch is built for the target's GPU vendor.

PyPI's is for CUDA, so any careless install replaces a ROCm one.
"""

from __future__ import annotations

from collections.abc import Iterator

from imagebuilder.model.verdict import Finding
from imagebuilder.verify.analysis.torch import find_torch
from imagebuilder.verify.checks.faults import error_if
from imagebuilder.verify.checks.subject import Subject

NAME = "torch-build"
_BUILDS = {"nvidia": "CUDA", "amd": "ROCm", "cpu": "CPU-only"}


def check(subject: Subject) -> Iterator[Finding]:
    """Yield an error if torch is for another vendor, or a warning if it does not say."""
    vendor = subject.hardware.vendor
    torch = find_torch(subject.python)
    if vendor is None or torch is None or list(torch.builds) == [vendor]:
        return
    wrong = [build for build in torch.builds if build != vendor]
    what = "does not say what it was built for"
    if wrong:
        what = f"is a {_BUILDS[wrong[0]]} build ({torch.builds[wrong[0]]})"
    yield Finding(
        check=NAME,
        severity=error_if(bool(wrong)),
        message=f"torch {torch.version} {what}, and {subject.hardware.name} needs a {_BUILDS[vendor]} one",
        component=_torch_component(subject),
        path=torch.folder,
        expected=f"a {_BUILDS[vendor]} build of torch",
        found=f"torch {torch.version}",
        hint=f"start from a base with a {_BUILDS[vendor]} torch, and install nothing that replaces it",
    )


def _torch_component(subject: Subject) -> str:
    for name, pin in subject.lock.installed().items():
        if pin.distribution == "torch":
            return name
    return "torch"
