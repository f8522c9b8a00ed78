"""Recognising a credential in an image's config, so that what `verify` reports as one is never shown either."""

from __future__ import annotations

import re
from collections.abc import Iterator

from imagebuilder.model.secrets import names_a_secret, redact

_SHORTEST = 6
# Clients insist on a key that a local server never looks at, and people make one up of words such as these.
_PLACEHOLDER = r"([a-z]+[_-])*(dummy|fake|placeholder|unused|not?[_-](needed|required|used|key))([_-][a-z]+)*(?![\w-])"
_NOT_SECRET = re.compile(rf"(?i){_PLACEHOLDER}|\d+\.\d+")
UNMISTAKABLE_SHAPES = {
    "a Hugging Face token": r"\bhf_[A-Za-z0-9]{30,}",
    "a GitHub token": r"\b(gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,})",
    "a GitLab token": r"\bglpat-[\w-]{20,}",
    "an NGC key": r"\bnvapi-[\w-]{30,}",
    "a PyPI token": r"\bpypi-AgE[\w-]{30,}",
    "an AWS access key": r"\b(AKIA|ASIA)[A-Z0-9]{16}\b",
    "a private key": r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----",
    "an Authorization header": rf"(?i)\bauthorization: *(bearer|basic|token) +(?!{_PLACEHOLDER})[\w.+/=-]{{8}}",
}
_SHAPES = {
    **UNMISTAKABLE_SHAPES,
    "a password in a URL": r"(?i)\bhttps?://([^/\s:@]{0,256}:[^/\s@$*<{][^/\s@]{0,512}|[\w-]{20,512})@",
    "a password on a command line": r"--(password|token|api-key)[ =]['\"]?[^\s$'\"<*/-][^\s'\"]{5}",
}
_ASSIGNMENT = re.compile(r"""(?<![\w.-])([A-Za-z_][\w-]{0,127})=["']?([^\s"';&]*)""")
_NOT_A_VALUE = re.compile(r"(?i)[$/<`~*]|\./|(false|true|none|null|empty|dummy|unused|disabled|enabled)\Z")


def is_placeholder(value: str) -> bool:
    return _NOT_SECRET.fullmatch(value) is not None


def is_secret(name: str, value: str) -> bool:
    # A signature is secret in a download's URL, but public where a build checks a download against it.
    is_secret_name = names_a_secret(name) and not name.upper().endswith(("SIG", "SIGNATURE"))
    return is_secret_name and len(value) >= _SHORTEST and not (_NOT_A_VALUE.match(value) or is_placeholder(value))


def credentials_in(text: str) -> Iterator[str]:
    """What each one is, never its value."""
    named = [name for name, value in _ASSIGNMENT.findall(text) if is_secret(name, value)]
    yield from (f"the value of {name}" for name in named)
    rest = _ASSIGNMENT.sub(lambda found: "" if found[1] in named else found[0], text)
    yield from (what for what, shape in _SHAPES.items() if re.search(shape, rest))


def shown_value(name: str, value: str) -> str:
    """A variable's, label's or setting's value, as it may be printed. A command may be a JSON list."""
    shown = redact(value)
    texts = (shown, re.sub(r'",\s*"', " ", shown))
    is_hidden = names_a_secret(name) or any(any(credentials_in(text)) for text in texts)
    return "***" if value and is_hidden else shown
