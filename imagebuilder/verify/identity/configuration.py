"""The image's config is the base's with the lock's changes, and no others."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

from imagebuilder.common.credentials import shown_value
from imagebuilder.common.digests import digest_of
from imagebuilder.image.config import parse_config
from imagebuilder.model import manifest
from imagebuilder.model.image_config import environment, runtime_config
from imagebuilder.model.labels import LOCK_LABEL
from imagebuilder.model.verdict import Finding
from imagebuilder.verify.checks.subject import Subject

# Traces of the container that `docker commit` or an old builder used. No new container takes them over.
_NOT_INHERITED = ("Hostname", "Domainname", "Image", "AttachStdin", "AttachStdout", "AttachStderr", "Tty", "OpenStdin")
_COMPARED_APART = (*_NOT_INHERITED, "StdinOnce", "ArgsEscaped", "Env", "Labels")


def check(subject: Subject, base_config: bytes | None) -> Iterator[Finding]:
    lock, found = subject.lock, subject.image.config
    if base_config is None:
        return  # reported as a missing file, or as another image than the adopted one
    if digest_of(base_config) != lock.base.id:
        message = "is not the config of the locked base"
        yield Finding(
            check="base",
            path=manifest.BASE_CONFIG,
            message=message,
            expected=lock.base.id,
            found=digest_of(base_config),
        )
        return
    base = parse_config(base_config)
    expected = base.runtime if lock.prebuilt else runtime_config(lock, base.runtime, base.env)
    yield from _differences(
        "environment", "the variable", base.env if lock.prebuilt else environment(lock, base.env), found.env
    )
    # Runtimes disagree on which of two values wins.
    for entry in () if lock.prebuilt else found.runtime.get("Env") or ():
        name, equals, value = str(entry).partition("=")
        if not equals or found.env.get(name) != value:
            yield Finding(check="environment", message=f"the variable {name} is set twice, or has no value")
    labels = dict(expected.get("Labels") or {})
    if not lock.prebuilt and found.labels.get(LOCK_LABEL) != lock.digest:
        yield Finding(
            check="lock",
            message="the image was built from another lock",
            expected=lock.digest,
            found=found.labels.get(LOCK_LABEL, "no label"),
            hint=f"run `imagebuilder build {lock.target}`, or name the image's own lock with --lock",
        )
    yield from _differences("config", "the label", labels | {LOCK_LABEL: ""}, {**found.labels, LOCK_LABEL: ""})
    yield from _differences("config", "the setting", _settings(expected), _settings(found.runtime))


def _settings(runtime: Mapping[str, Any]) -> dict[str, str]:
    return {
        key: json.dumps(value, sort_keys=True) for key, value in runtime.items() if value and key not in _COMPARED_APART
    }


def _differences(
    check_name: str, noun: str, expected: Mapping[str, str], found: Mapping[str, str]
) -> Iterator[Finding]:
    def shown(name: str, value: str | None) -> str:
        return "not set" if value is None else shown_value(name, value)

    for name in sorted(expected.keys() | found.keys()):
        if expected.get(name) != found.get(name):
            change = "was added" if name not in expected else "was removed" if name not in found else "was changed"
            yield Finding(
                check=check_name,
                message=f"{noun} {name} {change}",
                expected=shown(name, expected.get(name)),
                found=shown(name, found.get(name)),
            )
