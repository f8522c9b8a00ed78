"""A value as far as the files determine it, and where it was written.

A part that only run time knows stays in the text as a token of private-use characters. It is one shell word, so it
survives `bash -c "…"`, and it equals itself, so `git clone URL "$DIR"` and `cd "$DIR"` still meet.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from imagebuilder.audit.findings import Place

OPEN, CLOSE = "\ue000", "\ue001"
_HIDE = {code: 0xE100 + code for code in range(128)}
_SHOW = {hidden: code for code, hidden in _HIDE.items()}
_TOKEN = re.compile(f"{OPEN}([^{CLOSE}]*){CLOSE}")
_LONGEST_KEPT = 300
_LONGEST_SHOWN = 48


class Word(NamedTuple):
    text: str
    place: Place
    """Where the value is written: for a word that is just one variable, where that gets its value."""
    via: tuple[tuple[str, Place], ...] = ()
    """The variables that went into it, outermost first, and where each is set."""
    script: str | None = None
    """The text with its line continuations, if it had any, to keep lines exact when it is run as shell."""

    @property
    def known(self) -> bool:
        return OPEN not in self.text

    @property
    def shown(self) -> str:
        return shown(self.text)

    @property
    def sources(self) -> list[Place]:
        return [place for _, place in self.via]

    def with_text(self, text: str) -> Word:
        return Word(text, self.place, self.via)


@lru_cache(maxsize=4096)
def unknown(source: str) -> str:
    """The token for the value of this piece of shell."""
    return OPEN + source[:_LONGEST_KEPT].translate(_HIDE) + CLOSE


def spelled_out(text: str) -> str:
    """The text with each token replaced by the shell that it stands for."""
    return _TOKEN.sub(r"\1", text).translate(_SHOW) if OPEN in text else text


def shown(text: str) -> str:
    return _TOKEN.sub(_shortened, text) if OPEN in text else text


def _shortened(token: re.Match[str]) -> str:
    source = " ".join(token[1].translate(_SHOW).split())
    return source if len(source) <= _LONGEST_SHOWN else f"{source.split()[0][:_LONGEST_SHOWN]} …)"


def known_tail(text: str) -> str:
    """What follows the last unknown part."""
    return text.rpartition(CLOSE)[2]


def wholly_unknown(text: str) -> bool:
    return OPEN in text and not _TOKEN.sub("", text)
