"""Filling the shared store on request.

A build shares what it can in passing. This checks each entry, and fails if one cannot be shared.
"""

from __future__ import annotations

from dataclasses import dataclass

from imagebuilder.build.options import BuildOptions
from imagebuilder.build.steps import BuildStep, plan_steps
from imagebuilder.common.errors import BadInput, Refused
from imagebuilder.fetch.inputs import fetch_missing, lock_inputs, shared_entries
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.image import oci
from imagebuilder.image.base import LockedBase
from imagebuilder.image.destinations.registry import Sender
from imagebuilder.model.locked_target import LockedTarget
from imagebuilder.model.project import Project
from imagebuilder.store.held_back import unchecked_credentials
from imagebuilder.store.shared import base_tag
from imagebuilder.store.store import Store
from imagebuilder.store.vouchers import Vouchers
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.parallel import each
from imagebuilder.verify.checks.subject import Subject
from imagebuilder.verify.content import credentials
from imagebuilder.verify.waivers import apply_waivers


@dataclass
class Shared:
    """What the shared store now has of a lock."""

    repository: str
    inputs: int
    artefacts: int
    new: int
    """How many entries it did not have before."""
    not_built: list[str]
    """The steps whose artefacts this machine does not have."""
    base: str | None
    """The name of the base image in it, if that was asked for."""


def share_lock(workspace: Workspace, project: Project, locked: LockedTarget, *, with_base: bool) -> Shared:
    """Share all of the lock's inputs, and those of its artefacts that this machine has."""
    lock = locked.lock
    shared = workspace.shared
    if shared is None:
        raise BadInput("there is no shared store", hint="set shared-store, or IMAGEBUILDER_SHARED_STORE, to HOST/NAME")
    if workspace.settings.shared_read_only:
        raise BadInput("the shared store is set to be read-only here", hint="set IMAGEBUILDER_SHARED_READ_ONLY=0")

    upstream = Upstream(workspace, project.root, locked.target)
    base = LockedBase(workspace, lock.base, lock.platform)
    if with_base:
        _refuse_credentials_in_base(base, locked)
    needed = list(lock_inputs(upstream, lock, base.apt_roots))
    fetch_missing(upstream, needed, share=False)
    inputs = shared_entries(upstream, needed)

    vouchers = Vouchers.beside(workspace.settings, project.lock_path(lock.target))
    steps = plan_steps(workspace.store, lock, BuildOptions(vouchers=vouchers))
    _refuse_credentials(workspace.store, lock.target, steps)
    artefacts = [(step.name, *shared.artefact_entry(step.artefact)) for step in steps if step.artefact]
    not_built = [step.name for step in steps if not step.artefact]

    were_new = each(lambda entry: shared.put(*entry), [*inputs, *artefacts])
    result = Shared(shared.repository.name, len(inputs), len(artefacts), were_new.count(True), not_built, None)
    if with_base:
        sender = Sender(workspace, base.image(), lock.base, shared.repository)
        tag = base_tag(base.id)
        result.base = f"{shared.repository}:{tag}"
        if _send_unless_there(sender, tag, result.base):
            result.new += 1
    return result


def _refuse_credentials(store: Store, target: str, steps: list[BuildStep]) -> None:
    for step in steps:
        if step.artefact and (paths := unchecked_credentials(store, step.artefact)):
            raise Refused(
                f"the build of {step.name} has {paths[0]}, which usually holds a credential",
                hint=f"`imagebuilder build {target}` shares it if the image passes the check `credentials`",
            )


def _refuse_credentials_in_base(base: LockedBase, locked: LockedTarget) -> None:
    findings = list(credentials.check(Subject(base.image(), locked.lock, locked.target)))
    if locked.target:
        apply_waivers(findings, locked.target.waivers, [credentials.NAME], [])
    for finding in findings:
        if finding.fails:
            raise Refused(f"the base is not shared: {finding.message}", hint=finding.hint)


def _send_unless_there(sender: Sender, tag: str, name: str) -> bool:
    """Put the image under the tag, and return whether it is new. Refuse another image there."""
    if found := sender.registry.find_manifest(tag):
        sender.require_same(found.body, name)
        return False
    manifest = sender.send()
    sender.registry.put_manifest(manifest, oci.media_type_of(manifest), tag)
    return True
