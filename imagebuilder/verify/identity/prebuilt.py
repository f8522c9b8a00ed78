"""What differs between an image and the adopted one, whose name it has taken."""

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
    """Each file, variable and setting that differs. The image has failed already, so this only says why.

    It needs the adopted image's index: from the store, the engine or its registry. That can come and go, so the
    answer is not kept with the other checks'.
    """
    adopted, subject = LockedBase(workspace, lock.base, lock.platform), Subject(image, lock, None)
    try:
        view, config = adopted.view, adopted.config_bytes
    except (Unavailable, Refused) as error:
        message = f"the files that differ from {short(adopted.id)} cannot be named: {error.message}"
        return [Finding(check="files", severity="note", message=message)]
    return [*configuration.check(subject, config), *files.against(subject, view)]
