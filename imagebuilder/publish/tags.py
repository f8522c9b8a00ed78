"""A target's repository, and the tags in it that move."""

from __future__ import annotations

import re

from imagebuilder.image import oci
from imagebuilder.image.engine_source import intact_blob
from imagebuilder.model.errors import BadInput, NotFound
from imagebuilder.model.labels import is_immutable_tag
from imagebuilder.model.reference import Reference
from imagebuilder.model.secrets import without_login
from imagebuilder.store.store import Store
from imagebuilder.tools.registry import AgainstPolicy, Registry
from imagebuilder.tools.registry_writer import RegistryWriter

_TAGGED = "tagged"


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


def move_tag(store: Store, image: Reference, tag: str) -> None:
    """Point a tag of the image's repository at its digest, in one request, and confirm it."""
    assert image.digest
    require_movable(tag)
    registry, name = RegistryWriter(image), f"{image.name}:{tag}"
    # A registry may withhold an image that is unsigned, so `push` keeps the manifest.
    manifest = intact_blob(store, image.digest) or registry.manifest(image.digest).body
    try:
        registry.put_manifest(manifest, oci.media_type_of(manifest), tag)
    except AgainstPolicy:
        # A tag that can be neither read nor moved is still where this machine put it.
        if store.recall(_TAGGED, name, str) != image.digest or not registry.withholds(tag):
            raise
    store.remember(_TAGGED, name, image.digest)
