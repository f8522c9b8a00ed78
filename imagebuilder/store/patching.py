"""Patching files that are not in a work tree: those of a wheel, or of a package in the base."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from imagebuilder.model.errors import BadInput
from imagebuilder.model.lock import ProjectFile
from imagebuilder.store.sources import apply_patches, inside
from imagebuilder.store.store import Store
from imagebuilder.tools import git


def patched_files(
    store: Store, what: str, patches: list[ProjectFile], read: Callable[[list[str]], Mapping[str, bytes]]
) -> dict[str, bytes | None]:
    """Each file that the patches touch, as it is afterwards; None if deleted. `read` gives the originals there are."""
    if not patches:
        return {}
    paths = sorted({path for patch in patches for path in git.patched_paths(store.read(patch.sha256, patch.path))})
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
