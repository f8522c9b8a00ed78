"""What is known of one pin that is behind."""

from __future__ import annotations

import msgspec

from imagebuilder.lock.commit_ranges import CommitRange


class Newer(msgspec.Struct, kw_only=True):
    """A pin, and the newest that its upstream has."""

    name: str
    locked: str
    newest: str
    allowed: bool
    """Whether the target lets `lock --update` take it. Other packages' requirements may still stand in the way."""
    commits: CommitRange | None = None
    hold: str | None = None
    """The target's reason for holding it."""
