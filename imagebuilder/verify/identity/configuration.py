"""Checks that the image's config is the base's with the lock's changes, and no others."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

from imagebuilder.common.credentials import shown_value
from imagebuilder.common.digests import digest_of
from imagebuilder.image.config import ImageConfig, parse_config
from imagebuilder.model import manifest
from imagebuilder.model.image_config import environment, runtime_config
from imagebuilder.model.labels import LOCK_LABEL
from imagebuilder.model.lock import Lock
from imagebuilder.model.verdict import Finding
from imagebuilder.verify.checks.subject import Subject

# Traces of the container that `docker commit` or an old builder used. No new container takes them over.
_NOT_INHERITED = ("Hostname", "Domainname", "Image", "AttachStdin", "AttachStdout", "AttachStderr", "Tty", "OpenStdin")
_COMPARED_APART = (*_NOT_INHERITED, "StdinOnce", "ArgsEscaped", "Env", "Labels")


def check(subject: Subject, base_config: bytes | None) -> Iterator[Finding]:
    """Yield a finding for each variable, label and setting that is not what the lock gives."""
    lock = subject.lock
    found = subject.image.config
    if base_config is None:
        return  # Reported as a missing file, or as another image than the prebuilt one.
    if digest_of(base_config) != lock.base.id:
        yield Finding(
            check="base",
            path=manifest.BASE_CONFIG,
            message="is not the config of the locked base",
            expected=lock.base.id,
            found=digest_of(base_config),
        )
        return
    base = parse_config(base_config)
    if lock.prebuilt:
        expected = base.runtime
        yield from _differences("environment", "the variable", base.env, found.env)
    else:
        expected = runtime_config(lock, base.runtime, base.env)
        yield from _differences("environment", "the variable", environment(lock, base.env), found.env)
        yield from _ambiguous_variables(found)
        yield from _lock_label(lock, found)
    # The lock's label has a finding of its own.
    expected_labels = {**(expected.get("Labels") or {}), LOCK_LABEL: ""}
    found_labels = {**found.labels, LOCK_LABEL: ""}
    yield from _differences("config", "the label", expected_labels, found_labels)
    yield from _differences("config", "the setting", _settings(expected), _settings(found.runtime))


def _ambiguous_variables(config: ImageConfig) -> Iterator[Finding]:
    """Runtimes disagree on which of two values wins."""
    for entry in config.runtime.get("Env") or ():
        name, equals, value = str(entry).partition("=")
        if not equals or config.env.get(name) != value:
            yield Finding(check="environment", message=f"the variable {name} is set twice, or has no value")


def _lock_label(lock: Lock, config: ImageConfig) -> Iterator[Finding]:
    if config.labels.get(LOCK_LABEL) != lock.digest:
        yield Finding(
            check="lock",
            message="the image was built from another lock",
            expected=lock.digest,
            found=config.labels.get(LOCK_LABEL, "no label"),
            hint=f"run `imagebuilder build {lock.target}`, or name the image's own lock with --lock",
        )


def _settings(runtime: Mapping[str, Any]) -> dict[str, str]:
    """Return the other settings as JSON. An empty one counts as not set."""
    settings = {}
    for key, value in runtime.items():
        if value and key not in _COMPARED_APART:
            settings[key] = json.dumps(value, sort_keys=True)
    return settings


def _differences(
    check_name: str, noun: str, expected: Mapping[str, str], found: Mapping[str, str]
) -> Iterator[Finding]:
    for name in sorted(expected.keys() | found.keys()):
        if expected.get(name) == found.get(name):
            continue
        if name not in expected:
            change = "was added"
        elif name not in found:
            change = "was removed"
        else:
            change = "was changed"
        yield Finding(
            check=check_name,
            message=f"{noun} {name} {change}",
            expected=_shown(name, expected.get(name)),
            found=_shown(name, found.get(name)),
        )


def _shown(name: str, value: str | None) -> str:
    if value is None:
        return "not set"
    return shown_value(name, value)
