"""A target's moving tag: on this machine and, if there is one, in the registry."""

from __future__ import annotations

from imagebuilder.image.destinations.local import name_image
from imagebuilder.image.image import Image, find_by_name, open_image
from imagebuilder.model.image_ref import ImageRef
from imagebuilder.model.labels import is_built_from, lock_tag
from imagebuilder.model.lock import Lock
from imagebuilder.model.locked_target import LockedTarget
from imagebuilder.model.reference import Reference
from imagebuilder.model.target import Target
from imagebuilder.publish.push import move_tag, read_tag, repository_of, require_movable
from imagebuilder.store.vouchers import Vouchers
from imagebuilder.store.workspace import Workspace
from imagebuilder.verify.verifier import verify_image


class MovingTag:
    """The tag that names a target's last promoted image."""

    def __init__(self, workspace: Workspace, name: str, target: Target, registry: str | None) -> None:
        require_movable(target.nightly.tag)
        self._workspace = workspace
        self._target = target
        self._tag = target.nightly.tag
        self._local = f"{name}:{self._tag}"
        self._repository = repository_of(registry, name) if registry else None

    def images(self, lock: Lock) -> list[Image]:
        """Return the images that it names, the local one first. There are none if the registry lacks the tag."""
        images = []
        if local := find_by_name(self._workspace, self._local, lock.platform):
            images.append(local)
        if self._repository:
            pushed = read_tag(self._repository, self._tag)
            if pushed is None:
                return []
            images.append(open_image(self._workspace, ImageRef.remote(pushed), lock.platform))
        return images

    def names_an_image_of(self, lock: Lock, vouchers: Vouchers) -> bool:
        """Return whether it names only images that were built from the lock, and the local one verifies."""
        images = self.images(lock)
        if not images or not all(is_image_of(image, lock) for image in images):
            return False
        # The registry's image was verified before it was pushed, so a quiet night does not download it again.
        local = [image for image in images if not ImageRef(image.name).in_registry]
        locked = LockedTarget(lock, self._target)
        return all(verify_image(self._workspace, image, locked, vouchers).ok for image in local)

    def move(self, image: Image, lock: Lock, pushed: Reference | None) -> None:
        """Point the tag at the image: in the registry first, as that is the one that may refuse."""
        if pushed:
            # Clusters find the image by its lock's tag.
            move_tag(self._workspace.store, pushed, lock_tag(lock.digest))
            move_tag(self._workspace.store, pushed, self._tag)
        name_image(self._workspace, image, self._local)


def is_image_of(image: Image, lock: Lock) -> bool:
    """Return whether the image says that it was built from the lock. Its files are not looked at."""
    return is_built_from(image.id, image.config.labels, lock)
