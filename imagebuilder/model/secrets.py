"""Keeping credentials out of locks, logs, labels and results."""

from __future__ import annotations

import os
import re

_SECRET_NAME = re.compile(
    r"(^|[_-])(TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|SIGNATURE|SIG|API_?KEY|ACCESS_?KEY|PRIVATE_?KEY|SECRET_KEY)$",
    re.IGNORECASE,
)
# The user name in ssh://git@host is an address, not a credential, so only HTTP is matched.
_USER_INFO = re.compile(r"(?i)\b(https?://)[^/\s]+@")
_QUERY_PARAMETER = re.compile(r"(?<=[?&])([\w-]+)=[^&#\s'\"]+")
_SHORTEST_SECRET = 8


def names_a_secret(name: str) -> bool:
    """Whether a variable or query parameter of this name holds a credential."""
    return _SECRET_NAME.search(name) is not None


def without_credentials(url: str) -> str:
    """The URL as it may be recorded."""
    address, _, query = _USER_INFO.sub(r"\1", url).partition("?")
    kept = [part for part in query.split("&") if part and not names_a_secret(part.partition("=")[0])]
    return f"{address}?{'&'.join(kept)}" if kept else address


def redact(text: str) -> str:
    """The text as it may be shown or logged: no credential from a URL or from our environment."""
    text = _USER_INFO.sub(r"\1***@", text)
    text = _QUERY_PARAMETER.sub(lambda found: f"{found[1]}=***" if names_a_secret(found[1]) else found[0], text)
    for name in os.environ:
        if names_a_secret(name) and len(os.environ[name]) >= _SHORTEST_SECRET:
            text = text.replace(os.environ[name], "***")
    return text
