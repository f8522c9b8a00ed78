"""Applying a component's patches: to a work tree, a wheel, or a package of the base."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path

from imagebuilder.common.errors import BadInput
from imagebuilder.model.lock import ProjectFile
from imagebuilder.store.archives import inside
from imagebuilder.store.store import Store
from imagebuilder.tools.git import repository


def apply_patches(
    store: Store, what: str, patches: list[ProjectFile], folder: Path, *, checked_out: bool = False
) -> None:
    """Apply the stored patches to a folder, in order. `what` names the component in errors."""
    for patch in patches:
        content = store.read(patch.sha256, patch.path)
        repository.apply_patch(folder, content, f"{patch.path}, a patch of {what},", checked_out=checked_out)


def patched_files(
    store: Store, what: str, patches: list[ProjectFile], read: Callable[[list[str]], Mapping[str, bytes]]
) -> dict[str, bytes | None]:
    """Return each file that the patches touch, as it is afterwards, or None if it is deleted.

    `read` is given the paths, and returns the originals that exist.
    """
    if not patches:
        return {}
    touched: set[str] = set()
    for patch in patches:
        touched.update(repository.patched_paths(store.read(patch.sha256, patch.path)))
    paths = sorted(touched)
    with store.scratch() as folder:
        places = {path: inside(folder, path, f"in a patch of {what}") for path in paths}
        for path, content in read(paths).items():
            places[path].parent.mkdir(parents=True, exist_ok=True)
            places[path].write_bytes(content)
        apply_patches(store, what, patches, folder)
        written = {str(file.relative_to(folder)): file for file in folder.rglob("*") if not file.is_dir()}
        if any(file.is_symlink() for file in written.values()):
            raise BadInput(f"a patch of {what} makes a symlink, which a Python package cannot hold")
        return dict.fromkeys(paths) | {path: file.read_bytes() for path, file in written.items()}
