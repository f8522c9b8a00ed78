"""Which files' bytes the index keeps. A change here needs a new INDEX_FORMAT."""

from __future__ import annotations

import re

MAX_KEPT_BYTES = 64 * 2**20
_MAX_PTH_BYTES = 2**18
_NAMES = {
    *("version.py", "_version.py", "__version__.py", "commit_id.py", "sitecustomize.py", "usercustomize.py"),
    *("pyvenv.cfg", "patchlevel.h", "os-release", "pins.json"),
}
_METADATA_NAMES = {
    *("METADATA", "RECORD", "WHEEL", "entry_points.txt", "top_level.txt", "direct_url.json"),
    *("PKG-INFO", "installed-files.txt", "requires.txt"),
}
# /app and /opt/rocm may be symlinks, so their files are known by the end of the path.
_NAME = re.compile(r"(?s).*\.(?i:egg-info|egg-link)|__editable__.*finder\.py|versions.*\.txt")
_ENDS = ("/.info/version", "/etc/passwd", "/var/lib/dpkg/status", "/etc/apt/sources.list")
_FOLDERS = ("/app/imagebuilder/", "/etc/ld.so.", "/etc/apt/sources.list.d/")


def is_kept_kind(path: str, size: int) -> bool:
    folder, _, name = path.rpartition("/")
    if name in _METADATA_NAMES and folder.lower().endswith((".dist-info", ".egg-info", ".egg/egg-info")):
        return True
    if name.endswith(".pth"):  # Also the suffix of torch's weights.
        return size <= _MAX_PTH_BYTES or folder.endswith("-packages")
    return (
        name in _NAMES
        or path.endswith(_ENDS)
        or _FOLDERS[0] in path
        or path.startswith(_FOLDERS)
        or (name == "version.json" and "/cuda" in folder)
        or _NAME.fullmatch(name) is not None
    )
