"""srt-slurm recipes, with their variants, site file and setup scripts."""

from __future__ import annotations

import fnmatch
import functools
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from imagebuilder.audit.checks.images import check_image, is_squash_file, same_image
from imagebuilder.audit.checks.models import check_revision
from imagebuilder.audit.checks.refs import check_ref
from imagebuilder.audit.findings import AuditFinding, Place, finding
from imagebuilder.audit.neighbours import Neighbours
from imagebuilder.audit.nodes import Value
from imagebuilder.audit.recipes import audit_shell_text
from imagebuilder.audit.scripts import Installed
from imagebuilder.audit.versions import compare_version, installs_of
from imagebuilder.audit.words import Word, unknown

SITE_FILE = "srtslurm.yaml"
_DYNAMO = "https://github.com/ai-dynamo/dynamo"
_DEFAULT_DYNAMO = "0.8.0"
_BY_DEFAULT = "srt-slurm's default; `dynamo: {install: false}` turns it off"
_DYNAMO_REFS = ("dynamo.hash", "dynamo.source.sha", "dynamo.source.rev")
_DYNAMO_RELEASES = ("dynamo.wheel", "dynamo.source.wheel", "dynamo.source.pypi", "dynamo.version")
_ENGINE_SETTINGS = [
    ("backend", f"{engine}_config", role)
    for engine in ("sglang", "vllm", "trtllm")
    for role in ("prefill", "decode", "aggregated")
] + [("roles", role, "args") for role in ("prefill", "decode", "agg")]
_MODEL_CONTAINER = ("model", "container")
_CONTAINERS = (_MODEL_CONTAINER, ("frontend", "nginx_container"), ("benchmark", "container_image"))
_FALSE = frozenset({"false", "no", "off"})
_TOKEN = re.compile(r"[a-z0-9]+")


class RecipeVariant(NamedTuple):
    """A recipe's base with one override. `zipped` is the position in a zipped override's lists."""

    base: Value
    override: Value
    zipped: int | None = None

    def get(self, *keys: str) -> Value:
        """Return the value at these keys. Maps merge, a zipped list gives one item, and null deletes."""
        base, override = self.base, self.override
        if not override:
            return functools.reduce(Value.__getitem__, keys, base)
        for key in keys:
            if override and not override.pairs and not override.items:
                base = override
            base, override = base[key], override[key]
        items = override.items
        if self.zipped is not None and items:
            return items[min(self.zipped, len(items) - 1)]
        return override or base


def is_recipe(document: Value) -> bool:
    """Return whether a document is an srt-slurm recipe."""
    recipe = document["base"] or document
    return bool(recipe["model"].pairs and (recipe["resources"] or recipe["model"]["container"]))


def variants(document: Value, selector: str = "") -> list[RecipeVariant]:
    """Return a recipe's variants, or those that a selector such as `zip_override_a[0]` picks."""
    nothing = Value(document.path, None)
    base = document["base"] or document
    pattern, _, index = selector.rstrip("]").partition("[")
    found = []
    for key in document.pairs:
        if pattern and not fnmatch.fnmatchcase(key, pattern):
            continue
        if key.startswith("override_"):
            found.append(RecipeVariant(base, document[key]))
        elif key.startswith("zip_override_"):
            positions = list(range(_longest_list(document[key])))
            if index.isdecimal():
                positions = [int(index)]
            found += [RecipeVariant(base, document[key], position) for position in positions]
    return found or [RecipeVariant(base, nothing)]


def _longest_list(override: Value) -> int:
    values = [override[key] for key in override.pairs]
    values += [value[key] for value in values for key in value.pairs]
    return max([1, *(len(value.items) for value in values)])


def resolve_container(neighbours: Neighbours, name: Value) -> Word | None:
    """Return the image or squash file behind a container's name, or None for an unexplained alias."""
    word = name.word
    if target := _site_container(neighbours, name):
        word = Word(target.text, name.place, ((name.text, target.place),))
    elif not re.search(r"[/:#$]|\.sqsh$", name.text) and name.text != "nginx":
        return None
    return word.with_text(re.sub(r"\$\{?\w+\}?", lambda variable: unknown(variable[0]), word.text))


