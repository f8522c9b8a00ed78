"""What `push` and `build --push` do with a verified image."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from imagebuilder.build.pipeline import write_record
from imagebuilder.cli.invocation import Invocation
from imagebuilder.common.errors import BadInput
from imagebuilder.image.image import Image
from imagebuilder.model.image_ref import plain_registry
from imagebuilder.model.labels import lock_tag
from imagebuilder.model.lock import Lock
from imagebuilder.model.site import find_site
from imagebuilder.model.verdict import Verdict
from imagebuilder.publish.push import move_tag, push_image, repository_of, require_movable


@dataclass
class Pusher:
    """Pushes images as one command's options say."""

    invocation: Invocation
    prefix: str
    tags: tuple[str, ...]
    key: str | None

    @classmethod
    def checked(
        cls, invocation: Invocation, registry: str | None, target: str, tags: tuple[str, ...], key: str | None
    ) -> Pusher:
        """Refuse a bad prefix or tag before anything is built, verified or sent."""
        prefix = registry or find_site(invocation.project).registry
        if not prefix:
            raise BadInput("no registry to push to", hint="give --registry PREFIX, or set `registry` in the site file")
        repository_of(prefix, target)
        for tag in tags:
            require_movable(tag)
        return cls(invocation, plain_registry(prefix), tags, key)

    def push(self, image: Image, lock: Lock, verdict: Verdict, lock_file: Path | None) -> dict[str, Any]:
        """Push the image and move its tags. Return what --json says of that."""
        workspace = self.invocation.workspace
        project = self.invocation.project
        pushed = push_image(workspace, project, image, lock, verdict, self.prefix, key=self.key, lock_file=lock_file)
        moving = [lock_tag(lock.digest), *self.tags]
        for tag in moving:
            move_tag(workspace.store, pushed.reference, tag)
        given = [pushed.tag, *moving]
        sent = f"sent {pushed.layers_sent} of {pushed.layers} layers ({pushed.bytes_sent / 1e6:.1f} MB)"
        if pushed.signed:
            sent += "; signed"
        workspace.progress.say(f"{lock.target}: {sent}; tagged {', '.join(given)}")

        entry = {**vars(pushed), "reference": str(pushed.reference), "tags": given, "image_id": image.id}
        if pushed.base_index:
            entry["base_index"] = pushed.base_index.installed
            lock_path = lock_file or project.lock_path(lock.target)
            write_record(workspace, lock_path, lock, {pushed.base_index}, shed=False)
        return entry
