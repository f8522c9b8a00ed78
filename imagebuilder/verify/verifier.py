"""Verifies one image against one lock: the static checks, evidence, waivers, imports, then the verdict."""

from __future__ import annotations

import msgspec

from imagebuilder.common.code_version import code_version
from imagebuilder.common.digests import digest_of_value
from imagebuilder.image.image import Image
from imagebuilder.model.freshness import require_complete
from imagebuilder.model.lock import Lock
from imagebuilder.model.locked_target import LockedTarget
from imagebuilder.model.manifest import DEPENDENCIES
from imagebuilder.model.target import Waiver, target_checksum
from imagebuilder.model.verdict import WORKING_TREE, ComponentVerdict, Finding, Verdict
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
    """Return a verdict with every mismatch, found in one pass.

    Raises Unavailable if a static check cannot run: that is never a pass.
    """
    lock = locked.lock
    require_complete(lock)
    image.confirm_layers()
    results = _static_results(workspace, image, locked)

    findings = [*results.findings, *evidence.weigh(workspace.store, results, vouchers, signed=signed)]
    # In an image of another lock every build is unlisted, and saying so would only bury the cause.
    if not any(finding.fails and finding.check in ("lock", "base") for finding in findings):
        findings += evidence.self_reported(results.components, vouchers, lock.target)
    if lock.prebuilt and image.id != lock.base.id:
        findings += _changes_from_prebuilt(workspace, image, lock, findings)
    findings += permissions.check_for_caller(workspace, results.barriers)

    # Waivers are applied twice: first to learn whether the image may be run, then for its imports.
    waivers: list[Waiver] = []
    if locked.target:
        waivers = locked.target.waivers
    waivable = [*results.waivable, imports.NAME]
    apply_waivers(findings, waivers, waivable, [])
    probed = imports.probe(workspace, image, locked, results, _why_not_run(findings, probe_imports))
    findings += probed.findings
    not_run = [] if probed.ran else [imports.NAME]
    findings += apply_waivers(findings, waivers, waivable, not_run)

    _mark_components(results.components, findings, lock)
    return Verdict(
        ok=not any(finding.fails for finding in findings),
        target=lock.target,
        hardware=lock.hardware,
        gpu_arch=lock.described_arch,
        platform=lock.platform,
        lock_digest=lock.digest,
        image=image.name,
        image_id=image.id,
        base=lock.base.id,
        registry_reference=str(image.registry_reference) if image.registry_reference else None,
        checks=[*results.checks, evidence.NAME, imports.NAME],
        components=results.components,
        findings=findings,
        deferred=probed.deferred,
        drivers=results.drivers,
        waivers=waivers,
    )


def _static_results(workspace: Workspace, image: Image, locked: LockedTarget) -> CheckResults:
    results = cached_results(workspace, image, locked)
    if results is None:
        # Imported late, so that a repeated verify does without all the checks' modules.
        from imagebuilder.verify.checks.static import run_static_checks

        with workspace.progress.task(f"verifying {locked.lock.target}"):
            results = run_static_checks(workspace.store, image, locked)
        on_loan = workspace.store.loans.relied_on(image.config.diff_ids)
        _CHECK_RESULTS.remember(workspace.store, _key(image, locked, on_loan), results)
    return results


def _changes_from_prebuilt(workspace: Workspace, image: Image, lock: Lock, known: list[Finding]) -> list[Finding]:
    """Return what differs from the prebuilt image, and is not known yet.

    The static checks have compared what they could: everything, if the image only adds to it.
    """
    from imagebuilder.verify.identity import prebuilt

    said = set(map(msgspec.structs.astuple, known))
    changes = prebuilt.changes(workspace, image, lock)
    return [finding for finding in changes if msgspec.structs.astuple(finding) not in said]


def _why_not_run(findings: list[Finding], probe_imports: bool) -> str | None:
    """Return the reason not to run the image, if there is one."""
    # An image from `build --source` fails for that alone, and its imports are still tried.
    if any(finding.fails and finding.check != WORKING_TREE for finding in findings):
        return "the image failed other checks"
    if not probe_imports:
        return "it was not asked for"
    return None


def _mark_components(components: list[ComponentVerdict], findings: list[Finding], lock: Lock) -> None:
    """Mark the components that failed. On another base, nothing vouches for any of them."""
    failed = {finding.component for finding in findings if finding.fails}
    if any(package.name in failed for package in lock.packages):
        failed.add(DEPENDENCIES)
    wrong_base = any(finding.check == "base" for finding in findings)
    for component in components:
        component.ok = component.name not in failed and not wrong_base
        if wrong_base:
            component.evidence = "none"


def cached_results(workspace: Workspace, image: Image, locked: LockedTarget) -> CheckResults | None:
    """Return the store's results of the static checks, if this code has run them on this image and lock.

    What was found with a published index counts only while the project still vouches for that index.
    """
    store = workspace.store
    results = _CHECK_RESULTS.recall(store, _key(image, locked, []))
    if results is None and (on_loan := store.loans.vouched(image.config.diff_ids)):
        return _CHECK_RESULTS.recall(store, _key(image, locked, on_loan))
    return results


def _key(image: Image, locked: LockedTarget, on_loan: list[str]) -> str:
    """Return the key of the cached results. Waivers and evidence are applied afresh, so it lacks them."""
    demands = {}
    for name, component in locked.component_settings.items():
        demands[name] = (component.imports, component.gpu_imports, component.gpu_code)
    checksum = None
    if locked.target:
        checksum = target_checksum(locked.target)
    code = code_version("verify", "compose", "inspect", "image", "model", "common")
    return digest_of_value([image.id, locked.lock.digest, demands, checksum, on_loan, code])