def _site_container(neighbours: Neighbours, name: Value) -> Value | None:
    """Return what the site file says that this alias stands for."""
    site = os.environ.get("SRTSLURM_CONFIG")
    if site and os.path.isfile(site):
        site = os.path.abspath(site)
    else:
        site = neighbours.tree.above(name.path, SITE_FILE)
    if site is None:
        return None
    target = neighbours.documents(site)[0]["containers"][name.text]
    if not target.text:
        return None
    return target


def audit_recipe(neighbours: Neighbours, document: Value) -> Iterator[AuditFinding]:
    """Audit a recipe's name, and each variant's images, model, command and installs."""
    if found := _name_mismatch(document["name"]):
        yield found
    for variant in variants(document):
        yield from _images(neighbours, variant)
        if found := _model(variant):
            yield found
        command = variant.get("benchmark", "command")
        if command.text:
            yield from audit_shell_text(neighbours.tree, command)
        yield from _installs(neighbours, variant)


def _installs(neighbours: Neighbours, variant: RecipeVariant) -> Iterator[AuditFinding]:
    """Check what is installed when the job starts, and compare it with the declared versions."""
    installed: list[Installed] = []
    script = variant.get("setup_script")
    if script.text:
        candidates = (f"configs/{script.text}", f"configs/patches/{script.text}")
        if path := neighbours.tree.above(script.path, *candidates):
            installed += neighbours.job(path).installed
            yield from _setup_installs(neighbours, script, path)
        else:
            yield _missing_script(neighbours, script)
    if dynamo := dynamo_install(variant):
        installed.append(dynamo)
        yield from _dynamo(dynamo, variant)
    frameworks = variant.get("identity", "frameworks")
    for name in frameworks.pairs:
        declared = frameworks[name].word
        installs = installs_of(name, installed)
        if not installs or not declared.text:
            continue
        if found := compare_version(name, declared, installs, "the recipe"):
            yield found


def _images(neighbours: Neighbours, variant: RecipeVariant) -> Iterator[AuditFinding]:
    for keys in _CONTAINERS:
        name = variant.get(*keys)
        if not name.text:
            continue
        image = resolve_container(neighbours, name)
        if image is None:
            message = f"cannot tell which image the alias {name.text} stands for: no {SITE_FILE} names it"
            yield finding("unknown", name.place, message, alias=name.text)
            continue
        if found := check_image(image, name.place):
            yield found
        declared = variant.get("identity", "container", "image")
        is_comparable = keys == _MODEL_CONTAINER and declared.text and is_image_name(image)
        if is_comparable and not same_image(declared.text, image.text):
            message = f"the identity says {declared.text}, but the container is {image.text}"
            related = [name.place, *image.sources]
            yield finding("image-mismatch", declared.place, message, related, declared=declared.text, recipe=image.text)


def is_image_name(image: Word) -> bool:
    """Return whether a container is a fully known image name, and not a file."""
    return image.known and not is_squash_file(image.text)


def _setup_installs(neighbours: Neighbours, name: Value, path: str) -> Iterator[AuditFinding]:
    """Mark a recipe whose setup script installs or patches. The script's own lines are reported once."""
    places = [
        found.place for found in neighbours.job(path).findings if found.rule in ("install-at-start", "patch-at-start")
    ]
    if places:
        message = f"{name.text} installs or patches packages when the job starts"
        yield finding("install-at-start", name.place, message, places[:3], script=name.text)


def _missing_script(neighbours: Neighbours, name: Value) -> AuditFinding:
    tree = neighbours.tree
    folders = tree.folders_above(name.path)
    # InferenceX copies its recipes into a checkout of srt-slurm, whose scripts we do not have.
    travels = "srt-slurm-recipes" in name.path.split(os.sep) or tree.above(name.path, name.text)
    tops = [folder for folder in folders if folder in tree.roots or os.path.exists(f"{folder}/.git")]
    has_configs = any(os.path.isdir(f"{folder}/configs") for folder in folders)
    has_recipes = any(os.path.isdir(f"{top}/recipes") for top in tops)
    if travels or not (has_configs or has_recipes):
        message = f"cannot tell whether {name.text} exists: srt-slurm's configs/ folder is not among these files"
        return finding("unknown", name.place, message, script=name.text)
    message = f"the setup script {name.text} is in neither configs/ nor configs/patches/"
    return finding("missing-setup-script", name.place, message, script=name.text)


