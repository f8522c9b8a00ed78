"""Decides what vouches for each component's bytes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from imagebuilder.model.built_file import RecordedBuild
from imagebuilder.model.manifest import DEPENDENCIES
from imagebuilder.model.verdict import ComponentVerdict, Finding, Verdict
from imagebuilder.store.artefacts import known_installed_digest
from imagebuilder.store.store import Store
from imagebuilder.store.vouchers import Vouchers
from imagebuilder.verify.checks.results import BuiltPart, CheckResults

NAME = "evidence"


def weigh(store: Store, results: CheckResults, vouchers: Vouchers, *, signed: bool) -> list[Finding]:
    """Set each component's evidence, and return a finding for each that the store contradicts.

    The lock cannot prove a compiler's output, so something else has to.
    """
    built = {part.name: part for part in results.built}
    findings: list[Finding] = []
    for component in results.components:
        if component.kind == "base":
            component.evidence = "base"
        elif component.kind in ("wheel", DEPENDENCIES):
            component.evidence = "lock"
        elif component.name in built:
            part = built[component.name]
            component.artefact_key = part.key
            component.installed = part.listing
            component.evidence = vouchers.evidence(store, part.key, part.listing, part.artefact)
            if signed and component.evidence == "self-reported":
                component.evidence = "signed"
            findings += _compare_with_store(store, part)
    return findings


def _compare_with_store(store: Store, part: BuiltPart) -> Iterator[Finding]:
    known = known_installed_digest(store, part.key, part.artefact)
    if known and known != part.listing:
        message = "the files that the image lists for it are not those of the build that it names"
        yield Finding(check="artefact", component=part.name, message=message, expected=known, found=part.listing)


def self_reported(components: Iterable[ComponentVerdict], vouchers: Vouchers, target: str) -> Iterator[Finding]:
    """Yield a finding for each part that only the image vouches for. No waiver applies to it."""
    for component in components:
        if component.evidence != "self-reported":
            continue
        finding = Finding(check=NAME, component=component.name, message="only the image vouches for this build")
        if vouchers.allow_self_reported:
            finding.severity = "warning"
        elif listed := vouchers.recorded_for(component.artefact_key or ""):
            finding.message += f": its files are those of no build in {target}.built"
            finding.expected = listed[0]
            finding.found = component.installed
            finding.hint = f"unless locks/{target}.built is behind, the image was changed; use another, or build it"
        else:
            finding.hint = (
                f"run `imagebuilder build {target}` where the image was built, and commit locks/{target}.built; "
                "or verify its signature with --key, or take its word with --allow-self-reported"
            )
        yield finding


def vouched_builds(verdict: Verdict) -> set[RecordedBuild]:
    """Return the image's compiled parts, but for those that only the image vouches for."""
    builds = set()
    for component in verdict.components:
        is_vouched_for = component.evidence not in ("self-reported", "none")
        if is_vouched_for and component.artefact_key and component.installed:
            builds.add(RecordedBuild(component.name, component.artefact_key, component.installed))
    return builds
