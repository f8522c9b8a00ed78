"""How the image's config follows from the base's and the lock."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from imagebuilder.model.labels import LOCK_LABEL, TARGET_LABEL
from imagebuilder.model.lock import Lock

_REFERENCE = re.compile(r"(:?)\$\{(\w+)\}(:?)")


def environment(lock: Lock, base_env: Mapping[str, str]) -> dict[str, str]:
    known = {**base_env, "GPU_ARCH": lock.gpu_arch}
    kept = {name: value for name, value in base_env.items() if name not in lock.unset_env}
    return kept | {name: expand(value, known) for name, value in sorted(lock.env.items())}


def expand(text: str, known: Mapping[str, str]) -> str:
    def replace(found: re.Match[str]) -> str:
        before, value, after = found[1], known.get(found[2], ""), found[3]
        # An empty element of a search path means the working directory, so an unset variable takes its colon along.
        return f"{before}{value}{after}" if value else (before and after)

    return _REFERENCE.sub(replace, text)


def runtime_config(lock: Lock, base_runtime: Mapping[str, Any], base_env: Mapping[str, str]) -> dict[str, Any]:
    """The "config" object of the image."""
    config = {key: value for key, value in base_runtime.items() if value and key not in ("Entrypoint", "Image")}
    if base_runtime.get("Entrypoint"):
        config.pop("Cmd", None)  # it held the entrypoint's arguments
    config.setdefault("Cmd", ["/bin/sh"])
    config["Env"] = [f"{name}={value}" for name, value in environment(lock, base_env).items()]
    config["Labels"] = {**config.get("Labels", {}), TARGET_LABEL: lock.target, LOCK_LABEL: lock.digest}
    return config
