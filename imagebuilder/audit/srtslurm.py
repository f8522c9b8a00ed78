"""srt-slurm recipes, with their variants, site file and setup scripts."""

from __future__ import annotations

import fnmatch
import functools
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from imagebuilder.audit.checks.images import is_squash_file, judge_image, same_image
from imagebuilder.audit.checks.models import judge_revision
from imagebuilder.audit.checks.refs import judge_ref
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
_FALSE = frozenset({"false", "no", "off"})
_TOKEN = re.compile(r"[a-z0-9]+")


class RecipeVariant(NamedTuple):
    base: Value
    override: Value
    zipped: int | None = None

    def get(self, *keys: str) -> Value:
        """Maps merge, a list in a zipped override gives one item, and null deletes."""
        base, override = self.base, self.override
        if not override:
            return functools.reduce(Value.__getitem__, keys, base)
        for key in keys:
            if override and not override.pairs and not override.items:
                base = override
            base, override = base[key], override[key]
        if self.zipped is not None and (items := override.items):
            return items[min(self.zipped, len(items) - 1)]
        return override or base


def is_recipe(document: Value) -> bool:
    recipe = document["base"] or document
    return bool(recipe["model"].pairs and (recipe["resources"] or recipe["model"]["container"]))


def variants(document: Value, selector: str = "") -> list[RecipeVariant]:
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
            positions = [int(index)] if index.isdecimal() else range(_longest_list(document[key]))
            found += [RecipeVariant(base, document[key], position) for position in positions]
    return found or [RecipeVariant(base, nothing)]


def _longest_list(override: Value) -> int:
    values = [override[key] for key in override.pairs]
    values += [value[key] for value in values for key in value.pairs]
    return max([1, *(len(value.items) for value in values)])


def resolve_container(neighbours: Neighbours, name: Value) -> Word | None:
    """The image or squash file behind a container's name. None for an alias that no site file explains."""
    tree = neighbours.tree
    chosen = os.environ.get("SRTSLURM_CONFIG")
    site = os.path.abspath(chosen) if chosen and os.path.isfile(chosen) else tree.above(name.path, SITE_FILE)
    word = name.word
    if site and (target := neighbours.documents(site)[0]["containers"][name.text]).text:
        word = Word(target.text, name.place, ((name.text, target.place),))
    elif not re.search(r"[/:#$]|\.sqsh$", name.text) and name.text != "nginx":
        return None
    return word.with_text(re.sub(r"\$\{?\w+\}?", lambda variable: unknown(variable[0]), word.text))


def audit_recipe(neighbours: Neighbours, document: Value) -> Iterator[AuditFinding]:
    if found := _name_mismatch(document["name"]):
        yield found
    for variant in variants(document):
        yield from _images(neighbours, variant)
        if found := _model(variant):
            yield found
        if (command := variant.get("benchmark", "command")).text:
            yield from audit_shell_text(neighbours.tree, command)
        installed: list[Installed] = []
        if script := variant.get("setup_script").text:
            path = neighbours.tree.above(document.path, f"configs/{script}", f"configs/patches/{script}")
            if path:
                installed += neighbours.job(path).installed
                yield from _setup_installs(neighbours, variant.get("setup_script"), path)
            else:
                yield _missing_script(neighbours, variant.get("setup_script"))
        if dynamo := dynamo_install(variant):
            installed.append(dynamo)
            yield from _dynamo(dynamo, variant)
        frameworks = variant.get("identity", "frameworks")
        for name in frameworks.pairs:
            installs = installs_of(name, installed)
            if (
                installs
                and frameworks[name].text
                and (found := compare_version(name, frameworks[name].word, installs, "the recipe"))
            ):
                yield found


