"""InferenceX master configs, checked against the scripts and srt-slurm recipes that their entries run."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from imagebuilder.audit import srtslurm
from imagebuilder.audit.checks.images import judge_image, same_image
from imagebuilder.audit.findings import AuditFinding, finding
from imagebuilder.audit.neighbours import Neighbours
from imagebuilder.audit.nodes import Value
from imagebuilder.audit.versions import compare_version, installs_of
from imagebuilder.audit.words import Word

_OWN_RECIPES = "benchmarks/multi_node/srt-slurm-recipes"
# The launcher hands the declared version to the script in these.
_READS_THE_CONFIG = re.compile(r"""(\$\{?|environ\W+(get\W+)?)(KV_OFFLOAD_BACKEND|ROUTER)_(METADATA|VERSION)""")


def entries(document: Value) -> list[Value]:
    values = (document[name] for name in document.pairs)
    return [entry for entry in values if entry["image"].text and (entry["model-prefix"] or entry["runner"])]


def audit_entry(neighbours: Neighbours, entry: Value) -> Iterator[AuditFinding | None]:
    yield judge_image(entry["image"].word, entry["image"].place)
    for scenario, arm in _arms(entry):
        settings = _settings(arm)
        images = [entry["image"].word, *(word for key, word in settings if key.endswith("IMAGE"))]
        yield from (judge_image(image, image.place) for image in images[1:])
        recipes = [word for key, word in settings if key == "CONFIG_FILE"]
        declared = [
            value for value in (arm["kv-offload-backend"], arm["router"] or entry["router"]) if value["version"].text
        ]
        for recipe in recipes:
            yield from _against_recipe(neighbours, recipe, images, declared)
        if not recipes:
            script = _script(neighbours, entry, scenario, arm)
            for component in declared:
                yield _against_script(neighbours, script, component, {key for key, _ in settings})


def _arms(entry: Value) -> Iterator[tuple[str, Value]]:
    scenarios = entry["scenarios"]
    groups = [(name, scenarios[name]) for name in scenarios.pairs] + [("fixed-seq-len", entry["seq-len-configs"])]
    for name, group in groups:
        yield from ((name, arm) for scenario in group.items for arm in scenario["search-space"].items)


def _settings(arm: Value) -> list[tuple[str, Word]]:
    blocks = [arm, *(arm[role] for role in ("prefill", "decode", "worker") if role in arm.pairs)]
    items = [item for block in blocks for item in block["additional-settings"].items]
    return [(item.text.partition("=")[0], item.word.with_text(item.text.partition("=")[2])) for item in items]


def _script(neighbours: Neighbours, entry: Value, scenario: str, arm: Value) -> str | None:
    """The script that the launchers pick for this arm. Finding it also audits it as a job."""
    gpu = entry["runner"].text.removeprefix("cluster:").partition("-")[0]
    stem = f"{entry['model-prefix'].text}_{entry['precision'].text}_{gpu}"
    with_framework = f"{stem}_{entry['framework'].text}"
    if entry["multinode"].text.lower() == "true":
        folders = ["multi_node/agentic", "multi_node"] if scenario.startswith("agentic") else ["multi_node"]
        stems = [with_framework]
    else:
        folders = (
            ["single_node/agentic"] if scenario.startswith("agentic") else ["single_node/fixed_seq_len", "single_node"]
        )
        suffix = "_mtp" if arm["spec-decoding"].text == "mtp" else ""
        stems = [with_framework + suffix, stem + suffix]
    path = neighbours.tree.above(
        entry.path, *(f"benchmarks/{folder}/{name}.sh" for folder in folders for name in stems)
    )
    if path:
        neighbours.job(path)
    return path


def _against_script(
    neighbours: Neighbours, script: str | None, component: Value, overridden: set[str]
) -> AuditFinding | None:
    name, declared = component["name"].text, component["version"].word
    installs = installs_of(name, neighbours.job(script).installed) if script else []
    if script is None or not installs:
        reason = f"{os.path.basename(script)} does not install it" if script else "the entry's script is not here"
        message = f"cannot tell whether {name} {declared.text} is what runs: {reason}"
        return finding("unknown", declared.place, message, component=name, declared=declared.text)
    variables = {variable for each in installs if each.version for variable, _ in each.version.via}
    if variables & overridden or any(
        _READS_THE_CONFIG.match(f"${variable}") for variable in variables - {"ROUTER_VERSION"}
    ):
        return None
    found = compare_version(name, declared, installs, os.path.basename(script))
    return (
        None if found and found.rule == "unknown" and _READS_THE_CONFIG.search(neighbours.tree.text(script)) else found
    )


def _against_recipe(
    neighbours: Neighbours, setting: Word, images: list[Word], declared: list[Value]
) -> Iterator[AuditFinding | None]:
    name, _, selector = setting.text.partition(":")
    path = neighbours.tree.above(setting.place.path, f"{_OWN_RECIPES}/{name.removeprefix('recipes/')}", name)
    if path is None:
        message = f"cannot compare the image with that of {name}: the recipe is not among these files"
        yield finding("unknown", setting.place, message, recipe=name)
        return
    for variant in srtslurm.variants(neighbours.documents(path)[0], selector):
        container = variant.get("model", "container")
        # An alias that no table explains is one that the launcher points at the entry's image.
        image = srtslurm.resolve_container(neighbours, container) if container.text else None
        if image and srtslurm.is_image_name(image) and not any(same_image(image.text, each.text) for each in images):
            message = f"the entry names {images[0].text}, but its recipe {os.path.basename(path)} names {image.text}"
            related = [setting.place, container.place, *image.sources]
            yield finding(
                "image-mismatch",
                images[0].place,
                message,
                related,
                declared=images[0].text,
                recipe=image.text,
                file=name,
            )
        dynamo = srtslurm.dynamo_install(variant)
        for component in declared:
            if installs := installs_of(component["name"].text, [dynamo] if dynamo else []):
                yield compare_version(
                    component["name"].text, component["version"].word, installs, os.path.basename(path)
                )
