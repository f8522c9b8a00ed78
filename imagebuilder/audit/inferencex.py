"""InferenceX master configs, checked against the scripts and srt-slurm recipes that their entries run."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from imagebuilder.audit import srtslurm
from imagebuilder.audit.checks.images import check_image, same_image
from imagebuilder.audit.findings import AuditFinding, finding
from imagebuilder.audit.neighbours import Neighbours
from imagebuilder.audit.nodes import Value
from imagebuilder.audit.versions import compare_version, installs_of
from imagebuilder.audit.words import Word

_OWN_RECIPES = "benchmarks/multi_node/srt-slurm-recipes"
# The launcher hands the declared version to the script in these.
_READS_THE_CONFIG = re.compile(r"""(\$\{?|environ\W+(get\W+)?)(KV_OFFLOAD_BACKEND|ROUTER)_(METADATA|VERSION)""")


def entries(document: Value) -> list[Value]:
    """Return the entries of a master config. Any other document has none."""
    values = (document[name] for name in document.pairs)
    return [entry for entry in values if entry["image"].text and (entry["model-prefix"] or entry["runner"])]


def audit_entry(neighbours: Neighbours, entry: Value) -> Iterator[AuditFinding | None]:
    """Check an entry's images, and compare each arm with the recipe or script that it runs."""
    yield check_image(entry["image"].word, entry["image"].place)
    for scenario, arm in _arms(entry):
        settings = _settings(arm)
        images = [entry["image"].word, *(word for key, word in settings if key.endswith("IMAGE"))]
        yield from (check_image(image, image.place) for image in images[1:])
        recipes = [word for key, word in settings if key == "CONFIG_FILE"]
        components = (arm["kv-offload-backend"], arm["router"] or entry["router"])
        declared = [component for component in components if component["version"].text]
        for recipe in recipes:
            yield from _against_recipe(neighbours, recipe, images, declared)
        if not recipes:
            script = _script(neighbours, entry, scenario, arm)
            for component in declared:
                yield _against_script(neighbours, script, component, {key for key, _ in settings})


def _arms(entry: Value) -> Iterator[tuple[str, Value]]:
    """Yield each point of the entry's search spaces, with its scenario's name."""
    scenarios = entry["scenarios"]
    groups = [(name, scenarios[name]) for name in scenarios.pairs] + [("fixed-seq-len", entry["seq-len-configs"])]
    for name, group in groups:
        yield from ((name, arm) for scenario in group.items for arm in scenario["search-space"].items)


def _settings(arm: Value) -> list[tuple[str, Word]]:
    """Return the `KEY=value` items of the arm's `additional-settings`, and of its roles'."""
    settings = []
    for block in (arm, arm["prefill"], arm["decode"], arm["worker"]):
        for item in block["additional-settings"].items:
            key, _, value = item.text.partition("=")
            settings.append((key, item.word.with_text(value)))
    return settings


def _script(neighbours: Neighbours, entry: Value, scenario: str, arm: Value) -> str | None:
    """Return the script that the launchers pick for this arm. Finding it also audits it as a job."""
    gpu = entry["runner"].text.removeprefix("cluster:").partition("-")[0]
    stem = f"{entry['model-prefix'].text}_{entry['precision'].text}_{gpu}"
    with_framework = f"{stem}_{entry['framework'].text}"
    multinode = entry["multinode"].text.lower() == "true"
    if multinode:
        stems = [with_framework]
    elif arm["spec-decoding"].text == "mtp":
        stems = [f"{with_framework}_mtp", f"{stem}_mtp"]
    else:
        stems = [with_framework, stem]
    folders = _script_folders(multinode=multinode, agentic=scenario.startswith("agentic"))
    candidates = [f"benchmarks/{folder}/{name}.sh" for folder in folders for name in stems]
    path = neighbours.tree.above(entry.path, *candidates)
    if path:
        neighbours.job(path)
    return path


def _script_folders(*, multinode: bool, agentic: bool) -> list[str]:
    if multinode and agentic:
        return ["multi_node/agentic", "multi_node"]
    if multinode:
        return ["multi_node"]
    if agentic:
        return ["single_node/agentic"]
    return ["single_node/fixed_seq_len", "single_node"]


def _against_script(
    neighbours: Neighbours, script: str | None, component: Value, overridden: set[str]
) -> AuditFinding | None:
    """Compare a component's declared version with what the script installs."""
    name = component["name"].text
    declared = component["version"].word
    if script is None:
        return _cannot_tell(name, declared, "the entry's script is not here")
    installs = installs_of(name, neighbours.job(script).installed)
    if not installs:
        return _cannot_tell(name, declared, f"{os.path.basename(script)} does not install it")

    # If the config sets a variable that gives the version, the script's default does not count.
    variables = {variable for each in installs if each.version for variable, _ in each.version.via}
    if variables & overridden:
        return None
    if any(_READS_THE_CONFIG.match(f"${variable}") for variable in variables - {"ROUTER_VERSION"}):
        return None
    found = compare_version(name, declared, installs, os.path.basename(script))
    if found and found.rule == "unknown" and _READS_THE_CONFIG.search(neighbours.tree.text(script)):
        return None
    return found


def _cannot_tell(name: str, declared: Word, reason: str) -> AuditFinding:
    message = f"cannot tell whether {name} {declared.text} is what runs: {reason}"
    return finding("unknown", declared.place, message, component=name, declared=declared.text)


def _against_recipe(
    neighbours: Neighbours, setting: Word, images: list[Word], declared: list[Value]
) -> Iterator[AuditFinding | None]:
    """Compare an arm's images and versions with the srt-slurm recipe that its CONFIG_FILE names."""
    name, _, selector = setting.text.partition(":")
    path = neighbours.tree.above(setting.place.path, f"{_OWN_RECIPES}/{name.removeprefix('recipes/')}", name)
    if path is None:
        message = f"cannot compare the image with that of {name}: the recipe is not among these files"
        yield finding("unknown", setting.place, message, recipe=name)
        return
    file = os.path.basename(path)
    named = images[0]
    for variant in srtslurm.variants(neighbours.documents(path)[0], selector):
        container = variant.get("model", "container")
        image = _recipe_image(neighbours, container)
        if image and not any(same_image(image.text, each.text) for each in images):
            message = f"the entry names {named.text}, but its recipe {file} names {image.text}"
            related = [setting.place, container.place, *image.sources]
            values = {"declared": named.text, "recipe": image.text, "file": name}
            yield finding("image-mismatch", named.place, message, related, **values)
        dynamo = srtslurm.dynamo_install(variant)
        if dynamo is None:
            continue
        for component in declared:
            component_name = component["name"].text
            if installs := installs_of(component_name, [dynamo]):
                yield compare_version(component_name, component["version"].word, installs, file)


def _recipe_image(neighbours: Neighbours, container: Value) -> Word | None:
    """Return the image that a recipe's container stands for, if it is one that can be compared."""
    if not container.text:
        return None
    # An alias that no table explains is one that the launcher points at the entry's image.
    image = srtslurm.resolve_container(neighbours, container)
    if image and srtslurm.is_image_name(image):
        return image
    return None
