"""How the image's config follows from the base's and the lock."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from imagebuilder.model.labels import LOCK_LABEL, TARGET_LABEL
from imagebuilder.model.lock import Lock

_REFERENCE = re.compile(r"\$\{(\w+)\}")


def environment(lock: Lock, base_env: Mapping[str, str]) -> dict[str, str]:
    known = {**base_env, "GPU_ARCH": lock.gpu_arch}
    kept = {name: value for name, value in base_env.items() if name not in lock.unset_env}
    return kept | {name: expand(value, known) for name, value in sorted(lock.env.items())}


def expand(text: str, known: Mapping[str, str]) -> str:
    """An empty element of a search path means the working directory, so an unset variable takes its colon along."""
    elements = (
        (element, _REFERENCE.sub(lambda found: known.get(found[1], ""), element)) for element in text.split(":")
    )
    return ":".join(expanded for element, expanded in elements if expanded or not element)


def runtime_config(lock: Lock, base_runtime: Mapping[str, Any], base_env: Mapping[str, str]) -> dict[str, Any]:
    """The "config" object of the image."""
    config = {key: value for key, value in base_runtime.items() if value and key not in ("Entrypoint", "Image")}
    if base_runtime.get("Entrypoint"):
        config.pop("Cmd", None)  # it held the entrypoint's arguments
    config.setdefault("Cmd", ["/bin/sh"])
    config["Env"] = [f"{name}={value}" for name, value in environment(lock, base_env).items()]
    config["Labels"] = {**config.get("Labels", {}), TARGET_LABEL: lock.target, LOCK_LABEL: lock.digest}
    return config
