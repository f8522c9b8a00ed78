"""Filling the shared store on request. Unlike what a build does in passing, this checks each entry and can fail."""

from __future__ import annotations

from dataclasses import dataclass

from imagebuilder.build.options import BuildOptions
from imagebuilder.build.steps import plan_steps
from imagebuilder.common.errors import BadInput
from imagebuilder.fetch.inputs import fetch_missing, lock_inputs, shared_entries
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.image import oci
from imagebuilder.image.base import LockedBase
from imagebuilder.image.destinations.registry import Sender
from imagebuilder.model.locked_target import LockedTarget
from imagebuilder.model.project import Project
from imagebuilder.store.shared import base_tag
from imagebuilder.store.vouchers import Vouchers
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.parallel import each


@dataclass
class Shared:
    repository: str
    inputs: int
    artefacts: int
    new: int
    not_built: list[str]
    base: str | None


def share_lock(workspace: Workspace, project: Project, locked: LockedTarget, *, with_base: bool) -> Shared:
    """All of the lock's inputs, and those of its artefacts that this machine has."""
    lock = locked.lock
    shared = workspace.shared
    if shared is None:
        raise BadInput("there is no shared store", hint="set shared-store, or IMAGEBUILDER_SHARED_STORE, to HOST/NAME")
    if workspace.settings.shared_read_only:
        raise BadInput("the shared store is set to be read-only here", hint="set IMAGEBUILDER_SHARED_READ_ONLY=0")
    upstream, base = Upstream(workspace, project.root, locked.target), LockedBase(workspace, lock.base, lock.platform)
    needed = list(lock_inputs(upstream, lock, base.apt_roots))
    fetch_missing(upstream, needed, share=False)
    inputs = shared_entries(upstream, needed)
    vouchers = Vouchers.beside(workspace.settings, project.lock_path(lock.target))
    steps = plan_steps(workspace.store, lock, BuildOptions(vouchers=vouchers))
    artefacts = [(step.name, *shared.artefact_entry(step.artefact)) for step in steps if step.artefact]
    new, name = sum(each(lambda entry: shared.put(*entry), [*inputs, *artefacts])), None
    if with_base:
        sender, tag = Sender(workspace, base.image(), lock.base, shared.repository), base_tag(base.id)
        name = f"{shared.repository}:{tag}"
        if found := sender.registry.find_manifest(tag):
            sender.require_same(found.body, name)
        else:
            manifest = sender.send()
            sender.registry.put_manifest(manifest, oci.media_type_of(manifest), tag)
            new += 1
    not_built = [step.name for step in steps if not step.artefact]
    return Shared(shared.repository.name, len(inputs), len(artefacts), new, not_built, name)
