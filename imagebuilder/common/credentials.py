"""Recognising credentials, and keeping them out of locks, logs, labels and results.

Everything that refuses, reports or hides a credential asks here. It is one of three things: text in
the shape of a well-known token, the login in a URL, or the value given to a name such as HF_TOKEN
or --api-key, unless that value is made up or only says where the real one is.
"""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from imagebuilder.common.declared_secrets import DISTINCT, hide

SHORTEST = 6
"""A shorter value cannot be told from a setting such as `0` or `auto`, or from the text around it."""

# Names in a URL's query. What they match is left out of locks, so a change here would move checksums.
_PARAMETER_NAME = re.compile(
    r"(^|[_-])(TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|SIGNATURE|SIG|API_?KEY|ACCESS_?KEY|PRIVATE_?KEY|SECRET_KEY)$",
    re.IGNORECASE,
)
_LOGIN_NAME = re.compile(
    r"(?i)(^|[_.-])(secret|password|passwd|credentials?|authorization|(api|access|private|secret)[_-]?key"
    r"|(hf|hub|auth|access|api|bearer|refresh|session|secret|git|github|gitlab|gh|ngc)[_-]?token)$"
)
_TOKEN_NAME = re.compile(r"(?i)(^|[_.-])token$")
_MODEL_TOKEN_NAME = re.compile(
    r"(?i)(^|[_.-])(bos|eos|eot|pad|unk|sep|cls|mask|stop|start|end|image|video|audio|special"
    r"|first|last|next|new|per|max|min|num)[_-]token$"
)

# Clients insist on a key that a local server never looks at, and people make one up of words such as these.
_MADE_UP = r"([a-z]+[_-]){0,8}(dummy|fake|placeholder|unused|example|your|not?[_-](needed|required|used|key))[a-z_-]*"
_NO_CREDENTIAL = re.compile(
    rf"(?i:{_MADE_UP}|true|false|none|null|empty|disabled|enabled|(\w+[_-])?(x{{3,}}|\.{{3}}|…))"
    r"|token-abc123|sk-1234"  # The examples of vLLM's and LiteLLM's manuals.
    r"|[01]|\d+\.\d+|\*+|<.*>|\[[A-Za-z]+\]"
    r"|(\$[{(A-Z_]|`|~/|\.\.?/).*"
    r"|/(?!(?=.*[A-Z])[A-Za-z0-9/+]{39}\Z).*",  # A path, but for the AWS keys that happen to start like one.
    re.DOTALL,
)
# In a script, `$name`, `args.key`, `keys[0]`, `read(…)` and `hf_token` only say where a value comes from.
_CODE = re.compile(r"[$<{(\[%\\*-]|[A-Za-z_]{1,64}\.[A-Za-z_]{1,64}\b|[\w.]{1,64}[(\[]|[a-z]+(_[a-z]+)+\W*\Z")

_SHAPES = {
    "a Hugging Face token": r"hf_[A-Za-z0-9]{30,}",
    "a GitHub token": r"gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}",
    "a GitLab token": r"glpat-[\w-]{20,}",
    "an NGC key": r"nvapi-[\w-]{30,}",
    "a PyPI token": r"pypi-AgE[\w-]{30,}",
    "a Docker Hub token": r"dckr_pat_[\w-]{20,}",
    "an API key": r"sk-(?:(?:proj|ant|svcacct)-[\w-]{30,}|[A-Za-z0-9]{32,})",
    "an AWS access key": r"(?:AKIA|ASIA)[A-Z0-9]{16}\b",
}
_SHAPE = re.compile(r"\b(?:" + "|".join(f"({shape})" for shape in _SHAPES.values()) + ")")
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?:[\w+/=\s]|\\n)*")
_HEADER = re.compile(
    r"""(?i)(?:\bauthorization["']?: *["']?(?:bearer|basic|token) +|\b(?:x-api-key|private-token): *)([\w.+/=-]+)"""
)
_URL_LOGIN = re.compile(r"(?i)://[^/\s:@]{0,256}:([^/\s]{1,512})@(?!sha256:)|\bhttps?://([\w-]{20,512})@")
_PARAMETER = re.compile(r"""[?&]([\w-]{1,128})=([^&#\s'"]+)""")
# Each looks ahead for its value, since that may hold the next one: `--env HF_TOKEN=…`.
_VALUE = r"""(?=\\?["']?([^\s"';&]{1,4096}))"""
_ASSIGNMENT = re.compile(rf"(?<![\w.${{?&-])(?:-D)?([A-Za-z_][\w.-]{{0,127}})={_VALUE}")
_OPTION = re.compile(rf"""(?<![\w-])(--[\w-]{{1,64}})(?:=|["'], *(?=["'])|[\s\\]+){_VALUE}""")
_MEMBER = re.compile(rf"""["']([\w-]{{1,64}})["']: *\[?(?=["']){_VALUE}""")
# A constant in a program, or a line of YAML, TOML or INI. Without quotes, a short or dotted value may be code.
_SETTING = re.compile(
    r"""(?m)^[ \t]*([\w.-]{1,128})[ \t]*[:=][ \t]*(?:["']([^\s"']{1,4096})["']|(?![a-z_]{1,64}\.)(\S{12,4096}))"""
)
_NETRC_PASSWORD = re.compile(r"\blogin\s+\S+\s+(password)\s+(\S+)")
# Most text has none of these, and a log has many lines.
_ANY_NAME = re.compile(r"token(?!s|iz)|secret|passw|credential|key")

