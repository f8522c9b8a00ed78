"""Versions that were counted on from a tag so far back that they say little about the code.

A fork takes its upstream's commits and not their tags, so git calls vLLM 0.27 there 0.16.0rc2.dev5220.
"""

from __future__ import annotations

import re

MARK = "guess"
"""Starts the local part, so that the doubt goes wherever the version is copied."""
MAX_COMMITS = 500
MAX_DAYS = 60

# A longer number is a date.
_COUNTED = re.compile(r"(?P<release>[^+]+)\.dev(?P<commits>\d{1,6})(\+g[0-9a-f]+)?")
_WITH_NO_TAG = "0.1"


def is_guess(version: str) -> bool:
    """Return whether a version that tags gave is a guess.

    One in a stored lock or result may lack the mark, and then its count of commits tells.
    """
    if version.partition("+")[2].partition(".")[0] == MARK:
        return True
    counted = _COUNTED.fullmatch(version)
    if counted is None:
        return False
    return int(counted["commits"]) > MAX_COMMITS or counted["release"] == _WITH_NO_TAG
