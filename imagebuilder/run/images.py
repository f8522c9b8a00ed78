"""Finding the image of each target for a run, and putting it through the gate."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from imagebuilder.common.errors import BadInput, NotFound, Refused
from imagebuilder.image.contents.python import find_python
from imagebuilder.image.image import Image, open_image
from imagebuilder.image.index.view import View
from imagebuilder.model.freshness import usable_lock
from imagebuilder.model.hardware import HARDWARE
from imagebuilder.model.image_ref import ImageRef
from imagebuilder.model.labels import default_tag, lock_tag
from imagebuilder.model.lock import Lock
from imagebuilder.model.project import Project
from imagebuilder.model.result import ImageRecord
from imagebuilder.model.site import Site
from imagebuilder.model.verdict import Verdict
from imagebuilder.run.job import JobImage
from imagebuilder.squashfs.receipt import Receipt, as_of_today, damage, find_for_lock, is_for_lock, read_receipt
from imagebuilder.store.workspace import Workspace
from imagebuilder.verify.checks.subject import Subject
from imagebuilder.verify.content import entrypoint
from imagebuilder.verify.imports import is_tried_unasked
from imagebuilder.verify.signature import require_trusted
from imagebuilder.verify.targets import built_image, check_target, require_ok
from imagebuilder.verify.waivers import apply_waivers


class _Exported(NamedTuple):
    path: Path
    receipt: Receipt
    read_back: bool
    """Whether its files are known to be the image's."""
    fault: str | None = None


