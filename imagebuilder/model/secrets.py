"""Keeping credentials out of locks, logs, labels and results. credentials.py says what one is."""

from __future__ import annotations

import os
import re

from imagebuilder.model.credentials import (
    credentials_in,
    is_given_to_a_secret_name,
    is_hidden,
    names_a_secret,
    names_a_secret_parameter,
)
from imagebuilder.model.declared_secrets import DISTINCT, hide

# The user name in ssh://git@host is an address, so outside HTTP it takes a password. An image's digest is no host.
_USER_INFO = re.compile(r"(?i)(\bhttps?://|://(?=[^/\s@:]*:))[^/\s]+@(?!sha256:)")
# A password with a slash in it makes the URL invalid, and so is sure to be quoted in an error.
_UNESCAPED_PASSWORD = re.compile(r"(?i)\b(https?://)[\w.%+-]+:(?![\d$<{*])[^\s@]{1,512}@")


def without_credentials(url: str) -> str:
    """The URL as it may be recorded."""
    address, _, query = _USER_INFO.sub(r"\1", url).partition("?")
    kept = [part for part in query.split("&") if part and not names_a_secret_parameter(part.partition("=")[0])]
    return f"{address}?{'&'.join(kept)}" if kept else address


def without_login(reference: str) -> str:
    """An image reference or a registry, as it may be shown though someone has put `user:token@` in front."""
    return re.sub(r"(?is)^(\w+://)?.*@(?!sha\d+:)", r"\1***@", reference)


def redact(text: str) -> str:
    """The text as it may be shown or logged, with `***` for each credential and each declared secret."""
    return redact_credentials(hide(text, DISTINCT))


def redact_credentials(text: str) -> str:
    """The text with `***` for what is known by its name or its shape."""
    if "@" in text:  # Any login goes, since a short name may be a token too.
        text = _UNESCAPED_PASSWORD.sub(r"\1***@", _USER_INFO.sub(r"\1***@", text))
    text = without_our_credentials(text)
    pieces, position = [], 0
    for found in credentials_in(text):
        pieces += [text[position : found.start], "***"]
        position = found.end
    return "".join(pieces) + text[position:]


def without_our_credentials(text: str) -> str:
    """The text with `***` for those that our own environment holds, wherever they stand."""
    for name in os.environ:
        if names_a_secret(name) and is_given_to_a_secret_name(name, os.environ[name]):
            text = text.replace(os.environ[name], "***")
    return text


def shown_value(name: str, value: str) -> str:
    """A variable's, label's or setting's value, as it may be printed."""
    shown = redact(value)
    return "***" if is_hidden(name, shown) else shown
