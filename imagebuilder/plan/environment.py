"""One precedence for the environment: image, default, connector, recipe, role, site, -e."""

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


class Layer(NamedTuple):
    origin: Origin
    values: dict[str, Any]
    secrets: Sequence[str] = ()
    where: str = ""


def _parsed(options: Sequence[str]) -> dict[str, str | None]:
    found: dict[str, str | None] = {}
    for option in options:
        name, equals, value = option.partition("=")
        if not VARIABLE.fullmatch(name):
            raise BadInput(f"-e takes NAME=VALUE or NAME, and {name!r} cannot name a variable")
        found[name] = value if equals else None
    return found


def secret_values(options: Sequence[str]) -> dict[str, str]:
    """The credentials among -e NAME=VALUE options. A plan has only their names, so the launcher must carry them."""
    return {name: value for name, value in _parsed(options).items() if value is not None and is_hidden(name, value)}


def declare_secrets(recipe: Recipe, site: Site, options: Sequence[str]) -> None:
    """Before anything is said of the recipe, since a shell may have put a secret's value into an argument."""
    by_name = [name for name, value in _parsed(options).items() if value is None]
    declare_variables([*_secrets_in(recipe.arms), *site.secrets, *by_name])
    declare(secret_values(options).values())


def _secrets_in(part: object) -> Iterator[str]:
    """The names under each `secrets`, in these tables of a recipe and those inside them."""
    if isinstance(part, dict):
        for inner in part.values():
            yield from _secrets_in(inner)
    elif isinstance(part, Table):
        yield from getattr(part, "secrets", ())
        for inner in msgspec.structs.astuple(part):
            yield from _secrets_in(inner)


def outer_layers(site: Site, options: Sequence[str]) -> list[Layer]:
    """What stands above the recipe."""
    derived: dict[str, str] = {}
    if site.rdma_devices:
        derived |= dict.fromkeys(("NCCL_IB_HCA", "MORI_RDMA_DEVICES"), ",".join(site.rdma_devices))
    if site.interface:
        derived |= dict.fromkeys(("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"), site.interface)
    given = _parsed(options)
    values = {name: value for name, value in given.items() if value is not None and not is_hidden(name, value)}
    return [
        Layer("site", derived | site.env, site.secrets),
        Layer("-e", values, [name for name in given if name not in values]),
    ]


def settle(layers: Iterable[Layer], image: dict[str, str], scope: Scope) -> tuple[dict[str, Variable], list[str]]:
    """The variables, and the names of the secrets. Layers come in rising precedence."""
    variables: dict[str, Variable] = {}
    secrets: set[str] = set()
    for layer in layers:
        for name, typed in layer.values.items():
            if isinstance(typed, Scalar) and "${{" in typed and scope.value(typed) is None:
                continue
            value = scope.text(typed)
            check_variable(name, shown(value))
            below = variables.get(name)
            hidden: tuple[Origin, ...] = ("image",) if name in image else ()
            hidden = (*below.overrides, below.origin) if below else hidden
            variables[str(name)] = Variable(value, layer.origin, where_of(typed) or layer.where, hidden)
            secrets.discard(name)
        for name in layer.secrets:
            check_secret(name)
            variables.pop(name, None)
            secrets.add(str(name))
    return dict(sorted(variables.items())), sorted(secrets)
