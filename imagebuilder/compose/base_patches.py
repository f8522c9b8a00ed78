"""Applying a target's patches to a Python package that the base has."""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import posixpath

from imagebuilder.common.errors import BadInput
from imagebuilder.image.base import LockedBase
from imagebuilder.model.lock import ComponentPin
from imagebuilder.store.patching import patched_files
from imagebuilder.store.store import Store


def patch_base_package(store: Store, base: LockedBase, name: str, pin: ComponentPin) -> dict[str, str]:
    """Put each file that the patches write in the store, and return their digests by real path.

    The paths in the patches start at site-packages.
    """
    if not (base.python and pin.distribution):
        raise BadInput(f"{name} has patches, and is no Python distribution of the base")
    distribution = base.python.distributions[pin.distribution]

    def real(path: str) -> str:
        return base.view.resolve(posixpath.join(distribution.site, path))

    def read(paths: list[str]) -> dict[str, bytes]:
        present = [path for path in paths if base.view.get(real(path))]
        contents = base.image().read_files([real(path) for path in present])
        return {path: contents[real(path)] for path in present}

    written = {}
    for path, content in patched_files(store, name, pin.patches, read).items():
        if content is None:
            raise BadInput(f"a patch of {name} deletes {path}", hint=f'use remove-paths = ["{real(path)}"] for that')
        written[path] = content
    record = base.view.read_text(f"{distribution.info_path}/RECORD")
    if record is not None:
        written[f"{posixpath.basename(distribution.info_path)}/RECORD"] = _updated_record(record, written)
    return {real(path): store.add(content) for path, content in written.items()}


def _updated_record(record: str, written: dict[str, bytes]) -> bytes:
    """Return the RECORD with the hash and size of each file that was written."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows(row for row in csv.reader(record.splitlines()) if row and row[0] not in written)
    for path, content in sorted(written.items()):
        encoded = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
        writer.writerow((path, f"sha256={encoded}", len(content)))
    return text.getvalue().encode()
