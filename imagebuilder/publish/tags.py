"""A target's repository, and the tags in it that move."""

from __future__ import annotations

import re

from imagebuilder.model.errors import BadInput, NotFound
from imagebuilder.model.labels import is_immutable_tag
from imagebuilder.model.reference import Reference
from imagebuilder.model.secrets import without_login
from imagebuilder.tools.registry import Registry
from imagebuilder.tools.registry_writer import RegistryWriter


def repository_of(registry: str, target: str) -> Reference:
    """`registry` is a host with any folders below it, such as ghcr.io/team."""
    prefix = registry.strip().removeprefix("docker://").rstrip("/")
    host = prefix.partition("/")[0]
    hint = "give a host and any folders below it, with no scheme or tag: ghcr.io/team, docker.io/team, localhost:5000"
    try:
        repository = Reference.parse(f"{prefix}/{target}")
    except BadInput:
        raise BadInput(f"{without_login(registry)!r} is not a registry", hint=hint) from None
    # Docker reads a bare word as an account on Docker Hub, which is a bad place to publish to by mistake.
    if "." not in host and ":" not in host and host != "localhost":
        raise BadInput(f"{registry!r} names no registry's host", hint=hint)
    return repository


def require_movable(tag: str) -> None:
    if not re.fullmatch(r"\w[\w.-]{0,127}", tag, re.ASCII):
        raise BadInput(f"{tag!r} is not a tag", hint="use up to 128 letters, digits, dots, dashes and underscores")
    if is_immutable_tag(tag) or re.match(r"sha256-[0-9a-f]{64}", tag):
        raise BadInput(f"{tag} has the form of a tag that never moves", hint="choose another name")


def read_tag(repository: Reference, tag: str) -> Reference | None:
    """`name@digest`, or None if there is no such tag."""
    try:
        return repository.at(Registry(repository).manifest(tag).digest)
    except NotFound:
        return None


def move_tag(image: Reference, tag: str) -> None:
    """Point a tag of the image's repository at its digest, in one request, and confirm it."""
    assert image.digest
    require_movable(tag)
    registry = RegistryWriter(image)
    manifest, now = registry.manifest(image.digest), registry.find_manifest(tag)
    if now is None or now.digest != manifest.digest:
        registry.put_manifest(manifest.body, manifest.media_type, tag)
