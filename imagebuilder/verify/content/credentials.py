"""No credential is in the image's environment, labels or history. A finding says where one is, never what it is."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

from imagebuilder.common.credentials import credential_in, credentials_in
from imagebuilder.image.index.entry import Kind
from imagebuilder.model.verdict import Finding
from imagebuilder.verify.checks.faults import some
from imagebuilder.verify.checks.subject import Subject

NAME = "credentials"
_HINT = "revoke it, and pass it at run time or as a build secret; anyone who can pull the image can read it"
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
            if what := credential_in(name, value):
                yield Finding(check=NAME, message=f"the {place} {name} holds {what}", hint=_HINT)
    steps = defaultdict(list)
    for number, command in enumerate(config.history, 1):
        for what in dict.fromkeys(found.what for found in credentials_in(command)):
            steps[what].append(str(number))
    for what, numbers in steps.items():
        yield Finding(check=NAME, message=f"the image's history holds {what}, in step {some(numbers)}", hint=_HINT)
    yield from _files(subject)


def _files(subject: Subject) -> Iterator[Finding]:
    """Their contents are never read, so they only warn."""
    view = subject.view
    for home in ("/root", *(f"/home/{name}" for name in view.listdir("/home"))):
        keys = [f".ssh/{name}" for name in view.listdir(f"{home}/.ssh") if re.fullmatch(r"id_\w+", name)]
        for path in (f"{home}/{name}" for name in (*_FILES, *keys)):
            if (entry := view.stat(path)) and entry.kind is Kind.FILE and entry.size:
                message = "usually holds a credential"
                yield Finding(check=NAME, severity="warning", message=message, path=path, hint=f"if it does, {_HINT}")