@dataclass
class ImageFinder:
    workspace: Workspace
    project: Project
    site: Site
    unverified: bool

    def find(self, name: str, ref: str | None, lock_file: Path | None, signature: bool = True) -> tuple[JobImage, View]:
        if exported := self._exported(name, ref, lock_file):
            found, view = self._from_receipt(name, exported.path, exported.receipt)
            found.record.verified &= exported.read_back
            return found, view
        ref = ref or self._pushed(name, lock_file)
        verdict = None
        if self.unverified:
            image = self._unverified(name, ref)
            self._warn_of_entrypoint(name, image)
        else:
            # Under Slurm this host may have no engine, or one of another platform: the nodes try the imports.
            here = self.site.slurm is None
            self.workspace.for_enroot = self.site.runtime == "enroot"
            gated = check_target(
                self.workspace,
                self.project,
                name,
                image=ref,
                lock_file=lock_file,
                probe_imports=here,
                signature=signature,
            )
            gated.require_ok()
            entrypoint.require_answered(gated.verdict)
            image, verdict = gated.image, gated.verdict
        found = self._describe(name, verdict, _facts(name, image))
        if self.site.runtime == "enroot":
            from imagebuilder.squashfs.export import ensure_squashfs

            packed = ensure_squashfs(self.workspace, image, verdict, self._squashfs_folder())
            found.squashfs, found.receipt = str(packed.path), packed.receipt
        return found, image.view()

    def _squashfs_folder(self) -> Path:
        if not self.site.squashfs:
            raise BadInput("enroot needs a folder for its images", hint="set `squashfs` in the site file")
        return Path(self.site.squashfs)

    def _lock(self, name: str, lock_file: Path | None) -> Lock:
        lock = self.project.lock(name) if self.unverified and not lock_file else None
        return lock or usable_lock(self.project, name, self.project.target(name), lock_file)

    def _exported(self, name: str, ref: str | None, lock_file: Path | None) -> _Exported | None:
        if ref and ImageRef(ref).is_squashfs:
            return self._named_squashfs(name, Path(ref).absolute(), lock_file)
        if ref or self.site.runtime != "enroot":
            return None
        found = find_for_lock(self._squashfs_folder(), self._lock(name, lock_file).digest)
        if found is None:
            return None
        exported = self._examined(name, lock_file, *found)
        if exported.fault:
            self.workspace.progress.warn(f"{exported.path} is damaged ({exported.fault}); looking for its image")
            return None
        return exported

    def _named_squashfs(self, name: str, path: Path, lock_file: Path | None) -> _Exported:
        if self.site.runtime != "enroot":
            raise BadInput(f"{path} is a squashfs, and only enroot runs those", hint="set `runtime` in the site file")
        receipt, hint = read_receipt(path), f"write it with `imagebuilder export {name}`"
        if receipt is None:
            raise Refused(f"cannot run {path}: it has no receipt", hint=hint)
        if not self.unverified and not is_for_lock(receipt, self._lock(name, lock_file).digest):
            raise Refused(f"cannot run {path}: its image was not verified against this lock of {name}", hint=hint)
        exported = self._examined(name, lock_file, path, receipt)
        if exported.fault:
            raise Refused(f"cannot run {path}: {exported.fault}", hint=hint)
        return exported

    def _examined(self, name: str, lock_file: Path | None, path: Path, receipt: Receipt) -> _Exported:
        """Looks for damage. A file that was never read back is read now."""
        from imagebuilder.squashfs.unchecked import entrypoint_findings, read_now

        fault = damage(path, receipt, read_all=False)
        if fault or receipt.read_back or self.unverified or not receipt.verdict:
            return _Exported(path, receipt, receipt.read_back, fault)
        lock = self._lock(name, lock_file)
        pushed = self.site.registry and f"{self.site.registry}/{name}:{lock_tag(lock.digest)}"
        reading = read_now(self.workspace, path, receipt, pushed)
        if reading.fault:
            return _Exported(path, receipt, False, reading.fault)
        if entrypoint.NAME not in receipt.verdict.checks:
            receipt.verdict.findings += entrypoint_findings(path, receipt, lock)
        if not reading.complete:
            self.workspace.progress.warn(
                f"{path} was never read back, and its image is not at hand to compare it with. "
                f"Run `imagebuilder export {name}` again where the image is"
            )
        return _Exported(path, receipt, reading.complete)

    def _pushed(self, name: str, lock_file: Path | None) -> str | None:
        """A cluster's nodes share its registry, so that comes first. One machine prefers what it has built."""
        site = self.site
        if site.registry and (site.slurm or self.workspace.engine.inspect(default_tag(name)) is None):
            tag = lock_tag(self._lock(name, lock_file).digest)
            return ImageRef.remote(f"{site.registry}/{name}:{tag}").text
        if site.slurm and not self.workspace.engine.reachable() and not self._lock(name, lock_file).prebuilt:
            exported = f"{site.squashfs} has no sound squashfs for its lock, " if site.runtime == "enroot" else ""
            raise NotFound(
                f"found no image of {name}: {exported}the site file names no registry, and this host has no engine",
                hint="on the machine that built it, run `imagebuilder export` or `imagebuilder push`",
            )
        return None

    def _unverified(self, name: str, ref: str | None) -> Image:
        if not ref and (built := built_image(self.workspace, name, self.project.lock(name))):
            return built
        return open_image(self.workspace, ref or default_tag(name), self.project.target(name).platform)

    def _warn_of_entrypoint(self, name: str, image: Image) -> None:
        """`--unverified` skips the gate that would refuse it."""
        lock, target = self.project.lock(name), self.project.target(name)
        findings = list(entrypoint.check(Subject(image, lock, target))) if lock else []
        apply_waivers(findings, target.waivers, [entrypoint.NAME], [])
        for finding in findings:
            if not finding.waived:
                self.workspace.progress.warn(finding.message)

    def _from_receipt(self, name: str, path: Path, receipt: Receipt) -> tuple[JobImage, View]:
        from imagebuilder.squashfs.export import outline_of

        verdict = None
        if receipt.verdict and not self.unverified:
            require_trusted(self.workspace.settings, receipt.verdict, str(path))
            verdict = as_of_today(receipt.verdict, self.project.target(name))
            require_ok(verdict)
            entrypoint.require_answered(verdict)
        facts = JobImage(
            target=name,
            record=ImageRecord(image_id=receipt.image_id, name=str(path), platform=receipt.platform),
            platform=receipt.platform,
            hardware="",
            env=receipt.env,
            python=receipt.python,
            python_folders=receipt.python_folders,
            squashfs=str(path),
            receipt=receipt,
        )
        return self._describe(name, verdict, facts), outline_of(path)

    def _describe(self, name: str, verdict: Verdict | None, image: JobImage) -> JobImage:
        target = self.project.target(name)
        image.hardware = image.record.hardware = verdict.hardware if verdict else target.hardware
        if verdict:
            image.record = ImageRecord.of(verdict)
            image.drivers = verdict.drivers
            held = {component.name for component in verdict.components}
            components = {name: component for name, component in target.components.items() if name in held}
            image.gpu_imports = {module: name for name, c in components.items() for module in c.gpu_imports}
            # A receipt's verdict may be older than the target's imports, which no lock covers.
            deferred = {deferred.module for deferred in verdict.deferred}
            wanted = ((module, name) for name, component in components.items() for module in component.imports)
            image.imports = {module: name for module, name in wanted if self.site.slurm or module in deferred}
            # On GPU hardware nobody has said that a component's own packages import without one.
            unlisted = image.gpu_imports if HARDWARE[verdict.hardware].vendor else image.imports
            for item in verdict.deferred:
                component = components.get(item.component)
                if component and not item.listed and is_tried_unasked(item.component, component, item.module):
                    unlisted[item.module] = item.component
        return image


def _facts(name: str, image: Image) -> JobImage:
    python = find_python(image.view(), image.config.env)
    platform, pushed = image.config.platform, image.registry_reference
    return JobImage(
        target=name,
        record=ImageRecord(
            image_id=image.id, name=image.name, platform=platform, registry_reference=str(pushed) if pushed else None
        ),
        platform=platform,
        hardware="",
        env=image.config.env,
        python=python.layout.executable if python else None,
        python_folders=[python.stdlib, *python.site_folders] if python else [],
    )
