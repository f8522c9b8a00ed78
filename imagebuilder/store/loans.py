"""Layer indexes that another machine made, and that a project vouches for.

They never go into index/. A store serves many projects, and what one of them vouches for must not
count for another, nor for the same one once it has withdrawn its word.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Protocol


class Loan(Protocol):
    """What another machine published of one base. Nothing is downloaded until it is asked for."""

    diff_ids: list[str]
    vouched: list[str]
    """The digests that the project accepts for it."""
    used: bool
    """Whether it has given an index to this command."""

    def index_file(self, diff_id: str) -> Path | None:
        """Return the file of a layer's index, with its hash checked, if it can be had."""

    def fetch(self, digest: str, most_bytes: int) -> bool:
        """Put a blob that was published with the index into the store. Return whether it is there."""


class Loans(dict[str, Loan]):
    """The loans of one command. None is ever taken back, as a view of it may still be in use."""

    def of_layers(self, diff_ids: Iterable[str]) -> list[Loan]:
        """Return the loans that cover any of these layers."""
        wanted = set(diff_ids)
        return [loan for loan in self.values() if not wanted.isdisjoint(loan.diff_ids)]

    def vouched(self, diff_ids: Iterable[str]) -> list[str]:
        """Return the digests that the project accepts for the indexes of these layers."""
        return sorted({digest for loan in self.of_layers(diff_ids) for digest in loan.vouched})

    def relied_on(self, diff_ids: Sequence[str]) -> list[str]:
        """Return `vouched` if a loan was used, and else nothing. What was found is cached under this."""
        if any(loan.used for loan in self.of_layers(diff_ids)):
            return self.vouched(diff_ids)
        return []

    def fetch(self, diff_ids: Iterable[str], digest: str, most_bytes: int) -> bool:
        """Get a blob from whichever loan of these layers has it, and return whether one did."""
        return any(loan.fetch(digest, most_bytes) for loan in self.of_layers(diff_ids))