# The user name in ssh://git@host is an address, so outside HTTP it takes a password. An image's digest is no host.
_USER_INFO = re.compile(r"(?i)(\bhttps?://|://(?=[^/\s@:]*:))[^/\s]+@(?!sha256:)")
# A password with a slash in it makes the URL invalid, and so is sure to be quoted in an error.
_UNESCAPED_PASSWORD = re.compile(r"(?i)\b(https?://)[\w.%+-]+:(?![\d$<{*])[^\s@]{1,512}@")


class Credential(NamedTuple):
    """Where a credential stands in a text, and what kind it is."""

    what: str
    """For a message. It never holds the value."""
    start: int
    end: int
    in_url: bool = False


@functools.lru_cache(maxsize=4096)  # `redact` asks about the whole environment for each line.
def names_a_secret(name: str) -> bool:
    """Return whether a variable, label, key or `--option` of this name is meant for a credential."""
    if _LOGIN_NAME.search(name):
        return True
    if name.startswith("--"):  # In the options of a model's server, a token is mostly a piece of text.
        return name == "--token"
    return bool(_TOKEN_NAME.search(name)) and not _MODEL_TOKEN_NAME.search(name)


def names_a_secret_parameter(name: str) -> bool:
    """Return whether a parameter in a URL's query is meant for a credential or a signature."""
    return _PARAMETER_NAME.search(name) is not None


def is_given_to_a_secret_name(name: str, value: str) -> bool:
    """Return whether the value is a credential by its name alone."""
    return len(value) >= SHORTEST and names_a_secret(name) and _may_be_real(value)


def credential_in(name: str, value: str) -> str | None:
    """Say what kind of credential a variable, label or option holds, if any."""
    if is_given_to_a_secret_name(name, value):
        return "a credential"
    return next((found.what for found in credentials_in(value)), None)


def is_hidden(name: str, value: str) -> bool:
    """Return whether a value must never be shown or recorded.

    That is a credential, or what may be one but is too short to be sure of.
    """
    if names_a_secret(name) and _may_be_real(value):
        return True
    return credential_in(name, value) is not None


def credentials_in(text: str) -> list[Credential]:
    """Find the credentials in any text, such as a script or a log's line.

    They come in order, and no two overlap.
    """
    return _merged([*_in_urls(text), *_by_name(text), *_by_shape(text)])


def credentials_in_file(text: str) -> list[Credential]:
    """Find the credentials in a program or a file of settings, where `API_KEY = "…"` is no prose."""
    return _merged([*credentials_in(text), *_in_settings(text)])


def _merged(candidates: list[Credential]) -> list[Credential]:
    kept: list[Credential] = []
    for found in sorted(candidates, key=lambda found: (found.start, -found.end)):
        if not kept or found.start >= kept[-1].end:
            kept.append(found)
        elif found.end > kept[-1].end:
            kept[-1] = kept[-1]._replace(end=found.end)
    return kept


def _may_be_real(value: str) -> bool:
    return bool(value) and not _NO_CREDENTIAL.fullmatch(value)


