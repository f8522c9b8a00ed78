"""Finding and reading a recipe, with the files that it extends and its arms."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from imagebuilder.common.errors import BadInput, suggest
from imagebuilder.common.yaml import Scalar, as_struct, count_values, fail, overlay, read_yaml, where_of
from imagebuilder.model.compared import ComparedMetric
from imagebuilder.model.project import Project
from imagebuilder.plan.recipe.judging import compared_in, repeats_of
from imagebuilder.plan.recipe.schema import RecipeBody
from imagebuilder.plan.recipe.values import as_list

MAX_EXTENDS = 16
MAX_ARMS = 1000
MAX_VALUES_IN_ARMS = 2_000_000
SUFFIXES = (".yaml", ".yml")
LABEL = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,59}")
_MAX_PARENT_NAME = 200  # Far longer ones make the file system raise an error.
_NOT_IN_AN_ARM = ("name", "description", "extends", "arms", "repeats", "compare")


@dataclass(frozen=True)
class Recipe:
    """A recipe as read from its files. Its expressions are not filled in yet."""

    name: str
    path: Path
    description: str
    target: str
    arms: dict[str, RecipeBody]
    """Each with the rest of the file merged in. A recipe without arms has one, named ``."""
    files: list[Path]
    """Its own, and those that it extends."""
    repeats: int = 1
    compare: list[ComparedMetric] = field(default_factory=list)


def recipe_names(project: Project) -> list[str]:
    """Return the names of the project's recipes.

    Files whose names start with `_`, and those in subfolders, are shared settings and not recipes.
    """
    return sorted({path.stem for path in _recipe_files(project)})


def _recipe_files(project: Project) -> list[Path]:
    yaml_files = (path for path in project.root.glob("recipes/*") if path.suffix.lower() in SUFFIXES)
    return sorted(path for path in yaml_files if not path.name.startswith(("_", ".")))


def recipe_path(project: Project, typed: str) -> Path:
    """Return the file of a recipe, given its name in recipes/ or its path."""
    name = typed.removeprefix("recipes/")
    if Path(typed).suffix.lower() in SUFFIXES:
        for path in (Path(typed), project.root / typed):
            if path.is_file():
                return path.absolute()
        name = name.rpartition(".")[0]
    found = [path for path in _recipe_files(project) if path.stem.lower() == name.lower()]
    if not found:
        raise BadInput(
            f"no recipe {typed!r} in {project.root / 'recipes'}",
            hint=suggest(name, recipe_names(project)),
        )
    if len(found) > 1:
        raise BadInput(
            f"{found[0]} and {found[1]} are both the recipe {name!r}",
            hint="rename or remove one",
        )
    return found[0]


def load_recipe(project: Project, typed: str) -> Recipe:
    """Read a recipe by its name or path."""
    path = recipe_path(project, typed)
    reader = _RecipeReader(project.root)
    data = reader.merged(path, ())
    arms = data.pop("arms", None) or {}
    _check_arms(arms, data)

    documents = {str(name): _with_arm(data, name, arm) for name, arm in arms.items()}
    if not documents:
        documents = {"": data}
    shown = reader.shown(path)
    bodies = {name: as_struct(document, RecipeBody, shown) for name, document in documents.items()}

    first = next(iter(bodies.values()))
    target = data.get("target")
    if not isinstance(target, str):  # Only the arms name one.
        target = first.target
    description = str(first.description).strip()
    return Recipe(path.stem, path, description, target, bodies, reader.files, repeats_of(first), compared_in(first))


def _check_arms(arms: Any, rest: dict[str, Any]) -> None:
    if not isinstance(arms, dict):
        fail(arms, "`arms` maps each arm's name to the keys that it changes")
    if len(arms) > MAX_ARMS:
        fail(arms, f"{len(arms)} arms are more than the limit of {MAX_ARMS}")
    if len(arms) * count_values(rest) > MAX_VALUES_IN_ARMS:
        fail(
            arms,
            f"with the rest written out in each, the arms are past the limit of {MAX_VALUES_IN_ARMS} values",
        )


def _with_arm(data: dict[str, Any], name: str, arm: Any) -> dict[str, Any]:
    """Return the recipe with an arm laid over it. An arm is a mapping, a list of them, or empty."""
    if not LABEL.fullmatch(name):
        fail(
            name,
            f"{name!r} cannot name an arm",
            "use up to 60 letters, digits, dots, dashes and underscores",
        )
    for part in as_list(arm or {}):
        if not isinstance(part, dict):
            fail(name, f"the arm {name} must be a mapping, or a list of mappings")
        for key in part:
            if key in _NOT_IN_AN_ARM:
                fail(key, f"an arm cannot have `{key}`")
        data = overlay(data, _in_lower_case(part))
    return data


def _in_lower_case(data: dict[str, Any]) -> dict[str, Any]:
    """Return the recipe with the names of its roles and connectors in lower case.

    They are our own words, so `LMCache` is `lmcache`, also where one file changes another's.
    """
    for name in ("vllm", "sglang"):
        engine = data.get(name)
        if not isinstance(engine, dict):
            continue
        for section in ("roles", "connectors"):
            if isinstance(engine.get(section), dict):
                engine = engine | {section: _with_lower_keys(engine[section])}
        data = data | {name: engine}
    return data


def _with_lower_keys(table: dict[str, Any]) -> dict[str, Any]:
    lowered: dict[str, Any] = {}
    for name, value in table.items():
        if name.lower() in lowered:
            fail(name, f"{name!r} is given twice, in different spellings")
        lowered[Scalar.at(name.lower(), where_of(name))] = value
    return lowered


class _RecipeReader:
    """Follows `extends`, and notes each file that it reads."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.files: list[Path] = []

    def shown(self, path: Path) -> str:
        """Return the path from the project's root, so that plans are the same wherever the project lies."""
        if path.is_relative_to(self.root):
            return str(path.relative_to(self.root))
        return str(path)

    def merged(self, path: Path, chain: tuple[Path, ...]) -> dict[str, Any]:
        """Return a file's keys laid over those of its parents.

        `chain` has the files that led here.
        """
        self.files.append(path)
        own = _in_lower_case(read_yaml(path, self.shown(path)))
        name = own.pop("name", None)
        if name is not None and str(name).lower() != path.stem.lower():
            hint = "a recipe's name is its file's: remove the line, or make the two agree"
            fail(name, f"`name` is {name!r}, and the file is named {path.stem!r}", hint)
        parents = own.pop("extends", None) or []
        chain = (*chain, path.resolve())
        inherited: dict[str, Any] = {}
        for parent in as_list(parents):
            inherited = overlay(inherited, self.merged(self._parent(path, parent, chain), chain))
        return overlay(inherited, own)

    def _parent(self, child: Path, named: Any, chain: tuple[Path, ...]) -> Path:
        if not isinstance(named, str):
            raise BadInput(f"{self.shown(child)}: `extends` takes a file name, or a list of them")
        path = None
        if len(named) < _MAX_PARENT_NAME:
            candidates = (child.parent / f"{named.strip()}{suffix}" for suffix in ("", *SUFFIXES))
            path = next(filter(Path.is_file, candidates), None)
        if path is None:
            beside = [file.stem for file in child.parent.iterdir() if file.suffix in SUFFIXES and file != child]
            fail(
                named,
                f"there is no {named!r} beside {child.name} to extend",
                suggest(named, beside),
            )
        if path.resolve() in chain:
            fail(
                named,
                f"`extends` goes in a circle: {' → '.join(file.name for file in (*chain, path))}",
            )
        if len(self.files) > MAX_EXTENDS:
            fail(
                named,
                f"{self.shown(self.files[0])} extends more than the limit of {MAX_EXTENDS} files",
            )
        return path