def _images(neighbours: Neighbours, variant: RecipeVariant) -> Iterator[AuditFinding]:
    for keys in (("model", "container"), ("frontend", "nginx_container"), ("benchmark", "container_image")):
        if not (name := variant.get(*keys)).text:
            continue
        if (image := resolve_container(neighbours, name)) is None:
            message = f"cannot tell which image the alias {name.text} stands for: no {SITE_FILE} names it"
            yield finding("unknown", name.place, message, alias=name.text)
            continue
        if found := judge_image(image, name.place):
            yield found
        declared = variant.get("identity", "container", "image")
        if keys[0] == "model" and declared.text and is_image_name(image) and not same_image(declared.text, image.text):
            message = f"the identity says {declared.text}, but the container is {image.text}"
            related = [name.place, *image.sources]
            yield finding("image-mismatch", declared.place, message, related, declared=declared.text, recipe=image.text)


def is_image_name(image: Word) -> bool:
    return image.known and not is_squash_file(image.text)


def _setup_installs(neighbours: Neighbours, name: Value, path: str) -> Iterator[AuditFinding]:
    """The script's own lines are reported once; this marks each recipe that runs it."""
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
    is_checkout = any(os.path.isdir(f"{folder}/configs") for folder in folders) or any(
        os.path.isdir(f"{top}/recipes") for top in tops
    )
    if travels or not is_checkout:
        message = f"cannot tell whether {name.text} exists: srt-slurm's configs/ folder is not among these files"
        return finding("unknown", name.place, message, script=name.text)
    message = f"the setup script {name.text} is in neither configs/ nor configs/patches/"
    return finding("missing-setup-script", name.place, message, script=name.text)


def dynamo_install(variant: RecipeVariant) -> Installed | None:
    """With its own frontend, Dynamo is installed in every container unless the recipe says otherwise.

    The version's one `via` is the key that gives it.
    """
    if (
        variant.get("frontend", "type").text not in ("", "dynamo")
        or variant.get("dynamo", "install").text.lower() in _FALSE
    ):
        return None
    if (newest := variant.get("dynamo", "top_of_tree")).text.lower() not in {"", *_FALSE}:
        return Installed("dynamo", _given_by("dynamo.top_of_tree", "main", newest.place), from_git=True)
    for key in (*_DYNAMO_REFS, *_DYNAMO_RELEASES):
        if (value := variant.get(*key.split("."))).text:
            return Installed("dynamo", _given_by(key, value.text, value.place), from_git=key in _DYNAMO_REFS)
    stated = variant.get("dynamo", "install") or variant.get("frontend", "type") or variant.base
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
    if dynamo.from_git and (found := judge_ref(version, repository, version.place)):
        yield found


def _model(variant: RecipeVariant) -> AuditFinding | None:
    """`hf:owner/name` has the engine download it. `identity.model.revision` is only a label."""
    path = variant.get("model", "path")
    if not path.text.startswith("hf:"):
        return None
    settings = (variant.get(*keys) for keys in _ENGINE_SETTINGS)
    revision = next((each["revision"].word for each in settings if each["revision"].text), None)
    return judge_revision(path.word.with_text(path.text.removeprefix("hf:")), revision, path.place)


def _name_mismatch(name: Value) -> AuditFinding | None:
    """Names may add and leave out words. A contradiction is the same word with another number: tep4 and tep8."""
    stem = os.path.splitext(os.path.basename(name.path))[0]
    below_recipes = os.path.dirname(name.path).rpartition("recipes")[2] if "recipes" in name.path else ""
    ours, files, folders = (_TOKEN.findall(text.lower()) for text in (name.text, stem, below_recipes))
    for expected in files:
        shape = re.sub(r"\d+", "#", expected)
        if expected in ours or shape in (expected, "#", "v#") or expected in "".join(ours):
            continue
        for written in ours:
            cut_short = written == ours[-1] and expected == files[-1] and written == expected.rstrip("0123456789")
            if written not in files + folders and (cut_short or re.sub(r"\d+", "#", written) == shape):
                message = (
                    f"the name {name.text} says {written}, but the file {os.path.basename(name.path)} says {expected}"
                )
                return finding("name-mismatch", name.place, message, name=name.text, file=stem)
    return None
