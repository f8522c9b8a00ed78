"""The environment of a process.

There is one order of precedence, lowest first: image, default, connector, recipe, role, site, -e.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from imagebuilder.common.credentials import is_hidden
from imagebuilder.common.declared_secrets import declare, declare_variables
from imagebuilder.common.errors import BadInput
from imagebuilder.common.text import VARIABLE
from imagebuilder.common.toml import Table
from imagebuilder.common.yaml import Scalar, where_of
from imagebuilder.model.plan import Origin, Variable, shown
from imagebuilder.model.recipe_rules import check_secret, check_variable
from imagebuilder.model.site import Site
from imagebuilder.plan.recipe.files import Recipe
from imagebuilder.plan.recipe.scope import Scope

# A package in a mounted home folder must not stand in for a verified one.
DEFAULTS = {"PYTHONNOUSERSITE": "1"}
_ADAPTER_VARIABLES = ("NCCL_IB_HCA", "MORI_RDMA_DEVICES")
_INTERFACE_VARIABLES = ("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME")
NETWORK_VARIABLES = (*_ADAPTER_VARIABLES, *_INTERFACE_VARIABLES)
"""Those that name the site's own adapters and interface."""


class Layer(NamedTuple):
    """The variables and secrets that come from one origin."""

    origin: Origin
    values: dict[str, Any]
    secrets: Sequence[str] = ()
    where: str = ""


def _parsed(options: Sequence[str]) -> dict[str, str | None]:
    """Return the values of -e options by name. One that is given by its name alone has None."""
    found: dict[str, str | None] = {}
    for option in options:
        name, equals, value = option.partition("=")
        if not VARIABLE.fullmatch(name):
            raise BadInput(f"-e takes NAME=VALUE or NAME, and {name!r} cannot name a variable")
        found[name] = value if equals else None
    return found


def secret_values(options: Sequence[str]) -> dict[str, str]:
    """Return the credentials among -e NAME=VALUE options.

    A plan has only their names, so the launcher must carry the values.
    """
    given = _parsed(options)
    return {name: value for name, value in given.items() if value is not None and is_hidden(name, value)}


def declare_secrets(recipe: Recipe, site: Site, options: Sequence[str]) -> None:
    """Register the secrets of the recipe, the site and -e, so that output hides them.

    This must come before anything is said of the recipe, since a shell may have put a secret's
    value into an argument.
    """
    by_name = [name for name, value in _parsed(options).items() if value is None]
    declare_variables([*_secrets_in(recipe.arms), *site.secrets, *by_name])
    declare(secret_values(options).values())


def _secrets_in(part: object) -> Iterator[str]:
    """Yield the names under each `secrets`, in these tables of a recipe and those inside them."""
    if isinstance(part, dict):
        for inner in part.values():
            yield from _secrets_in(inner)
    elif isinstance(part, Table):
        yield from getattr(part, "secrets", ())
        for inner in msgspec.structs.astuple(part):
            yield from _secrets_in(inner)


def outer_layers(site: Site, options: Sequence[str]) -> list[Layer]:
    """Return the layers that stand above the recipe: the site's, and that of -e."""
    derived: dict[str, str] = {}
    if site.rdma_devices:
        derived |= dict.fromkeys(_ADAPTER_VARIABLES, ",".join(site.rdma_devices))
    if site.interface:
        derived |= dict.fromkeys(_INTERFACE_VARIABLES, site.interface)
    given = _parsed(options)
    values = {name: value for name, value in given.items() if value is not None and not is_hidden(name, value)}
    return [
        Layer("site", derived | site.env, site.secrets),
        Layer("-e", values, [name for name in given if name not in values]),
    ]


def merge_layers(
    layers: Iterable[Layer], image_env: dict[str, str], scope: Scope
) -> tuple[dict[str, Variable], list[str]]:
    """Return the variables, and the names of the secrets. The layers come in rising precedence."""
    variables: dict[str, Variable] = {}
    secrets: set[str] = set()
    for layer in layers:
        for name, typed in layer.values.items():
            is_expression = isinstance(typed, Scalar) and "${{" in typed
            if is_expression and scope.value(typed) is None:
                continue  # An expression that gives null sets nothing.
            value = scope.text(typed)
            check_variable(name, shown(value))
            where = where_of(typed) or layer.where
            overrides = _overridden_origins(variables.get(name), is_in_image=name in image_env)
            variables[str(name)] = Variable(value, layer.origin, where, overrides)
            secrets.discard(name)
        for name in layer.secrets:
            check_secret(name)
            variables.pop(name, None)
            secrets.add(str(name))
    return dict(sorted(variables.items())), sorted(secrets)


def _overridden_origins(below: Variable | None, *, is_in_image: bool) -> tuple[Origin, ...]:
    if below:
        return (*below.overrides, below.origin)
    if is_in_image:
        return ("image",)
    return ()
