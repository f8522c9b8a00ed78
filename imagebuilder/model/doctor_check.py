"""What `doctor` reports."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

import msgspec

from imagebuilder.common.credentials import redact
from imagebuilder.common.errors import ImagebuilderError


class DoctorCheck(msgspec.Struct):
    """One line of the doctor's report."""

    name: str
    state: Literal["ok", "failed", "absent"]
    """`absent` is something that only some uses need, or that could not be tried."""
    detail: str
    hint: str | None = None

    @classmethod
    def of(cls, name: str, describe: Callable[[], str]) -> DoctorCheck:
        """Run a check that returns what it found, or raises."""
        try:
            return cls(name, "ok", redact(describe()))
        except ImagebuilderError as error:
            return cls.failure(name, error)

    @classmethod
    def failure(cls, name: str, error: ImagebuilderError) -> DoctorCheck:
        """Return the line for an error."""
        return cls(name, "failed", redact(error.message), error.hint)
