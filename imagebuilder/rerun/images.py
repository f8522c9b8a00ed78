"""Finding or building the very images that an earlier run used."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from imagebuilder.common.digests import short
from imagebuilder.common.errors import ImagebuilderError, NotFound, Refused, Unavailable
from imagebuilder.image.image import find_by_id, open_image
from imagebuilder.model.built_file import built_path, read_built
from imagebuilder.model.image_ref import ImageRef
from imagebuilder.model.labels import default_tag, lock_tag
from imagebuilder.model.lock import Lock
from imagebuilder.model.locked_target import LockedTarget
from imagebuilder.model.project import Project
from imagebuilder.model.result import ImageRecord
from imagebuilder.model.site import Site
from imagebuilder.model.verdict import Verdict
from imagebuilder.run.options import RunOptions
from imagebuilder.squashfs.receipt import read_receipt
from imagebuilder.store.workspace import Workspace
from imagebuilder.verify.targets import require_ok


@dataclass
class WantedImage:
    """The image that the earlier run had for one target."""

    workspace: Workspace
    project: Project
    site: Site
    target: str
    record: ImageRecord
    found: str | None = None
    """How to name the image for a run, once it is found or built."""
    difference: str | None = None
    """How what was built differs from the earlier run's image."""

    def options(self) -> RunOptions:
        """Return the options that run what was found, verified as the earlier run's was."""
        options = RunOptions(image=self.found, unverified=not self.record.verified)
        if not self.record.verified:
            return options
        # A lock that is named is never stale, as its target would be that has lost a login.
        return RunOptions(image=self.found, lock_file=self.project.lock_path(self.target))

    def lock(self) -> Lock:
        """Return the lock that the image was verified against."""
        lock = self.project.lock(self.target)
        if lock is None or lock.digest != self.record.lock_digest:
            raise Refused(f"the run's folder lacks the lock that {self.target} was verified against")
        return lock

    def use(self, ref: str) -> None:
        """Take the image that the user has named, unless it is another."""
        found = self._id_of(ref)
        if found != self.record.image_id:
            raise Refused(f"{ref} is not the image of {self.target}: expected {self.record.image_id}, found {found}")
        self.found = ref

    def find(self) -> None:
        """Look for the image wherever it may be. A place that does not answer does not have it."""
        for ref in self._places():
            try:
                if self._id_of(ref) == self.record.image_id:
                    self.found = ref
                    return
            except NotFound:
                continue
            except Unavailable as error:
                self.workspace.progress.say(f"no image of {self.target} from {ref}: {error.message}")

    def _places(self) -> Iterator[str]:
        """Yield the names under which the image may be, the quickest to run first."""
        site = self.site
        if site.runtime != "docker" and site.squashfs:
            yield from map(str, sorted(Path(site.squashfs).glob("*.sqsh")))
        # A cluster's nodes can pull from a registry, but not from this host.
        if site.slurm:
            yield from self._in_registries()
        yield from self._on_this_machine()
        if not site.slurm:
            yield from self._in_registries()

    def _on_this_machine(self) -> Iterator[str]:
        if self.workspace.engine.inspect_if_reachable(default_tag(self.target)):
            yield default_tag(self.target)
        if find_by_id(self.workspace, self.record.image_id):
            yield self.record.image_id

    def _in_registries(self) -> Iterator[str]:
        if self.site.registry and self.record.lock_digest:
            yield ImageRef.remote(f"{self.site.registry}/{self.target}:{lock_tag(self.record.lock_digest)}").text
        if self.record.registry_reference:
            yield ImageRef.remote(self.record.registry_reference).text

    def _id_of(self, ref: str) -> str | None:
        if ImageRef(ref).in_registry or not ImageRef(ref).is_squashfs:
            return open_image(self.workspace, ref, self.record.platform).id
        receipt = read_receipt(Path(ref))
        if receipt is None:
            return None
        return receipt.image_id

    def require_buildable(self) -> LockedTarget:
        """Return what the image is built from. Refuse one that no lock describes."""
        if not self.record.verified:
            raise NotFound(f"{self.record.image_id} is not here, and cannot be built, as it ran unverified")
        return LockedTarget(self.lock(), self.project.target(self.target))

    def fetch(self) -> None:
        """Get all that building the image takes, to learn what cannot be had."""
        from imagebuilder.build.prefetch import fetch_lock

        fetch_lock(self.workspace, self.project, self.require_buildable())

    def build(self) -> None:
        """Build the image from its lock, and note any difference. No tag moves."""
        from imagebuilder.build.pipeline import build_image

        locked = self.require_buildable()
        self.workspace.progress.say(f"building {self.target}, as {short(self.record.image_id)} is not here")
        recorded = read_built(built_path(self.project.lock_path(self.target)))
        built = build_image(self.workspace, self.project, locked)
        require_ok(built.verdict)
        self.found = built.image.id
        if ImageRef(built.reference).in_registry:  # A prebuilt image, on a machine with no engine.
            self.found = built.reference
        if built.image.id == self.record.image_id:
            return
        parts = self._other_parts(built.verdict) or sorted({build.part for build in built.builds - recorded})
        cause = "its parts are the same, so this release of imagebuilder assembles them differently"
        if parts:
            cause = f"{', '.join(parts)} came out differently"
        self.difference = (
            f"{self.target} was built as {built.image.id}, and the run had {self.record.image_id}: {cause}"
        )

    def _other_parts(self, verdict: Verdict) -> list[str]:
        earlier = {part.name: part.installed for part in self.record.components}
        return [part.name for part in verdict.components if part.installed != earlier.get(part.name)]

    def explained(self, error: ImagebuilderError) -> list[ImagebuilderError]:
        """Return each failure in an error of `fetch` or `build`, with the image that it stands in the way of."""
        return [self._explained(failure) for failure in error.failures]

    def _explained(self, failure: ImagebuilderError) -> ImagebuilderError:
        # The temporary project's path means nothing to the user.
        root = f"{self.project.root}/"
        message = failure.message.replace(f"file://{root}", "").replace(root, "")
        message = f"the image of {self.target}: {message}"
        if isinstance(failure, Refused):
            return Refused(message, hint=failure.hint)
        hint = (
            f"name the image with --image {self.target}=REF, a source that lay in the project with "
            "--input NAME=PATH, or a mirror with IMAGEBUILDER_MIRRORS"
        )
        return Unavailable(message, hint=hint)
