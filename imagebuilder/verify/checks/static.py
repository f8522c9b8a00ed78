"""Running every check that reads the image as data.

The checks of whether an image will work, by the names that findings and waivers use.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from imagebuilder.common.digests import digest_of
from imagebuilder.image.config import parse_config
from imagebuilder.image.image import Image
from imagebuilder.model import manifest
from imagebuilder.model.locked_target import LockedTarget
from imagebuilder.model.verdict import ComponentVerdict, Finding
from imagebuilder.store.store import Store
from imagebuilder.verify.analysis.barriers import find_barriers
from imagebuilder.verify.analysis.native import Native
from imagebuilder.verify.analysis.top_modules import top_modules
from imagebuilder.verify.checks.manifest import ImageManifest, read_manifest
from imagebuilder.verify.checks.results import BuiltPart, CheckResults
from imagebuilder.verify.checks.subject import Subject
from imagebuilder.verify.content import (
    compilers,
    credentials,
    cuda_driver,
    entrypoint,
    gpu_code,
    gpu_variables,
    jit_locks,
    loadability,
    machine,
    one_copy,
    permissions,
    requirements,
    shadowing,
    start_up,
    torch_build,
)
from imagebuilder.verify.identity import base, configuration, file_lists, files, versions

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


def run_static_checks(store: Store, image: Image, locked: LockedTarget) -> CheckResults:
    lock = locked.lock
    subject = Subject(image, lock, locked.target)
    claims = read_manifest(subject.view, lock)
    base_config = _base_config(store, subject, claims)
    components = versions.describe_components(subject, claims)
    findings = [
        *base.check(subject),
        *configuration.check(subject, base_config),
        *claims.problems,
        *versions.check(subject, claims, components),
        *file_lists.check(lock, claims),
    ]
    if base.has_locked_base(subject):
        proved = base_config is not None and digest_of(base_config) == lock.base.id
        base_env = parse_config(base_config).env if base_config and proved else image.config.env
        findings += files.check(subject, claims, dict(base_env))
    _assign_remaining_files(subject)
    content_checks = {"requirements": requirements.check, **CONTENT_CHECKS}
    for check in content_checks.values():
        findings += check(subject)
    built = [
        BuiltPart(name, part.key or "", part.artefact or "", part.listing.digest)
        for name, part in claims.parts.items()
        if file_lists.is_built(lock, name)
    ]
    others = [part for part in claims.parts if part not in lock.components]
    components += [
        ComponentVerdict(name=name, kind=name.rpartition(".")[2], sha256=claims.parts[name].listing.digest)
        for name in others
    ]
    waivable = ["overwrite", *content_checks, permissions.NAME]
    native = Native.of(subject)
    return CheckResults(
        [*IDENTITY_CHECKS, *waivable],
        waivable,
        components,
        findings,
        built,
        top_modules=top_modules(native),
        barriers=find_barriers(native),
        drivers=cuda_driver.image_drivers(subject),
    )


def _base_config(store: Store, subject: Subject, claims: ImageManifest) -> bytes | None:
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


CONTENT_CHECKS: dict[str, Callable[[Subject], Iterable[Finding]]] = {
    machine.NAME: machine.check,
    torch_build.NAME: torch_build.check,
    gpu_code.NAME: gpu_code.check,
    gpu_variables.NAME: gpu_variables.check,
    loadability.NAME: loadability.check,
    start_up.NAME: start_up.check,
    entrypoint.NAME: entrypoint.check,
    compilers.NAME: compilers.check,
    cuda_driver.NAME: cuda_driver.check,
    one_copy.NAME: one_copy.check,
    shadowing.NAME: shadowing.check,
    jit_locks.NAME: jit_locks.check,
    credentials.NAME: credentials.check,
}