def _in_urls(text: str) -> Iterator[Credential]:
    if "@" in text:
        for login in _URL_LOGIN.finditer(text):
            group = login.lastindex or 1  # The password, or a token that stands alone.
            if _may_be_real(login[group]) and not login[group].startswith(("$", "{")):
                yield Credential("a password in a URL", *login.span(group), in_url=True)
    for parameter in _PARAMETER.finditer(text):
        name, value = parameter.groups()
        if names_a_secret_parameter(name) and _may_be_real(value) and not value.startswith(("$", "{")):
            yield Credential(f"the value of {name}", *parameter.span(2), in_url=True)


def _by_name(text: str) -> Iterator[Credential]:
    if not _ANY_NAME.search(text.lower()):
        return
    for form in (_ASSIGNMENT, _OPTION, _MEMBER):
        for found in form.finditer(text):
            name, value = found[1], found[2].rstrip(",)]}\\")
            if form is _MEMBER and name == "token":  # as in every answer with logprobs
                continue
            is_usage_line = value.isupper() and names_a_secret(value)  # --api-key API_KEY
            if is_given_to_a_secret_name(name, value) and not (_CODE.match(value) or is_usage_line):
                yield Credential(f"the value of {name}", found.start(2), found.start(2) + len(value))


def _in_settings(text: str) -> Iterator[Credential]:
    for form in (_SETTING, _NETRC_PASSWORD):
        for found in form.finditer(text):
            group = found.lastindex or 2  # The value, with or without quotes.
            if is_given_to_a_secret_name(found[1], found[group]) and not _CODE.match(found[group]):
                yield Credential(f"the value of {found[1]}", *found.span(group))


def _by_shape(text: str) -> Iterator[Credential]:
    for token in _SHAPE.finditer(text):
        if _may_be_real(token[0]):
            yield Credential(list(_SHAPES)[(token.lastindex or 1) - 1], *token.span())
    for key in _PRIVATE_KEY.finditer(text):
        yield Credential("a private key", key.start(), key.start() + len(key[0].rstrip()))
    for header in _HEADER.finditer(text):
        if is_given_to_a_secret_name("authorization", header[1]):
            yield Credential("an Authorization header", *header.span(1))


def without_credentials(url: str) -> str:
    """Return the URL as it may be recorded: without its login and its secret parameters."""
    address, _, query = _USER_INFO.sub(r"\1", url).partition("?")
    parameters = filter(None, query.split("&"))
    kept = [part for part in parameters if not names_a_secret_parameter(part.partition("=")[0])]
    if not kept:
        return address
    return f"{address}?{'&'.join(kept)}"


def without_login(reference: str) -> str:
    """Return an image reference or a registry with `***` for any `user:token@` in front."""
    return re.sub(r"(?is)^(\w+://)?.*@(?!sha\d+:)", r"\1***@", reference)


def redact(text: str) -> str:
    """Return the text as it may be shown, with `***` for each credential and declared secret."""
    return redact_credentials(hide(text, DISTINCT))


def redact_credentials(text: str) -> str:
    """Return the text with `***` for what is known by its name or its shape."""
    if "@" in text:  # Any login goes, since a short name may be a token too.
        text = _USER_INFO.sub(r"\1***@", text)
        text = _UNESCAPED_PASSWORD.sub(r"\1***@", text)
    text = without_our_credentials(text)
    parts = []
    position = 0
    for found in credentials_in(text):
        parts += [text[position : found.start], "***"]
        position = found.end
    return "".join(parts) + text[position:]


def without_our_credentials(text: str) -> str:
    """Return the text with `***` for each credential that our own environment holds."""
    for name in _secret_names(tuple(os.environb)):
        if is_given_to_a_secret_name(name, os.environ[name]):
            text = text.replace(os.environ[name], "***")
    return text


@functools.lru_cache(maxsize=1)
def _secret_names(names: tuple[bytes, ...]) -> list[str]:
    """Cached, since every text of a result is searched."""
    return list(filter(names_a_secret, map(os.fsdecode, names)))


def shown_value(name: str, value: str) -> str:
    """Return a variable's, label's or setting's value as it may be printed."""
    shown = redact(value)
    if is_hidden(name, shown):
        return "***"
    return shown
