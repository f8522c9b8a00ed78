"""Checks that no lock file of a first-use compiler is baked in.

These locks are held by existing, so workers would wait for ever.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator

from imagebuilder.image.index.entry import Kind
from imagebuilder.model.verdict import Finding
from imagebuilder.verify.checks.faults import Fault, findings
from imagebuilder.verify.checks.subject import Subject

NAME = "jit-locks"
# Triton and FlashInfer are not here: they use flock, and a file of theirs that is left over holds nothing.
_VARIABLES = ("AITER_JIT_DIR", "AITER_ROOT_DIR", "MORI_JIT_CACHE_DIR", "TORCH_EXTENSIONS_DIR")
_IN_HOMES = (".aiter", ".mori", ".cache/torch_extensions")
_IN_SITES = ("aiter/jit", "aiter_meta/build")
_LOCK = re.compile(r"lock|lock_[^.]*|\.ninja_lock|(?!(Cargo|uv|poetry|yarn|Pipfile)\.).*\.lock")
# FlyDSL uses flock too and never deletes its files, and AITER ships that cache, filled, inside its own.
_FLOCKED = re.compile(r"/\.?(flydsl|triton)[^/]*/.*\.lock\Z")


def check(subject: Subject) -> Iterator[Finding]:
    """Yield a finding for each lock file in a compiler's cache."""
    view = subject.view
    faults = []
    for cache in dict.fromkeys(map(view.resolve, _caches(subject))):
        for path in sorted(view.walk(cache)):
            if _FLOCKED.search(path.removeprefix(cache)):
                continue
            if _LOCK.fullmatch(posixpath.basename(path)) and view.entries[path].kind is not Kind.FOLDER:
                problem = "is a lock left by a compile, and workers will wait for it for ever"
                hint = "add it to the target's `remove-paths`, or delete it where the image is made"
                faults.append(Fault(path, None, "error", problem, hint=hint))
    return findings(NAME, faults)


def _caches(subject: Subject) -> Iterator[str]:
    """Yield the folders where those compilers may keep their builds."""
    view = subject.view
    env = subject.image.config.env
    for name in _VARIABLES:
        folder = env.get(name, "")
        if folder.startswith("/") and folder.strip("/"):
            yield folder
    homes = ["/root", env.get("HOME") or "/root", *(f"/home/{name}" for name in view.listdir("/home"))]
    for home in homes:
        yield from (f"{home}/{cache}" for cache in _IN_HOMES)
    yield from (f"/tmp/{name}" for name in view.listdir("/tmp") if name.startswith("mori_jit_"))
    yield "/opt/vllm_cache/aiter_jit"
    if subject.python is None:
        return
    for site in subject.python.site_folders:
        for folder in (site, *subject.python.pth_folders(site)):
            yield from (f"{folder}/{cache}" for cache in _IN_SITES)
