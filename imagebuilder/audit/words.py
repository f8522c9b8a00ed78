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
# Inside a token, ASCII is moved into the private-use area, so that the shell sees nothing special.
_HIDE = {code: 0xE100 + code for code in range(128)}
_SHOW = {hidden: code for code, hidden in _HIDE.items()}
_TOKEN = re.compile(f"{OPEN}([^{CLOSE}]*){CLOSE}")
_LONGEST_KEPT = 300
_LONGEST_SHOWN = 48


class Word(NamedTuple):
    """One shell word or YAML value, which may hold tokens for unknown parts."""

    text: str
    place: Place
    """Where the value is written: for a word that is just one variable, where that gets its value."""
    via: tuple[tuple[str, Place], ...] = ()
    """The variables that went into it, outermost first, and where each is set."""
    script: str | None = None
    """The text with its line continuations, if it had any, to keep lines exact when it is run as shell."""

    @property
    def known(self) -> bool:
        """Whether the files determine all of it."""
        return OPEN not in self.text

    @property
    def shown(self) -> str:
        """The text as a message shows it."""
        return shown(self.text)

    @property
    def sources(self) -> list[Place]:
        """Where the variables that went into it are set."""
        return [place for _, place in self.via]

    def with_text(self, text: str) -> Word:
        """Return a word with other text and the same origin."""
        return Word(text, self.place, self.via)


@lru_cache(maxsize=4096)
def unknown(source: str) -> str:
    """Return the token that stands for the unknown value of this shell text."""
    return OPEN + source[:_LONGEST_KEPT].translate(_HIDE) + CLOSE


def spelled_out(text: str) -> str:
    """Replace each token by the shell that it stands for."""
    if OPEN not in text:
        return text
    return _TOKEN.sub(r"\1", text).translate(_SHOW)


def shown(text: str) -> str:
    """Replace each token by the shell that it stands for, shortened for a message."""
    if OPEN not in text:
        return text
    return _TOKEN.sub(_shortened, text)


def _shortened(token: re.Match[str]) -> str:
    source = " ".join(token[1].translate(_SHOW).split())
    if len(source) <= _LONGEST_SHOWN:
        return source
    return f"{source.split()[0][:_LONGEST_SHOWN]} …)"


def known_tail(text: str) -> str:
    """Return what follows the last unknown part."""
    return text.rpartition(CLOSE)[2]


def wholly_unknown(text: str) -> bool:
    """Return whether the text is made of tokens alone."""
    return OPEN in text and not _TOKEN.sub("", text)
