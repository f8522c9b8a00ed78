"""Keeping an artefact out of the shared store until its image has passed the check `credentials`.

Only an image says where a home folder is and where links lead. So here a name counts in any folder,
and verify has the last word.
"""

from __future__ import annotations

import hashlib
import re

from imagebuilder.common.credential_files import BELOW_A_HOME, HOST_KEY
from imagebuilder.common.digests import digest_of_value
from imagebuilder.model.manifest import FileList
from imagebuilder.store.artefacts import Artefact, file_list_of
from imagebuilder.store.records import Record
from imagebuilder.store.store import Store

_IN_ANY_FOLDER = rf"(^|/)({BELOW_A_HOME}|{HOST_KEY})\Z"
_LINK_TO_A_FOLDER = r"/(\.ssh|\.aws|\.docker|\.cache|\.cache/huggingface|etc/ssh)\Z"
_EMPTY = hashlib.sha256().hexdigest()
_UNCHECKED = Record("unchecked-credentials", list[str])


def unchecked_credentials(store: Store, artefact: Artefact) -> list[str]:
    """Return the artefact's files that are named like a credential, unless an image with them has passed."""
    paths = _UNCHECKED.recall(store, _key(artefact))
    if paths is None:
        paths = _suspects(file_list_of(store, artefact, "a component"))
        _UNCHECKED.remember(store, _key(artefact), paths)
    return paths


def note_passed(store: Store, artefact: Artefact) -> None:
    """Record that an image with this artefact has passed verify."""
    _UNCHECKED.remember(store, _key(artefact), [])


def _suspects(listing: FileList) -> list[str]:
    paths = [file.path for file in listing.files if file.kind != "folder" and file.content != _EMPTY]
    for wheel in listing.wheels:
        paths += [file.path for file in wheel.files if file.size]
    links = [file.path for file in listing.files if file.kind == "symlink"]
    return [*filter(re.compile(_IN_ANY_FOLDER).search, paths), *filter(re.compile(_LINK_TO_A_FOLDER).search, links)]


def _key(artefact: Artefact) -> str:
    """Return a key that changes when a release knows more names."""
    return digest_of_value([artefact.digest, _IN_ANY_FOLDER, _LINK_TO_A_FOLDER])
