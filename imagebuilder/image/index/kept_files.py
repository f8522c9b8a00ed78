"""Which files' bytes the index keeps. A change here needs a new INDEX_FORMAT."""

from __future__ import annotations

import re

MAX_KEPT_BYTES = 64 * 2**20
_MAX_PTH_BYTES = 2**18
# Files that are kept wherever they are.
_NAMES = {
    *("version.py", "_version.py", "__version__.py", "commit_id.py", "sitecustomize.py", "usercustomize.py"),
    *("pyvenv.cfg", "patchlevel.h", "os-release", "pins.json"),
}
# Files that are kept in a distribution's metadata folder.
_METADATA_NAMES = {
    *("METADATA", "RECORD", "WHEEL", "entry_points.txt", "top_level.txt", "direct_url.json"),
    *("PKG-INFO", "installed-files.txt", "requires.txt"),
}
_NAME_PATTERN = re.compile(r"(?s).*\.(?i:egg-info|egg-link)|__editable__.*finder\.py|versions.*\.txt")
# /app and /opt/rocm may be symlinks, so their files are known by the end of the path.
_MANIFEST_FOLDER = "/app/imagebuilder/"
_ENDS = ("/.info/version", "/etc/passwd", "/var/lib/dpkg/status", "/etc/apt/sources.list")
_STARTS = ("/etc/ld.so.", "/etc/apt/sources.list.d/")


def is_kept_kind(path: str, size: int) -> bool:
    """Return whether the checks read this kind of file, so that the index must keep its bytes."""
    folder, _, name = path.rpartition("/")
    if name in _METADATA_NAMES and folder.lower().endswith((".dist-info", ".egg-info", ".egg/egg-info")):
        return True
    if name.endswith(".pth"):  # Also the suffix of torch's weights.
        return size <= _MAX_PTH_BYTES or folder.endswith("-packages")
    return (
        name in _NAMES
        or path.endswith(_ENDS)
        or _MANIFEST_FOLDER in path
        or path.startswith(_STARTS)
        or (name == "version.json" and "/cuda" in folder)
        or _NAME_PATTERN.fullmatch(name) is not None
    )
