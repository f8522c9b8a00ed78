"""How the image's config, and a build's arguments, follow from the base's config and the lock."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from imagebuilder.model.env_values import IN_BUILD_ARGS, IN_ENV, expand
from imagebuilder.model.labels import LOCK_LABEL, TARGET_LABEL
from imagebuilder.model.lock import BuildPin, Lock


def environment(lock: Lock, base_env: Mapping[str, str]) -> dict[str, str]:
    """Return the image's variables."""
    kept = {name: value for name, value in base_env.items() if name not in lock.unset_env}
    own = expand(lock.env, lock.env_order, IN_ENV, given_to_env(lock, base_env))
    return kept | dict(sorted(own.items()))


def given_to_env(lock: Lock, base_env: Mapping[str, str]) -> dict[str, str]:
    """Return what `[env]` can refer to besides its own keys."""
    return {**base_env, "GPU_ARCH": lock.gpu_arch}


def given_to_build(lock: Lock, name: str, jobs: int) -> dict[str, str]:
    """Return the arguments that every component's Dockerfile gets."""
    return {"GPU_ARCH": lock.gpu_arch, "JOBS": str(jobs), "VERSION": lock.components[name].version or ""}


def build_arguments(build: BuildPin, base_env: Mapping[str, str], given: dict[str, str]) -> dict[str, str]:
    """Return all arguments of a component's Dockerfile: those that it is given, and its `build-args`."""
    return given | expand(build.args, build.args_order, IN_BUILD_ARGS, {**base_env, **given})


def runtime_config(lock: Lock, base_runtime: Mapping[str, Any], base_env: Mapping[str, str]) -> dict[str, Any]:
    """Return the "config" object of the image, which has no entrypoint."""
    config = {key: value for key, value in base_runtime.items() if value and key not in ("Entrypoint", "Image")}
    if base_runtime.get("Entrypoint"):
        config.pop("Cmd", None)  # it held the entrypoint's arguments
    config.setdefault("Cmd", ["/bin/sh"])
    config["Env"] = [f"{name}={value}" for name, value in environment(lock, base_env).items()]
    config["Labels"] = {**config.get("Labels", {}), TARGET_LABEL: lock.target, LOCK_LABEL: lock.digest}
    return config
