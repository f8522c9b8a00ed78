"""Says what differs between an image and the prebuilt one whose name it has taken."""

from __future__ import annotations

from imagebuilder.common.digests import short
from imagebuilder.common.errors import Refused, Unavailable
from imagebuilder.image.base import LockedBase
from imagebuilder.image.image import Image
from imagebuilder.model.lock import Lock
from imagebuilder.model.verdict import Finding
from imagebuilder.store.workspace import Workspace
from imagebuilder.verify.checks.subject import Subject
from imagebuilder.verify.identity import configuration, files


def changes(workspace: Workspace, image: Image, lock: Lock) -> list[Finding]:
    """Return each file, variable and setting that differs. The image has failed already; this says why.

    It needs the prebuilt image's index: from the store, the engine or its registry. That can come
    and go, so the answer is not kept with those of the other checks.
    """
    prebuilt = LockedBase(workspace, lock.base, lock.platform)
    subject = Subject(image, lock, None)
    try:
        view = prebuilt.view
        config = prebuilt.config_bytes
    except (Unavailable, Refused) as error:
        message = f"the files that differ from {short(prebuilt.id)} cannot be named: {error.message}"
        return [Finding(check="files", severity="note", message=message)]
    return [*configuration.check(subject, config), *files.against(subject, view)]
