"""The models that `lock` and `fetch` work on: those of the recipes, or those that the user names."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection, Sequence

from imagebuilder.cli.invocation import Invocation
from imagebuilder.common.errors import BadInput, suggest
from imagebuilder.common.files import read_text
from imagebuilder.model.model_lock import HUB_NAME, REVISION, ModelRef
from imagebuilder.model.project import Project

_REVISION_KEY = re.compile(r"revision[\"']?\s*:")


def names_a_model(word: str) -> bool:
    """Return whether an argument is ORG/NAME or ORG/NAME@REVISION, and not a target or a pin."""
    return "/" in word and not word.lower().startswith("locks/")


def targets_and_models(invocation: Invocation, words: Sequence[str]) -> tuple[list[str], list[ModelRef]]:
    """Return the targets and the models that some arguments name."""
    targets = [invocation.project.target_name(word) for word in words if not names_a_model(word)]
    models = named_models(invocation, [word for word in words if names_a_model(word)])
    return list(dict.fromkeys(targets)), models


def models_of_recipes(invocation: Invocation, targets: Collection[str] | None = None) -> list[ModelRef]:
    """Return the models with a revision, in all recipes or in those that use one of these targets."""
    project = invocation.project
    if not _mentions_a_revision(project):
        return []
    from imagebuilder.plan import recipe_contents
    from imagebuilder.plan.recipe.files import recipe_names

    models = []
    for name in recipe_names(project):
        try:
            contents = recipe_contents(project, name)
        except BadInput as error:  # A recipe in the making must not keep a target from being locked.
            invocation.workspace.progress.warn(f"the models of {name} are left out: {error.message}")
            continue
        if targets is None or any(target in targets for target in contents.targets):
            models += contents.models
    return list(dict.fromkeys(models))


def _mentions_a_revision(project: Project) -> bool:
    """Look at the recipes' text, which is far quicker than reading them as recipes."""
    for path in (project.root / "recipes").rglob("*"):
        if path.suffix.lower() not in (".yaml", ".yml"):
            continue
        with contextlib.suppress(BadInput):
            if _REVISION_KEY.search(read_text(path)):
                return True
    return False


def named_models(invocation: Invocation, words: Sequence[str]) -> list[ModelRef]:
    """Return the models that some arguments name. ORG/NAME stands for each revision that a recipe has."""
    models = []
    for word in words:
        name, at, revision = word.partition("@")
        if not at:
            models += _revisions_of(invocation, name)
        elif HUB_NAME.fullmatch(name) and REVISION.fullmatch(revision):
            models.append(ModelRef(name, revision))
        else:
            raise BadInput(f"{word!r} is not a model, as in ORG/NAME@REVISION")
    return list(dict.fromkeys(models))


def _revisions_of(invocation: Invocation, name: str) -> list[ModelRef]:
    known = models_of_recipes(invocation)
    found = [model for model in known if model.name.lower() == name.lower()]
    if not found:
        hint = suggest(name, {model.name for model in known})
        raise BadInput(f"{name!r} is no target, and no model to which a recipe gives a revision", hint=hint)
    return found
