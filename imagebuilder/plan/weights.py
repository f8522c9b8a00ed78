"""The models that a recipe names, and the rules for mounting their weights."""

from __future__ import annotations

from collections.abc import Collection, Iterable

import msgspec

from imagebuilder.common.yaml import fail
from imagebuilder.model.model_lock import HUB_NAME, REVISION, ModelRef
from imagebuilder.model.plan import Mount, Process, shown
from imagebuilder.plan.recipe.schema import FurtherModel, Model, RecipeBody
from imagebuilder.plan.recipe.scope import Scope

_CACHE_VARIABLES = ("HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_CACHE")
_CACHE_OPTIONS = ("--download-dir", "--cache-dir")
_CACHE_PARTS = ("snapshots", "models--", "hub")


def model_ref(model: Model | FurtherModel, scope: Scope) -> ModelRef | None:
    """Return the model of the hub that an entry asks for, or None if it has no revision."""
    if model.revision is None:
        return None
    ref = ModelRef(scope.string(model.name), scope.string(model.revision))
    if not HUB_NAME.fullmatch(ref.name):
        fail(model.name, f"{ref.name!r} is not a name on the hub", "a model with a `revision` is named ORG/NAME")
    if not REVISION.fullmatch(ref.revision):
        fail(model.revision, f"{ref.revision!r} is not a branch, a tag or a commit")
    if isinstance(model, Model) and model.path:
        hint = "leave out `path`, and name the folder under `models` in the site file"
        fail(model.path, "weights at a `path` cannot be checked against a `revision`", hint)
    return ref


def further_model(entry: str | FurtherModel) -> FurtherModel:
    """Return an entry of `models` in its long form."""
    if isinstance(entry, str):
        return FurtherModel(name=entry)
    return entry


def model_refs(body: RecipeBody, scope: Scope) -> list[ModelRef]:
    """Return the models to which a recipe gives a revision."""
    models = [body.model, *map(further_model, body.models.values())]
    refs = [model_ref(model, scope) for model in models if model]
    return [ref for ref in refs if ref]


def refuse_covering(typed: str, destination: str, locked: Iterable[Mount]) -> None:
    """Refuse a mount at or inside locked weights, as the process would not see what was checked."""
    for weights in locked:
        if f"{destination}/".startswith(f"{weights.destination}/"):
            message = f"the mount at {destination} would change the locked model {weights.model}"
            fail(typed, message, "mount it somewhere else, or leave out the model's `revision`")


def keep_whole_caches(process: Process, locked: Collection[str]) -> None:
    """Turn unlocked weights into a plain mount, where the process itself treats them as a hub cache."""
    for index, mount in enumerate(process.mounts):
        if mount.model and mount.model not in locked and _is_used_as_cache(process, mount.destination):
            process.mounts[index] = msgspec.structs.replace(mount, model="")


def _is_used_as_cache(process: Process, folder: str) -> bool:
    values = {name: shown(variable.value) for name, variable in process.env.items()}
    if any(values.get(name, "").rstrip("/") == folder for name in _CACHE_VARIABLES):
        return True
    text = " ".join([*map(shown, process.argv), *values.values()]).replace("=", " ")
    signs = [f"{folder}/{part}" for part in _CACHE_PARTS]
    signs += [f"{option} {folder}" for option in _CACHE_OPTIONS]
    return any(sign in text for sign in signs)
