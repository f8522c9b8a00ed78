"""Where a target's image is. Every command that takes a target asks here, so all look in one order.

1. This machine, under `T:latest`: the engine, and then the store. A prebuilt image also under its own name.
2. The site's registry, under the lock's tag.
3. Where the lock came from: the image that it was restored from, or the prebuilt image that it describes.

The first image found is the one that is verified. If it fails, no other is tried in its place.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from imagebuilder.common.errors import NotFound, Unavailable
from imagebuilder.image.image import Image, find_by_id, find_by_name, open_image
from imagebuilder.model.image_ref import ImageRef
from imagebuilder.model.labels import default_tag, lock_tag
from imagebuilder.model.lock import Lock
from imagebuilder.model.project import Project
from imagebuilder.store.images import RESTORED_FROM
from imagebuilder.store.workspace import Workspace


@dataclass
class Places:
    """The places that a command looks in."""

    workspace: Workspace
    project: Project | None
    registry: str | None = None
    """In place of the site's."""
    for_cluster: bool = False
    """The image runs on other machines. They share the registry, so if there is one this machine is left out."""
    also_tried: str = ""
    """Where else the caller has looked, for the error."""

    def site_registry(self) -> str | None:
        """Return the prefix of the registry that images are pushed to, if one is named."""
        if self.registry or self.project is None:
            return self.registry
        # Late, as an image on this machine is found without reading YAML.
        from imagebuilder.model.site import find_site

        return find_site(self.project).registry

    def find(self, target: str, lock: Lock | None) -> Image:
        """Return the target's image from the first place that has one."""
        misses: list[Unavailable] = []
        if not (self.for_cluster and self.site_registry()):
            if image := self.on_this_machine(target, lock):
                return image
            misses.append(self._not_here(target))
        failures: list[Unavailable] = []
        for open_there in self._elsewhere(lock):
            try:
                image = open_there()
            except Unavailable as error:
                failures.append(error)
                continue
            for failure in failures:
                if not isinstance(failure, NotFound):
                    self.workspace.progress.warn(f"{failure.message}; using {image.name}")
            return image
        raise self._nowhere(target, misses + failures, failures)

    def name_of(self, target: str) -> str:
        """Return a name for what `find` would, without reading an image of the engine's."""
        if self.workspace.engine.inspect_if_reachable(default_tag(target)):
            return target
        assert self.project
        return self.find(target, self.project.lock(target)).name

    def on_this_machine(self, target: str, lock: Lock | None) -> Image | None:
        """Return the target's image in the engine or the store, if one of them has it."""
        platform = lock.platform if lock else None
        image = find_by_name(self.workspace, default_tag(target), platform)
        if image or not (lock and lock.prebuilt):
            return image
        own_name = ImageRef(lock.base.reference).name
        if self.workspace.engine.inspect_if_reachable(own_name):
            return open_image(self.workspace, own_name, platform)
        if lock.base.id:
            return find_by_id(self.workspace, lock.base.id)
        return None

    def _elsewhere(self, lock: Lock | None) -> Iterator[Callable[[], Image]]:
        """Yield a way to open the image for each registry that may have it."""
        if lock is None:
            return
        names = []
        if registry := self.site_registry():
            names.append(name_in_registry(registry, lock))
        if restored := RESTORED_FROM.recall(self.workspace.store, lock.digest):
            names.append(str(restored.reference))
        for name in names:
            yield functools.partial(open_image, self.workspace, ImageRef.remote(name), lock.platform)
        if lock.prebuilt and lock.base.digest:
            from imagebuilder.image.base import LockedBase

            yield LockedBase(self.workspace, lock.base, lock.platform).remote

    def _not_here(self, target: str) -> Unavailable:
        engine = self.workspace.engine
        tag = default_tag(target)
        if engine.absence:
            return Unavailable(f"the store has no image {tag}, and {engine.absence.message}")
        return NotFound(f"the engine at {engine.address} has no image {tag}, nor has the store")

    def _nowhere(self, target: str, answers: list[Unavailable], of_registries: list[Unavailable]) -> Unavailable:
        """Return the error that says what each place answered."""
        said = "; ".join(answer.message for answer in answers)
        message = f"found no image of {target}: {self.also_tried}{said}"
        hint = f"run `imagebuilder build {target}`, or name an image with --image"
        if not of_registries:
            hint += ", or a registry with IMAGEBUILDER_REGISTRY"
        elif not isinstance(of_registries[-1], NotFound):
            hint = of_registries[-1].hint or hint
        if all(isinstance(answer, NotFound) for answer in answers):
            return NotFound(message, hint=hint)
        return Unavailable(message, hint=hint)


def name_in_registry(registry: str, lock: Lock) -> str:
    """Return the name under which `push` leaves the lock's image in a registry."""
    return f"{registry}/{lock.target}:{lock_tag(lock.digest)}"
