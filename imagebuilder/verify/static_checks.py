"""Running every check that reads the image as data."""

from __future__ import annotations

from imagebuilder.image.config import parse_config
from imagebuilder.image.image import Image
from imagebuilder.model import manifest
from imagebuilder.model.digests import digest_of
from imagebuilder.model.lock import Lock
from imagebuilder.model.target import Target
from imagebuilder.model.verdict import ComponentVerdict
from imagebuilder.store.store import Store
from imagebuilder.verify import (
    base,
    closed_world,
    configuration,
    cuda_driver,
    listings,
    permissions,
    requirements,
    versions,
)
from imagebuilder.verify.claims import Claims, read_claims
from imagebuilder.verify.content.barriers import find_barriers
from imagebuilder.verify.content.native import Native
from imagebuilder.verify.content.top_modules import top_modules
from imagebuilder.verify.content_checks import CONTENT_CHECKS
from imagebuilder.verify.examination import BuiltPart, Examination
from imagebuilder.verify.subject import Subject

IDENTITY_CHECKS = (
    "platform",
    "base",
    "lock",
    "manifest",
    "version",
    "commit",
    "wheel",
    "artefact",
    "environment",
    "config",
    "files",
)


def examine(store: Store, image: Image, lock: Lock, target: Target | None) -> Examination:
    subject = Subject(image, lock, target)
    claims = read_claims(subject.view, lock)
    base_config = _base_config(store, subject, claims)
    components = versions.describe_components(subject, claims)
    findings = [
        *base.check(subject),
        *configuration.check(subject, base_config),
        *claims.problems,
        *versions.check(subject, claims, components),
        *listings.check(lock, claims),
    ]
    if base.has_locked_base(subject):
        proved = base_config is not None and digest_of(base_config) == lock.base.id
        base_env = parse_config(base_config).env if base_config and proved else image.config.env
        findings += closed_world.check(subject, claims, dict(base_env))
    _assign_remaining_files(subject)
    content_checks = {"requirements": requirements.check, **CONTENT_CHECKS}
    for check in content_checks.values():
        findings += check(subject)
    built = [
        BuiltPart(name, part.key or "", part.artefact or "", part.listing.digest)
        for name, part in claims.parts.items()
        if listings.is_built(lock, name)
    ]
    others = [part for part in claims.parts if part not in lock.components]
    components += [
        ComponentVerdict(name=name, kind=name.rpartition(".")[2], sha256=claims.parts[name].listing.digest)
        for name in others
    ]
    waivable = ["overwrite", *content_checks, permissions.NAME]
    native = Native.of(subject)
    return Examination(
        [*IDENTITY_CHECKS, *waivable],
        waivable,
        components,
        findings,
        built,
        top_modules=top_modules(native),
        barriers=find_barriers(native),
        drivers=cuda_driver.image_drivers(subject),
    )


def _base_config(store: Store, subject: Subject, claims: Claims) -> bytes | None:
    base_id = str(subject.lock.base.id)
    if not subject.lock.prebuilt:
        return claims.files.get(manifest.BASE_CONFIG)
    return store.read(base_id, "the adopted image's config") if store.has(base_id) else None


def _assign_remaining_files(subject: Subject) -> None:
    """For what the base holds, or a manifest does not list, go by RECORD."""
    installed = subject.python.distributions if subject.python else {}
    for name, pin in subject.lock.installed().items():
        if name not in subject.component_files:
            claimed = installed[pin.distribution].files if pin.distribution in installed else {}
            subject.component_files[name] = [path for path in claimed if path in subject.view.entries]
