"""Finding the image of a target for a run, and verifying it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from imagebuilder.common.errors import BadInput
from imagebuilder.image.image import Image, open_image
from imagebuilder.image.index.view import View
from imagebuilder.image.places import Places, name_in_registry
from imagebuilder.model.freshness import usable_lock
from imagebuilder.model.image_ref import ImageRef
from imagebuilder.model.lock import Lock
from imagebuilder.model.project import Project
from imagebuilder.model.result import ImageRecord
from imagebuilder.model.site import Site
from imagebuilder.model.target import Target
from imagebuilder.model.verdict import Verdict
from imagebuilder.run.image_facts import add_python, files_id_of
from imagebuilder.run.job import JobImage
from imagebuilder.run.options import RunOptions
from imagebuilder.store.workspace import Workspace
from imagebuilder.verify.checks.subject import Subject
from imagebuilder.verify.content import entrypoint
from imagebuilder.verify.imports import is_tried_unasked
from imagebuilder.verify.targets import check_target
from imagebuilder.verify.waivers import apply_waivers


class FoundImage(NamedTuple):
    """An image that is ready for a run."""

    image: JobImage
    files_id: str
    """Stands for all that `view` shows."""
    view: Callable[[], View]
    """Gives its files, against which the run's mounts are checked. That takes time in a large image."""


@dataclass
class ImageFinder:
    """Finds and verifies the image of one target. `Runtime.image_for` puts these steps together."""

    workspace: Workspace
    project: Project
    site: Site
    name: str
    """The target's."""
    options: RunOptions
    for_cluster: bool = False
    """Whether the image will run on other machines than this one."""

    def target(self) -> Target:
        """Return the target as its file has it now."""
        return self.project.target(self.name)

    def lock(self) -> Lock:
        """Return the lock to go by. Only an unverified run accepts a stale one."""
        if self.options.unverified and not self.options.lock_file:
            lock = self.project.lock(self.name)
            if lock:
                return lock
        return usable_lock(self.project, self.name, self.target(), self.options.lock_file)

    def name_in_registry(self, lock: Lock) -> str | None:
        """Return the name of the lock's image in the site's registry, if the site has one."""
        if not self.site.registry:
            return None
        return name_in_registry(self.site.registry, lock)

    def open(self, also_tried: str = "") -> tuple[Image, Verdict | None]:
        """Return the image and its verdict, or refuse it. An unverified run gets no verdict.

        If there is no image, the error starts with `also_tried`: where else the caller has looked.
        """
        named = self.options.image
        if named and ImageRef(named).is_squashfs:
            raise BadInput(
                f"{Path(named).absolute()} is a squashfs, and only enroot runs those",
                hint="set `runtime` in the site file",
            )
        # The site may be one that --site names, so the project's own is left out.
        places = Places(self.workspace, None, self.site.registry, self.for_cluster, also_tried)
        if self.options.unverified:
            image = self._open_unverified(places, named)
            self._warn_of_entrypoint(image)
            return image, None
        checked = check_target(
            self.workspace,
            self.project,
            self.name,
            image=named,
            places=places,
            lock_file=self.options.lock_file,
            # A login node may have no engine, or one of another platform. The nodes try the imports.
            probe_imports=not self.for_cluster,
            signature=not self.options.just_built,
        )
        checked.require_ok()
        entrypoint.require_answered(checked.verdict)
        return checked.image, checked.verdict

    def _open_unverified(self, places: Places, named: str | None) -> Image:
        if named:
            return open_image(self.workspace, named, self.target().platform)
        if self.options.lock_file:
            return places.find(self.name, self.lock())
        return places.find(self.name, self.project.lock(self.name))

    def _warn_of_entrypoint(self, image: Image) -> None:
        """Warn of an entrypoint for which a verified run would have refused the image."""
        lock = self.project.lock(self.name)
        target = self.target()
        if not lock:
            return
        findings = list(entrypoint.check(Subject(image, lock, target)))
        apply_waivers(findings, target.waivers, [entrypoint.NAME], [])
        for finding in findings:
            if not finding.waived:
                self.workspace.progress.warn(finding.message)

    def describe(self, image: Image, verdict: Verdict | None) -> FoundImage:
        """Return what the nodes need to know of an image that `open` returned."""
        platform = image.config.platform
        record = ImageRecord(image_id=image.id, name=image.name, platform=platform)
        if image.registry_reference:
            record.registry_reference = str(image.registry_reference)
        described = JobImage(target=self.name, record=record, platform=platform, hardware="", env=image.config.env)
        add_python(self.workspace.store, described, image)
        self.add_verdict(described, verdict)
        return FoundImage(described, files_id_of(self.workspace.store, image), image.view)

    def add_verdict(self, image: JobImage, verdict: Verdict | None) -> None:
        """Fill in what verify found. Without a verdict, only the target's hardware is known."""
        target = self.target()
        if verdict is None:
            image.hardware = target.built_for.name
            image.record.hardware = image.hardware
            image.record.gpu_arch = target.described_arch
            return
        image.hardware = verdict.hardware
        image.record = ImageRecord.of(verdict)
        image.drivers = verdict.drivers
        self._add_imports_to_try(image, verdict, target)

    def _add_imports_to_try(self, image: JobImage, verdict: Verdict, target: Target) -> None:
        """List the modules that the nodes must import, each with its component."""
        installed = {component.name for component in verdict.components}
        components = {name: component for name, component in target.components.items() if name in installed}
        deferred = {item.module for item in verdict.deferred}
        for name, component in components.items():
            for module in component.gpu_imports:
                image.gpu_imports[module] = name
            for module in component.imports:
                # A cluster tries them all: a receipt's verdict may be older than the target's
                # imports, which no lock covers.
                if self.for_cluster or module in deferred:
                    image.imports[module] = name

        unlisted = image.imports
        if image.built_for.vendor:
            # Nobody has said that a component's own packages can be imported without a GPU.
            unlisted = image.gpu_imports
        for item in verdict.deferred:
            owner = components.get(item.component)
            if owner and not item.listed and is_tried_unasked(item.component, owner, item.module):
                unlisted[item.module] = item.component