def dynamo_install(variant: RecipeVariant) -> Installed | None:
    """Return the Dynamo that the job installs, if any. Its version's one `via` is the key that gives it.

    With its own frontend, Dynamo is installed in every container unless the recipe says otherwise.
    """
    frontend = variant.get("frontend", "type")
    switch = variant.get("dynamo", "install")
    if frontend.text not in ("", "dynamo") or switch.text.lower() in _FALSE:
        return None
    newest = variant.get("dynamo", "top_of_tree")
    if newest.text and newest.text.lower() not in _FALSE:
        return Installed("dynamo", _given_by("dynamo.top_of_tree", "main", newest.place), from_git=True)
    for key in (*_DYNAMO_REFS, *_DYNAMO_RELEASES):
        value = variant.get(*key.split("."))
        if value.text:
            return Installed("dynamo", _given_by(key, value.text, value.place), from_git=key in _DYNAMO_REFS)
    stated = switch or frontend or variant.base
    return Installed("dynamo", _given_by(_BY_DEFAULT, _DEFAULT_DYNAMO, stated.place), from_git=False)


def _given_by(key: str, text: str, place: Place) -> Word:
    return Word(text, place, ((key, place),))


def _dynamo(dynamo: Installed, variant: RecipeVariant) -> Iterator[AuditFinding]:
    assert dynamo.version is not None
    version = dynamo.version
    switch = variant.get("dynamo", "install")
    place: Place = switch.place if switch else version.place
    what = f"dynamo {version.text}"
    message = f"installed when the job starts: {what} ({version.via[0][0]})"
    yield finding("install-at-start", place, message, [version.place], packages=what)
    repository = variant.get("dynamo", "source", "git").text or _DYNAMO
    if not dynamo.from_git:
        return
    if found := check_ref(version, repository, version.place):
        yield found


def _model(variant: RecipeVariant) -> AuditFinding | None:
    """Check a model that the engine downloads (`hf:owner/name`). `identity.model.revision` is only a label."""
    path = variant.get("model", "path")
    if not path.text.startswith("hf:"):
        return None
    settings = (variant.get(*keys) for keys in _ENGINE_SETTINGS)
    revision = next((each["revision"].word for each in settings if each["revision"].text), None)
    return check_revision(path.word.with_text(path.text.removeprefix("hf:")), revision, path.place)


def _name_mismatch(name: Value) -> AuditFinding | None:
    """Check a recipe's name against its file's name."""
    file = os.path.basename(name.path)
    stem = os.path.splitext(file)[0]
    below_recipes = ""
    if "recipes" in name.path:
        below_recipes = os.path.dirname(name.path).rpartition("recipes")[2]
    contradiction = _contradiction(_tokens(name.text), _tokens(stem), _tokens(below_recipes))
    if contradiction is None:
        return None
    written, expected = contradiction
    message = f"the name {name.text} says {written}, but the file {file} says {expected}"
    return finding("name-mismatch", name.place, message, name=name.text, file=stem)


def _contradiction(in_name: list[str], in_file: list[str], in_folders: list[str]) -> tuple[str, str] | None:
    """Return a word of the name and one of the file that differ only in a number: tep4 and tep8.

    A name may add and leave out words.
    """
    for expected in in_file:
        shape = _shape(expected)
        if expected in "".join(in_name) or shape in (expected, "#", "v#"):
            continue
        for written in in_name:
            if written in in_file or written in in_folders:
                continue
            are_last = written == in_name[-1] and expected == in_file[-1]
            cut_short = are_last and written == expected.rstrip("0123456789")
            if cut_short or _shape(written) == shape:
                return written, expected
    return None


def _tokens(text: str) -> list[str]:
    return _TOKEN.findall(text.lower())


def _shape(token: str) -> str:
    return re.sub(r"\d+", "#", token)
