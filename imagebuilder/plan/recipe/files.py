"""Finding and reading a recipe: `extends`, and its arms."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from imagebuilder.common.errors import BadInput, suggest
from imagebuilder.common.yaml import Scalar, as_struct, count_values, fail, overlay, read_yaml, where_of
from imagebuilder.model.project import Project
from imagebuilder.plan.recipe.schema import RecipeBody

MAX_EXTENDS = 16
MAX_ARMS = 1000
MAX_VALUES_IN_ARMS = 2_000_000
SUFFIXES = (".yaml", ".yml")
LABEL = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,59}")
_NOT_IN_AN_ARM = ("name", "description", "extends", "arms")


@dataclass(frozen=True)
class Recipe:
    name: str
    path: Path
    description: str
    target: str
    arms: dict[str, RecipeBody]
    """Each with the rest of the file merged in. A recipe without arms has one, named ``."""
    files: list[Path]
    """Its own, and those that it extends."""


def recipe_names(project: Project) -> list[str]:
    """Files whose names start with `_`, and those in subfolders, are shared settings and not recipes."""
    return sorted({path.stem for path in _recipe_files(project)})


def _recipe_files(project: Project) -> list[Path]:
    files = project.root.glob("recipes/*")
    return sorted(path for path in files if path.suffix.lower() in SUFFIXES and not path.name.startswith(("_", ".")))


def recipe_path(project: Project, typed: str) -> Path:
    """A name in recipes/, or the path of a file."""
    name = typed.removeprefix("recipes/")
    if Path(typed).suffix.lower() in SUFFIXES:
        for path in (Path(typed), project.root / typed):
            if path.is_file():
                return path.absolute()
        name = name.rpartition(".")[0]
    found = [path for path in _recipe_files(project) if path.stem.lower() == name.lower()]
    if not found:
        raise BadInput(f"no recipe {typed!r} in {project.root / 'recipes'}", hint=suggest(name, recipe_names(project)))
    if len(found) > 1:
        raise BadInput(f"{found[0]} and {found[1]} are both the recipe {name!r}", hint="rename or remove one")
    return found[0]


def load_recipe(project: Project, typed: str) -> Recipe:
    path = recipe_path(project, typed)
    reader = _RecipeReader(project.root)
    data = reader.merged(path, ())
    shown = reader.shown(path)
    arms = data.pop("arms", None) or {}
    if not isinstance(arms, dict):
        fail(arms, "`arms` maps each arm's name to the keys that it changes")
    if len(arms) > MAX_ARMS:
        fail(arms, f"{len(arms)} arms are more than the limit of {MAX_ARMS}")
    if len(arms) * count_values(data) > MAX_VALUES_IN_ARMS:
        fail(arms, f"with the rest written out in each, the arms are past the limit of {MAX_VALUES_IN_ARMS} values")
    documents = {str(name): _with_arm(data, name, arm) for name, arm in arms.items()} or {"": data}
    bodies = {name: as_struct(document, RecipeBody, shown) for name, document in documents.items()}
    first = next(iter(bodies.values()))
    target = data["target"] if isinstance(data.get("target"), str) else first.target
    return Recipe(path.stem, path, str(first.description).strip(), target, bodies, reader.files)


def _with_arm(data: dict[str, Any], name: str, arm: Any) -> dict[str, Any]:
    if not LABEL.fullmatch(name):
        fail(name, f"{name!r} cannot name an arm", "use up to 60 letters, digits, dots, dashes and underscores")
    for part in arm if isinstance(arm, list) else [arm or {}]:
        if not isinstance(part, dict):
            fail(name, f"the arm {name} must be a mapping, or a list of mappings")
        for key in part:
            if key in _NOT_IN_AN_ARM:
                fail(key, f"an arm cannot have `{key}`")
        data = overlay(data, _in_lower_case(part))
    return data


def _in_lower_case(data: dict[str, Any]) -> dict[str, Any]:
    """Roles and connectors are our own words, so `LMCache` is `lmcache`, also where one file changes another's."""
    vllm = data.get("vllm")
    for section in ("roles", "connectors"):
        if isinstance(vllm, dict) and isinstance(vllm.get(section), dict):
            lowered: dict[str, Any] = {}
            for name, value in vllm[section].items():
                if name.lower() in lowered:
                    fail(name, f"{name!r} is given twice, in different spellings")
                lowered[Scalar.at(name.lower(), where_of(name))] = value
            vllm = vllm | {section: lowered}
    return data if vllm is None else data | {key: vllm for key in data if key == "vllm"}


class _RecipeReader:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.files: list[Path] = []

    def shown(self, path: Path) -> str:
        """From the project's root, so that plans and results are the same wherever the project lies."""
        return str(path.relative_to(self.root) if path.is_relative_to(self.root) else path)

    def merged(self, path: Path, chain: tuple[Path, ...]) -> dict[str, Any]:
        self.files.append(path)
        own = _in_lower_case(read_yaml(path, self.shown(path)))
        name = own.pop("name", None)
        if name is not None and str(name).lower() != path.stem.lower():
            hint = "a recipe's name is its file's: remove the line, or make the two agree"
            fail(name, f"`name` is {name!r}, and the file is named {path.stem!r}", hint)
        parents = own.pop("extends", None) or []
        chain = (*chain, path.resolve())
        inherited: dict[str, Any] = {}
        for parent in parents if isinstance(parents, list) else [parents]:
            inherited = overlay(inherited, self.merged(self._parent(path, parent, chain), chain))
        return overlay(inherited, own)

    def _parent(self, child: Path, named: Any, chain: tuple[Path, ...]) -> Path:
        if not isinstance(named, str):
            raise BadInput(f"{self.shown(child)}: `extends` takes a file name, or a list of them")
        candidates = [child.parent / f"{named.strip()}{suffix}" for suffix in ("", *SUFFIXES)]
        path = next((candidate for candidate in candidates if len(named) < 200 and candidate.is_file()), None)
        if path is None:
            beside = [file.stem for file in child.parent.iterdir() if file.suffix in SUFFIXES and file != child]
            fail(named, f"there is no {named!r} beside {child.name} to extend", suggest(named, beside))
        if path.resolve() in chain:
            fail(named, f"`extends` goes in a circle: {' → '.join(file.name for file in (*chain, path))}")
        if len(self.files) > MAX_EXTENDS:
            fail(named, f"{self.shown(self.files[0])} extends more than the limit of {MAX_EXTENDS} files")
        return path
