"""Runs every check that reads the image as data.

To add a check, write a module in verify/content/ and add one line for it to `_CONTENT_MODULES`.
The module needs a `NAME`, which findings and waivers use, and `check(subject)`, which yields
findings; content/machine.py is a short example. The check is then run, cached, named in the
verdict and open to waivers. Describe it for users in docs/checks.md.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable, Iterator

from imagebuilder.common.digests import digest_of
from imagebuilder.image.config import parse_config
from imagebuilder.image.image import Image
from imagebuilder.model.locked_target import LockedTarget
from imagebuilder.model.verdict import ComponentVerdict, Finding
from imagebuilder.store.store import Store
from imagebuilder.verify.analysis.barriers import find_barriers
from imagebuilder.verify.analysis.native import Native
from imagebuilder.verify.analysis.top_modules import top_modules
from imagebuilder.verify.checks.manifest import ImageManifest, read_manifest
from imagebuilder.verify.checks.results import BuiltPart, CheckResults
from imagebuilder.verify.checks.subject import Subject
from imagebuilder.verify.content import cuda_driver, permissions
from imagebuilder.verify.identity import base, configuration, file_lists, files, versions

# In the order of their findings. `permissions` depends on who asks, so verifier.py runs that one.
_CONTENT_MODULES = (
    "requirements",
    "machine",
    "torch_build",
    "gpu_code",
    "gpu_variables",
    "loadability",
    "start_up",
    "entrypoint",
    "compilers",
    "cuda_driver",
    "one_copy",
    "shadowing",
    "jit_locks",
    "credentials",
)
_modules = [importlib.import_module(f"imagebuilder.verify.content.{name}") for name in _CONTENT_MODULES]

CONTENT_CHECKS: dict[str, Callable[[Subject], Iterable[Finding]]] = {module.NAME: module.check for module in _modules}
"""The checks of whether an image will work, by name."""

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
"""The names of the checks of whether an image is the locked one. No waiver applies to them."""


def run_static_checks(store: Store, image: Image, locked: LockedTarget) -> CheckResults:
    """Compare an image with its lock, then check that it will work. Nothing in it is run."""
    subject = Subject(image, locked.lock, locked.target)
    image_manifest = read_manifest(subject.view, locked.lock)
    components = versions.describe_components(subject, image_manifest)
    findings = _check_identity(store, subject, image_manifest, components)
    other_parts = list(_other_parts(subject, image_manifest))
    built = list(_built_parts(subject, image_manifest))
    del image_manifest  # Its lists take a third of the memory, and the other checks do not read them.
    _assign_remaining_files(subject)
    for check in CONTENT_CHECKS.values():
        findings += check(subject)
    waivable = ["overwrite", *CONTENT_CHECKS, permissions.NAME]
    native = Native.of(subject)
    return CheckResults(
        checks=[*IDENTITY_CHECKS, *waivable],
        waivable=waivable,
        components=[*components, *other_parts],
        findings=findings,
        built=built,
        top_modules=top_modules(native),
        barriers=find_barriers(native),
        drivers=cuda_driver.image_drivers(subject),
    )


def _check_identity(
    store: Store, subject: Subject, image_manifest: ImageManifest, components: list[ComponentVerdict]
) -> list[Finding]:
    base_config = _base_config(store, subject, image_manifest)
    findings = [
        *base.check(subject),
        *configuration.check(subject, base_config),
        *image_manifest.problems,
        *versions.check(subject, image_manifest, components),
        *file_lists.check(subject.lock, image_manifest),
    ]
    # On another base, which has failed the image already, nothing says what its files should be.
    if base.has_locked_base(subject):
        findings += files.check(subject, image_manifest, _base_env(subject, base_config))
    return findings


def _base_config(store: Store, subject: Subject, image_manifest: ImageManifest) -> bytes | None:
    if not subject.lock.prebuilt:
        return image_manifest.base_config
    base_id = str(subject.lock.base.id)
    if not store.has(base_id):
        return None
    return store.read(base_id, "the adopted image's config")


def _base_env(subject: Subject, base_config: bytes | None) -> dict[str, str]:
    """Return the base's variables, or the image's own if the base's config is not the locked one."""
    if base_config and digest_of(base_config) == subject.lock.base.id:
        return dict(parse_config(base_config).env)
    return dict(subject.image.config.env)


def _assign_remaining_files(subject: Subject) -> None:
    """Go by RECORD for the files of a component that the base holds, or that no manifest lists."""
    for name, pin in subject.lock.installed().items():
        if name in subject.component_files:
            continue
        subject.component_files[name] = []
        if distribution := subject.distributions.get(pin.distribution or ""):
            subject.component_files[name] = [path for path in distribution.files if path in subject.view.entries]


def _other_parts(subject: Subject, image_manifest: ImageManifest) -> Iterator[ComponentVerdict]:
    """Yield the parts that are no components: system packages, dependencies and bytecode."""
    for name, part in image_manifest.parts.items():
        if name not in subject.lock.components:
            kind = name.rpartition(".")[2]
            yield ComponentVerdict(name=name, kind=kind, sha256=part.listing.digest, patches=[])


def _built_parts(subject: Subject, image_manifest: ImageManifest) -> Iterator[BuiltPart]:
    for name, part in image_manifest.parts.items():
        if file_lists.is_built(subject.lock, name):
            yield BuiltPart(name, part.key or "", part.artefact or "", part.listing.digest)
