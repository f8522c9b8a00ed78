"""What the shell offers on Tab.

A project that cannot be read offers nothing, since an error would garble the line.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from imagebuilder.common.errors import ImagebuilderError
from imagebuilder.model.project import Project

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

_Names = Callable[[click.Context], Iterable[str]]


def _completer(names: _Names) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    """Turn a function that lists names into a completion callback of click's."""

    def complete(context: click.Context, _parameter: click.Parameter, typed: str) -> list[str]:
        try:
            return sorted(name for name in names(context) if name.startswith(typed))
        except (ImagebuilderError, OSError):
            return []

    return complete


def _project(context: click.Context) -> Project:
    return Project.find(context.find_root().params.get("directory") or Path.cwd())


@_completer
def complete_target(context: click.Context) -> list[str]:
    """Offer the project's targets."""
    return _project(context).target_names()


@_completer
def complete_shipped_target(_context: click.Context) -> list[str]:
    """Offer the targets that come with imagebuilder."""
    return Project.shipped().target_names()


@_completer
def complete_recipe(context: click.Context) -> list[str]:
    """Offer the project's recipes."""
    from imagebuilder.plan.recipe.files import recipe_names

    return recipe_names(_project(context))


@_completer
def complete_target_or_pin(context: click.Context) -> Iterable[str]:
    """Offer targets, or after `lock --update` the names of their pins."""
    from imagebuilder.lock.moves import movable_names

    project = _project(context)
    if not context.params.get("update"):
        return project.target_names()
    selected = project.select(context.params.get("targets") or ())
    return {pin for name in selected for pin in movable_names(project, name)}


def complete_file(_context: click.Context, _parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    """Leave it to the shell to offer file names."""
    from click.shell_completion import CompletionItem

    return [CompletionItem(typed, type="file")]
