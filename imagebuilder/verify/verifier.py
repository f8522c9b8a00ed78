"""Verifying one image against one lock."""

from __future__ import annotations

import functools
import os

import msgspec

from imagebuilder.common.digests import digest_of, digest_of_value
from imagebuilder.image.image import Image
from imagebuilder.model.freshness import require_complete
from imagebuilder.model.locked_target import LockedTarget
from imagebuilder.model.manifest import DEPENDENCIES
from imagebuilder.model.target import target_checksum
from imagebuilder.model.verdict import WORKING_TREE, Verdict
from imagebuilder.store.records import Record
from imagebuilder.store.vouchers import Vouchers
from imagebuilder.store.workspace import Workspace
from imagebuilder.verify import evidence, imports
from imagebuilder.verify.checks.results import CheckResults
from imagebuilder.verify.content import permissions
from imagebuilder.verify.waivers import apply_waivers

_CHECK_RESULTS = Record("examinations", CheckResults)


def verify_image(
    workspace: Workspace,
    image: Image,
    locked: LockedTarget,
    vouchers: Vouchers,
    *,
    signed: bool = False,
    probe_imports: bool = True,
) -> Verdict:
    """All mismatches, in one pass. Raises Unavailable if a static check cannot run: that is never a pass."""
    lock = locked.lock
    require_complete(lock)
    image.confirm_layers()
    examination = cached_results(workspace, image, locked)
    if examination is None:
        from imagebuilder.verify.checks.static import run_static_checks

        with workspace.progress.task(f"verifying {lock.target}"):
            examination = run_static_checks(workspace.store, image, locked)
        _CHECK_RESULTS.remember(workspace.store, _key(image, locked), examination)
    waivers, waivable = locked.target.waivers if locked.target else [], [*examination.waivable, "imports"]
    findings = [*examination.findings, *evidence.weigh(workspace.store, examination, vouchers, signed=signed)]
    # In an image of another lock every build is unlisted, and saying so would only bury the cause.
    if not any(finding.fails and finding.check in ("lock", "base") for finding in findings):
        findings += evidence.self_reported(examination.components, vouchers, lock.target)
    if lock.prebuilt and image.id != lock.base.id:
        from imagebuilder.verify.identity import prebuilt

        # The examination has compared what it could: all, if the image only adds to the adopted one.
        said = set(map(msgspec.structs.astuple, findings))
        changes = prebuilt.changes(workspace, image, lock)
        findings += [finding for finding in changes if msgspec.structs.astuple(finding) not in said]
    findings += permissions.judge(workspace, examination.barriers)
    apply_waivers(findings, waivers, waivable, [])
    not_now = None if probe_imports else "it was not asked for"
    if any(finding.fails and finding.check != WORKING_TREE for finding in findings):
        not_now = "the image failed other checks"
    probed = imports.probe(workspace, image, locked, examination, not_now)
    findings += probed.findings
    findings += apply_waivers(findings, waivers, waivable, [] if probed.ran else ["imports"])
    failed = {finding.component for finding in findings if finding.fails}
    failed |= {DEPENDENCIES} if failed & {package.name for package in lock.packages} else set()
    wrong_base = any(finding.check == "base" for finding in findings)
    for component in examination.components:
        component.ok = component.name not in failed and not wrong_base
        component.evidence = "none" if wrong_base else component.evidence
    return Verdict(
        ok=not failed,
        target=lock.target,
        hardware=lock.hardware,
        platform=lock.platform,
        lock_digest=lock.digest,
        image=image.name,
        image_id=image.id,
        registry_reference=str(image.registry_reference) if image.registry_reference else None,
        checks=[*examination.checks, evidence.NAME, "imports"],
        components=examination.components,
        findings=findings,
        deferred=probed.deferred,
        drivers=examination.drivers,
        waivers=waivers,
    )


def cached_results(workspace: Workspace, image: Image, locked: LockedTarget) -> CheckResults | None:
    return _CHECK_RESULTS.recall(workspace.store, _key(image, locked))


def _key(image: Image, locked: LockedTarget) -> str:
    """Waivers and evidence are not in it, because they are applied afresh each time."""
    demands = {name: (c.imports, c.gpu_imports, c.gpu_code) for name, c in locked.component_settings.items()}
    return digest_of_value(
        [image.id, locked.lock.digest, demands, locked.target and target_checksum(locked.target), _checks_version()]
    )


@functools.cache
def _checks_version() -> str:
    """The code itself, so that nobody has to remember to raise a number when a check changes."""
    package, sources = os.path.dirname(os.path.dirname(__file__)), []
    for part in ("verify", "compose", "inspect", "image", "model", "common"):
        # Without pathlib, which would triple a cost that every command pays.
        for folder, subfolders, names in os.walk(f"{package}/{part}"):
            subfolders[:] = sorted(set(subfolders) - {"__pycache__"})
            for name in sorted(name for name in names if name.endswith(".py")):
                with open(f"{folder}/{name}", "rb", buffering=0) as file:
                    sources.append(file.read())
    return digest_of(b"".join(sources))
