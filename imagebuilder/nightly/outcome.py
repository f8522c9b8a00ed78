"""What a night did. This is the JSON report."""

from __future__ import annotations

from typing import Literal

import msgspec

from imagebuilder.compare.outcome import ComparisonResult
from imagebuilder.lock.commit_ranges import CommitRange
from imagebuilder.model.lock_changes import PinChange

FORMAT = 1
Stage = Literal["lock", "build", "verify", "push", "smoke", "compare", "promote", "upstream"]


class StageFailure(msgspec.Struct, kw_only=True):
    """An error, with the stage of the night that it stopped."""

    stage: Stage
    message: str
    hint: str | None = None
    exit_code: int = 1
    component: str | None = None
    """Never set for a fault of the machine or the network."""


class SpeedCheck(msgspec.Struct):
    """How a candidate did against one older lock."""

    against: str
    """The lock's file, from the project's root."""
    result: ComparisonResult


class Attempt(msgspec.Struct, kw_only=True):
    """One try at taking a lock through the stages."""

    purpose: Literal["candidate", "repair", "rebuild"] = "candidate"
    lock_digest: str | None = None
    held: list[str] = []
    """Held for this attempt, because an earlier one failed on them."""
    moved: list[PinChange] = []
    ranges: list[CommitRange] = []
    rebuilt: list[str] = []
    image_id: str | None = None
    pushed: str | None = None
    """`name@digest`, once the registry has confirmed it."""
    smoke_results: str | None = None
    comparisons: list[SpeedCheck] = []
    kept_as: str | None = None
    """The lock file of a candidate that failed, from the project's root."""
    failure: StageFailure | None = None
    seconds: float = 0


class LostPin(msgspec.Struct):
    """A pin that its upstream no longer has."""

    what: str
    survives_in: Literal["store", "engine", "nowhere"]


class TargetNight(msgspec.Struct, kw_only=True):
    """All that a night did for one target."""

    target: str
    status: Literal["unchanged", "promoted", "repaired", "rebuilt", "failed", "inconclusive"] = "unchanged"
    exit_code: int = 0
    held: dict[str, str] = {}
    """By the target, with its reasons."""
    attempts: list[Attempt] = []
    lost: list[LostPin] = []
    differences: list[str] = []
    """With --rebuild: between the earlier image and the new one."""
    culprit: str | None = None
    """With --bisect."""
    problems: list[StageFailure] = []
    """Those that belong to no attempt."""
    seconds: float = 0

    @property
    def failures(self) -> list[StageFailure]:
        """The attempts' failures, then the other problems."""
        of_attempts = [attempt.failure for attempt in self.attempts if attempt.failure]
        return of_attempts + self.problems


class Night(msgspec.Struct, kw_only=True):
    """The whole of report.json."""

    format: int = FORMAT
    started: str
    exit_code: int = 0
    targets: list[TargetNight] = []
    unfinished: list[str] = []
    """The targets still to come. In a report that stays so, the run was cut short."""
