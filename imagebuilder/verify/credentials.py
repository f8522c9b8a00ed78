"""No credential is in the image's environment, labels or history. A finding says where one is, never what it is."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

from imagebuilder.image.entry import Kind
from imagebuilder.model.secrets import names_a_secret
from imagebuilder.model.verdict import Finding
from imagebuilder.verify.content.faults import some
from imagebuilder.verify.subject import Subject

NAME = "credentials"
_HINT = "revoke it, and pass it at run time or as a build secret; anyone who can pull the image can read it"
_SHORTEST = 6
_SHAPES = {
    "a Hugging Face token": r"\bhf_[A-Za-z0-9]{30,}",
    "a GitHub token": r"\b(gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,})",
    "a GitLab token": r"\bglpat-[\w-]{20,}",
    "an NGC key": r"\bnvapi-[\w-]{30,}",
    "a PyPI token": r"\bpypi-AgE[\w-]{30,}",
    "an AWS access key": r"\b(AKIA|ASIA)[A-Z0-9]{16}\b",
    "a private key": r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----",
    "a password in a URL": r"(?i)\bhttps?://([^/\s:@]{0,256}:[^/\s@$*<{][^/\s@]{0,512}|[\w-]{20,512})@",
    "an Authorization header": r"(?i)\bauthorization: *(bearer|basic|token) +[\w.+/=-]{8}",
    "a password on a command line": r"--(password|token|api-key)[ =]['\"]?[^\s$'\"<*/-][^\s'\"]{5}",
}
_ASSIGNMENT = re.compile(r"""(?<![\w.-])([A-Za-z_][\w-]{0,127})=["']?([^\s"';&]*)""")
_NOT_A_VALUE = re.compile(r"(?i)[$/<`~*]|\./|(false|true|none|null|empty|dummy|unused|disabled|enabled)\Z")
_FILES = (
    ".netrc",
    ".git-credentials",
    ".pypirc",
    ".aws/credentials",
    ".cache/huggingface/token",
    ".docker/config.json",
)


def check(subject: Subject) -> Iterator[Finding]:
    config = subject.image.config
    for place, pairs in (("variable", config.env), ("label", config.labels)):
        for name, value in pairs.items():
            if what := "a credential" if _is_secret(name, value) else next(_credentials_in(value), None):
                yield Finding(check=NAME, message=f"the {place} {name} holds {what}", hint=_HINT)
    steps = defaultdict(list)
    for number, command in enumerate(config.history, 1):
        for what in _credentials_in(command):
            steps[what].append(str(number))
    for what, numbers in steps.items():
        yield Finding(check=NAME, message=f"the image's history holds {what}, in step {some(numbers)}", hint=_HINT)
    yield from _files(subject)


def _is_secret(name: str, value: str) -> bool:
    # A signature is secret in a download's URL, but public where a build checks a download against it.
    is_secret_name = names_a_secret(name) and not name.upper().endswith(("SIG", "SIGNATURE"))
    return is_secret_name and len(value) >= _SHORTEST and not _NOT_A_VALUE.match(value)


def _credentials_in(text: str) -> Iterator[str]:
    named = [name for name, value in _ASSIGNMENT.findall(text) if _is_secret(name, value)]
    yield from (f"the value of {name}" for name in named)
    rest = _ASSIGNMENT.sub(lambda found: "" if found[1] in named else found[0], text)
    yield from (what for what, shape in _SHAPES.items() if re.search(shape, rest))


def _files(subject: Subject) -> Iterator[Finding]:
    """Their contents are never read, so they only warn."""
    view = subject.view
    for home in ("/root", *(f"/home/{name}" for name in view.listdir("/home"))):
        keys = [f".ssh/{name}" for name in view.listdir(f"{home}/.ssh") if re.fullmatch(r"id_\w+", name)]
        for path in (f"{home}/{name}" for name in (*_FILES, *keys)):
            if (entry := view.stat(path)) and entry.kind is Kind.FILE and entry.size:
                message = "usually holds a credential"
                yield Finding(check=NAME, severity="warning", message=message, path=path, hint=f"if it does, {_HINT}")
