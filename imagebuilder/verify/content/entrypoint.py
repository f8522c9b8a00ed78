"""Checks for an entrypoint that sets variables. No command goes through it, so they would be lost.

The image is still the locked one, so this only warns. `run` and `exec` do not start until the
target sets those variables or waives the finding.
"""

from __future__ import annotations

from collections.abc import Iterator

from imagebuilder.common.errors import Refused, Unavailable
from imagebuilder.image.config import parse_config
from imagebuilder.image.contents.entrypoint import CHECK, Effects, effects_in, script_reader, what_is_lost
from imagebuilder.model import manifest
from imagebuilder.model.lock import Lock
from imagebuilder.model.verdict import Finding, Verdict
from imagebuilder.verify.checks.subject import Subject

NAME = CHECK
_WAIVE = f'add a waiver with check = "{NAME}" once nothing that matters is lost'


def check(subject: Subject) -> Iterator[Finding]:
    """Warn if the entrypoint sets variables. A built image has none, so its base's is read."""
    config = subject.image.config
    if not subject.lock.prebuilt:
        try:
            config = parse_config(subject.view.read(manifest.BASE_CONFIG) or b"")
        except Unavailable:
            return  # Other checks report that file.
    yield from findings(effects_in(config, subject.view, script_reader(subject.image)), subject.lock)


def findings(effects: Effects, lock: Lock) -> Iterator[Finding]:
    """Yield one finding, unless the lock sets or unsets every variable itself."""
    lost = what_is_lost(effects, [*lock.env, *lock.unset_env])
    if lost and lock.prebuilt:
        hint = f"put them in an [env] table in place of `prebuilt = true`, and build; or {_WAIVE}"
        yield Finding(check=NAME, severity="warning", message=f"the image's entrypoint {lost}", hint=hint)
    elif lost:
        hint = f"set them in the target's [env]; or {_WAIVE}"
        yield Finding(check=NAME, severity="warning", message=f"the base's entrypoint {lost}", hint=hint)


def require_answered(verdict: Verdict) -> None:
    """Refuse to start an image whose entrypoint finding is not waived."""
    for finding in verdict.findings:
        if finding.check == NAME and not finding.waived:
            raise Refused(f"{verdict.target} would run without its variables: {finding.message}", hint=finding.hint)
