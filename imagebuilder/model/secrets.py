"""Keeping credentials out of locks, logs, labels and results."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterable

_SECRET_NAME = re.compile(
    r"(^|[_-])(TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|SIGNATURE|SIG|API_?KEY|ACCESS_?KEY|PRIVATE_?KEY|SECRET_KEY)$",
    re.IGNORECASE,
)
# The user name in ssh://git@host is an address, so outside HTTP it takes a password. An image's digest is no host.
_USER_INFO = re.compile(r"(?i)(\bhttps?://|://(?=[^/\s@:]*:))[^/\s]+@(?!sha256:)")
# A password with a slash in it makes the URL invalid, and so is sure to be quoted in an error.
_UNESCAPED_PASSWORD = re.compile(r"(?i)\b(https?://)[\w.%+-]+:(?![\d$<{*])[^\s@]{1,512}@")
_QUERY_PARAMETER = re.compile(r"(?<=[?&])([\w-]+)=[^&#\s'\"]+")
_SHORTEST_SECRET = 8


@functools.lru_cache(maxsize=1024)  # `redact` asks about the whole environment for each line.
def names_a_secret(name: str) -> bool:
    """Whether a variable or query parameter of this name holds a credential."""
    return _SECRET_NAME.search(name) is not None


def values_of_secrets(names: Iterable[str]) -> list[str]:
    """Those of our environment that are long enough to be told from other text, the longest first."""
    values = (os.environ.get(str(name), "") for name in names)
    return sorted((value for value in values if len(value) >= _SHORTEST_SECRET), key=len, reverse=True)


def without_credentials(url: str) -> str:
    """The URL as it may be recorded."""
    address, _, query = _USER_INFO.sub(r"\1", url).partition("?")
    kept = [part for part in query.split("&") if part and not names_a_secret(part.partition("=")[0])]
    return f"{address}?{'&'.join(kept)}" if kept else address


def without_login(reference: str) -> str:
    """An image reference or a registry, as it may be shown though someone has put `user:token@` in front."""
    return re.sub(r"(?is)^(\w+://)?.*@(?!sha\d+:)", r"\1***@", reference)


def redact(text: str) -> str:
    """The text as it may be shown or logged: no credential from a URL or from our environment."""
    if "@" in text:
        text = _UNESCAPED_PASSWORD.sub(r"\1***@", _USER_INFO.sub(r"\1***@", text))
    text = _QUERY_PARAMETER.sub(lambda found: f"{found[1]}=***" if names_a_secret(found[1]) else found[0], text)
    for name in os.environ:
        if names_a_secret(name) and len(os.environ[name]) >= _SHORTEST_SECRET:
            text = text.replace(os.environ[name], "***")
    return text
