"""Checks that no credential is in the image's environment, labels, history or well-known files.

A finding says where one is, never what it is.
"""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator

from imagebuilder.common.credential_files import BELOW_A_HOME, FILES_IN_A_HOME, HOST_KEY, USER_KEY
from imagebuilder.common.credentials import credential_in, credentials_in
from imagebuilder.common.digests import digest_of
from imagebuilder.image.config import ImageConfig, parse_config
from imagebuilder.image.index.entry import Kind
from imagebuilder.model.manifest import BASE_CONFIG
from imagebuilder.model.verdict import Finding
from imagebuilder.verify.checks.faults import some
from imagebuilder.verify.checks.subject import Subject

NAME = "credentials"
_HINT = "revoke it, and pass it at run time or as a build secret; anyone who can pull the image can read it"


def check(subject: Subject) -> Iterator[Finding]:
    """Yield a finding for each place that holds a credential, or usually does."""
    in_the_image = list(_in_variables_and_labels(subject.image.config))
    for message in in_the_image:
        yield Finding(check=NAME, message=message, hint=_HINT)
    yield from _in_the_bases_config(subject, in_the_image)
    yield from _in_history(subject)
    yield from _in_files(subject)


def _in_the_bases_config(subject: Subject, reported: list[str]) -> Iterator[Finding]:
    """The image carries a copy of it, so a variable that the target drops or replaces is still published."""
    copy = subject.view.read(BASE_CONFIG)
    if copy is None or digest_of(copy) != subject.lock.base.id:  # The checks of identity refuse that.
        return
    for message in _in_variables_and_labels(parse_config(copy)):
        if message not in reported:
            hint = f"take it out of the base, as `unset-env` leaves it in this file; {_HINT}"
            yield Finding(check=NAME, path=BASE_CONFIG, message=f"in the base's config, {message}", hint=hint)


def _in_variables_and_labels(config: ImageConfig) -> Iterator[str]:
    for place, pairs in (("variable", config.env), ("label", config.labels)):
        for name, value in pairs.items():
            if what := credential_in(name, value):
                yield f"the {place} {name} holds {what}"


def _in_history(subject: Subject) -> Iterator[Finding]:
    steps = defaultdict(list)
    for number, command in enumerate(subject.image.config.history, 1):
        for what in dict.fromkeys(found.what for found in credentials_in(command)):
            steps[what].append(str(number))
    for what, numbers in steps.items():
        message = f"the image's history holds {what}, in step {some(numbers)}"
        yield Finding(check=NAME, message=message, hint=_HINT)


def _in_files(subject: Subject) -> Iterator[Finding]:
    """Go by the files' names: their contents are never read.

    A file that the lock added fails, or `push` would publish it. One of the base only warns.
    """
    view, message = subject.view, "usually holds a credential"
    for path in dict.fromkeys([*_places_in_the_image(subject), *_places_in_added_layers(subject)]):
        part = subject.added_files.get(path) or subject.added_files.get(view.resolve(path))
        entry = view.stat(path)
        if part:
            hint = f"keep it out of what {part} installs, or waive this if it holds none. If it does, {_HINT}"
            yield Finding(check=NAME, component=part, path=path, message=message, hint=hint)
        elif entry and entry.kind is Kind.FILE and entry.size:
            hint = f"if it does, {_HINT}"
            yield Finding(check=NAME, severity="warning", path=path, message=message, hint=hint)


def _places_in_the_image(subject: Subject) -> Iterator[str]:
    """Yield the paths where programs look for credentials. They may be links, or not exist."""
    view = subject.view

    def named(folder: str, pattern: str) -> list[str]:
        return [f"{folder}/{name}" for name in view.listdir(folder) if re.fullmatch(pattern, name)]

    for home in ("/root", *named("/home", "(?s).+"), _configured_home(subject)):
        yield from (f"{home}/{name}" for name in FILES_IN_A_HOME)
        yield from named(f"{home}/.ssh", USER_KEY)
    yield from named("/etc/ssh", HOST_KEY)


def _places_in_added_layers(subject: Subject) -> Iterator[str]:
    """Yield such paths among the files that the lock added, even if a later layer hides them."""
    home = f"/root|/home/[^/]+|{re.escape(_configured_home(subject))}"
    place = re.compile(f"({home})/({BELOW_A_HOME})|/etc/ssh/{HOST_KEY}")
    return filter(place.fullmatch, subject.added_files)


def _configured_home(subject: Subject) -> str:
    """Return the image's HOME, with no slash at its end."""
    home = subject.image.config.env.get("HOME") or "/root"
    return posixpath.join("/", home).rstrip("/")
