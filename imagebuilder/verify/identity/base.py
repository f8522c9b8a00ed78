"""Checks that the image is for the locked platform, and starts with the locked base."""

from __future__ import annotations

from collections.abc import Iterator

from imagebuilder.model.verdict import Finding
from imagebuilder.verify.checks.subject import Subject


def has_locked_base(subject: Subject) -> bool:
    """Return whether the image's first layers are those of the locked base."""
    locked = subject.lock.base.diff_ids
    return list(subject.image.config.diff_ids[: len(locked)]) == locked


def check(subject: Subject) -> Iterator[Finding]:
    """Yield a finding if the platform, the base or a prebuilt image is not the locked one."""
    lock, config = subject.lock, subject.image.config
    if config.platform != lock.platform:
        yield Finding(
            check="platform",
            message="the image is for another platform",
            expected=lock.platform,
            found=config.platform,
        )
    if not has_locked_base(subject):
        layers = [*config.diff_ids, "no such layer"]
        index = next(i for i, locked in enumerate(lock.base.diff_ids) if layers[i] != locked)
        yield Finding(
            check="base",
            message=f"the image is not built on the locked {lock.base.reference}: layer {index + 1} differs",
            expected=lock.base.diff_ids[index],
            found=layers[index],
            hint="no file can be vouched for on another base; a squashed copy counts as another",
        )
    if lock.prebuilt and subject.image.id != lock.base.id:
        yield Finding(
            check="base",
            message="this is not the image that was adopted",
            expected=lock.base.id,
            found=subject.image.id,
        )
