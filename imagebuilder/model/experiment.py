"""The one description of an experiment: its images, recipe, scripts, inputs and settings.

It is derived from a result, cell by cell. `report`, `--resume` and `rerun` all compare by it.

Every field of a result and of its plan counts, unless it is named here as one that does not. So a
field that is added later is compared without anybody having to think of it.
"""

from __future__ import annotations

import json
import re
import shlex
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import msgspec

from imagebuilder.common.digests import digest_of_value, short
from imagebuilder.common.files import within
from imagebuilder.model.facts import UNKNOWN, FactDifference, FactKind, Facts, FactValue, differences_between
from imagebuilder.model.plan import FILES_FOLDER, Placeholder, shown
from imagebuilder.model.result import UNKNOWN_INPUT, CacheUse, CellResult, ImageRecord, OutsideCode, Result
from imagebuilder.model.site import Site
from imagebuilder.model.verdict import ComponentVerdict

Experiment = dict[str, Facts]
"""By the name of the cell."""
_Data = Mapping[str, Any]

# The fields that do not count: how a run ended, what differs in every run, and what only repeats
# another field.
_NOT_OF_RESULT = {"format", "recipe", "run_id", "job_id", "started", "finished", "status", "error", "tainted"}
_NOT_OF_RESULT |= {"dropped_cells", "verified", "self_reported", "origin"}
_NOT_OF_CELL = {"name", "digest", "started", "finished", "status", "error", "exit_code", "logs", "tainted", "metrics"}
_NOT_OF_CELL |= {"targets", "labels", "nodes", "gpus", "pools", "about", "unobserved", "load", "repeat"}
_NOT_OF_IMAGE = {"name", "registry_reference", "lock_digest"}
_NOT_OF_COMPONENT = {"name", "kind", "distribution", "locked_version", "manifest_version", "evidence", "network"}
_NOT_OF_INPUT = {"kind", "source", "whole", "hub"}
_NOT_OF_PLAN = {"recipe", "description", "target", "lacking", "unchecked", "notes", "models"}
_NOT_OF_DEPLOYMENT = {"name", "ports"}
# These say where things lie, or are in the plan or the result already.
_NOT_OF_SITE = {"registry", "squashfs", "jit-cache", "models", "mounts", "env", "secrets", "host-libraries"}
_NOT_OF_SITE |= {"runtime", "gpus-per-node"}
_NOT_OF_SLURM = {"account", "time", "python"}

_PLAN_KINDS = (
    FactKind.PROCESS,
    FactKind.FLAG,
    FactKind.VARIABLE,
    FactKind.MOUNT,
    FactKind.FILE,
    FactKind.SETTING,
    FactKind.WAIT,
    FactKind.IMAGE_VARIABLE,
)
_HIDDEN = "***"
"""What a result has in place of a credential."""
_OPTION = re.compile(r"--?[A-Za-z][\w.-]*")


def experiment_of(result: Result) -> Experiment:
    """Describe each cell of a result."""
    plans = {}
    for deployment in result.expanded_recipe.get("deployments", ()):
        for cell in deployment["cells"]:
            plans[cell["name"]] = deployment, cell
    experiment = {}
    uses: Counter[str] = Counter()
    for cell in result.cells:
        facts = Facts()
        _add_run(facts, result, cell)
        if cell.name in plans:
            _add_plan(facts, result.expanded_recipe, *plans[cell.name])
            _add_earlier_use(facts, plans[cell.name][0], cell, uses)
        else:
            _add_without_plan(facts, result, cell)
        _add_outside_code(facts, cell.outside_code, list(cell.inputs or ()))
        experiment[cell.name] = facts
    return experiment


def differences(before: Result, after: Result) -> list[FactDifference]:
    """Return what is known to differ between the cells that two results both have."""
    return differences_between(experiment_of(before), experiment_of(after))


def site_settings(site: Site) -> dict[str, Any]:
    """Return those of a site's settings that shape a run, and that no plan shows."""
    settings = _without(msgspec.to_builtins(site), _NOT_OF_SITE)
    slurm = _without(settings.pop("slurm", {}), _NOT_OF_SLURM)
    if slurm:
        settings["slurm"] = slurm
    return settings


def components_of(image: ImageRecord) -> list[ComponentVerdict]:
    """Return an image's components, without their bytecode, which would repeat each difference."""
    return [part for part in image.components if part.kind != "bytecode"]


def source_of(component: ComponentVerdict) -> str:
    """Name a component's version and commit, or else its hash."""
    words = []
    if component.known_version:
        words.append(component.known_version)
    if component.commit:
        words.append(f"@{short(component.commit)}")
        if component.commit_evidence == "declared":
            words.append("(declared)")
    if not words and component.sha256:
        words.append(f"sha256:{short(component.sha256)}")
    if not words:
        words.append("no version")
    if not component.ok:
        words.append("(failed verification)")
    return " ".join(words)


def _add_run(facts: Facts, result: Result, cell: CellResult) -> None:
    """Add what was recorded of a cell's images, nodes, inputs and caches."""
    _add_images(facts, result.images_of(cell))
    _add_hosts(facts, result, cell)
    _add_inputs(facts, result, cell)
    _add_caches(facts, cell.caches)
    if cell.site is None:
        facts.unrecorded.update((FactKind.SITE, FactKind.SLURM))
    else:
        _add_data(facts, FactKind.SITE, "", _without(cell.site, {"slurm"}))
        _add_data(facts, FactKind.SLURM, "", cell.site.get("slurm", {}))

    described = {"images", "hosts", "host_libraries", "scripts", "inputs", "cells", "expanded_recipe"}
    _add_fields(facts, FactKind.RUN, "", result, but=_NOT_OF_RESULT | described)
    described = {"gpu_names", "inputs", "rewritten", "outside_code", "caches", "site"}
    _add_fields(facts, FactKind.RUN, "cell", cell, but=_NOT_OF_CELL | described)


def _add_images(facts: Facts, images: Mapping[str, ImageRecord]) -> None:
    if not images or not all(image.verified for image in images.values()):
        facts.unrecorded.update((FactKind.COMPONENT, FactKind.PATCHES, FactKind.BUILD))
    for target, image in images.items():
        for component in components_of(image):
            _add_component(facts, component)
        label = short(image.image_id)
        if len(images) > 1:
            label = f"{target} {label}"
        sources = [(part.name, source_of(part), part.sha256) for part in components_of(image)]
        facts.add(FactKind.IMAGE, "ID", FactValue(label, image.image_id, given=digest_of_value(sources)))
        facts.add(FactKind.IMAGE, "base", _hash(image.base) if image.base else UNKNOWN)
        described = {"image_id", "base", "components"}
        if image.gpu_arch is None:  # That is no gap in the record: the hardware's name says it.
            described.add("gpu_arch")
        _add_fields(facts, FactKind.IMAGE, "", image, but=_NOT_OF_IMAGE | described)


def _add_component(facts: Facts, component: ComponentVerdict) -> None:
    name = component.name
    source = FactValue(source_of(component), component.sha256 or component.commit or "")
    facts.add(FactKind.COMPONENT, name, source)

    patches = [patch.sha256 for patch in component.patches or ()]
    if patches:
        files = {patch.path.rpartition("/")[2]: patch.sha256 for patch in component.patches or ()}
        facts.add(FactKind.PATCHES, name, FactValue(component.patch_summary, digest_of_value(patches), files=files))
    elif component.patch_summary:
        facts.add_unknown(FactKind.PATCHES, name)

    # Another source is of course another build. That is worth saying only of the same source.
    given = digest_of_value([source.shown, source.exact, patches])
    if component.installed:
        facts.add(FactKind.BUILD, name, _hash(component.installed, given))
    elif component.artefact_key:
        facts.add_unknown(FactKind.BUILD, name)
        facts.add(FactKind.BUILD, f"{name} key", _hash(component.artefact_key, given))

    described = {"version", "commit", "commit_evidence", "sha256", "ok", "patches", "installed", "artefact_key"}
    _add_fields(facts, FactKind.BUILD, name, component, but=_NOT_OF_COMPONENT | described)


def _add_hosts(facts: Facts, result: Result, cell: CellResult) -> None:
    if not result.hosts:
        facts.unrecorded.update((FactKind.HOST, FactKind.HOST_LIBRARY))
    for host in result.hosts:
        for gpu, count in Counter(host.gpus).items():
            facts.add(FactKind.HOST, "GPU", FactValue(f"{count} × {gpu}"))
        # A host with no GPU has no driver, so None does not mean unknown here.
        _add_data(facts, FactKind.HOST, "", _without(msgspec.to_builtins(host), {"gpus"}))
    # The nodes of a resumed run may be of several kinds.
    if len({gpu for host in result.hosts for gpu in host.gpus}) > 1:
        _add_data(facts, FactKind.HOST, "GPU in use", cell.gpu_names)
    for library in result.host_libraries:
        facts.add(FactKind.HOST_LIBRARY, library.path.rpartition("/")[2], _hash(library.sha256))


def _add_inputs(facts: Facts, result: Result, cell: CellResult) -> None:
    if cell.inputs is None:
        facts.unrecorded.add(FactKind.INPUT)
        return
    for path in cell.rewritten:
        facts.add_unknown(FactKind.INPUT, path)
    for destination, digest in cell.inputs.items():
        record = result.inputs.get(digest)
        if digest == UNKNOWN_INPUT:
            facts.add_unknown(FactKind.INPUT, destination)
        elif record is None:
            facts.add(FactKind.INPUT, destination, _hash(digest))
        elif record.kind != "script":  # The plan names each script by its hash.
            facts.add(FactKind.INPUT, destination, FactValue(f"sha256:{short(digest)}", digest, files=record.files))
            _add_fields(facts, FactKind.INPUT, destination, record, but=_NOT_OF_INPUT | {"digest", "files"})


def _add_outside_code(facts: Facts, code: list[OutsideCode] | None, inputs: list[str]) -> None:
    """Add the code that each process loaded, by its contents: a temporary folder has a new name each time."""
    if code is None:
        facts.unrecorded.add(FactKind.OUTSIDE_CODE)
        return
    generated = {key.name for key in facts.values if key.kind is FactKind.FILE}
    by_process: dict[str, list[OutsideCode]] = {}
    for file in code:
        # The plan has a generated file's text without the ports and addresses of one launch.
        if file.path in generated:
            continue
        # A short program is seen in one run and missed in the next. Its input's digest covers it in both.
        if file.kind != "module" and not file.replaces and any(within(file.path, place) for place in inputs):
            continue
        if file.sha256 is None:
            facts.add_unknown(FactKind.OUTSIDE_CODE, f"{file.process} (a file that was deleted)")
        else:
            by_process.setdefault(file.process, []).append(file)
    for process, files in by_process.items():
        contents = {digest_of_value(_without(msgspec.to_builtins(file), {"path"})) for file in files}
        digest = digest_of_value(sorted(contents))
        hashes = {file.path: file.sha256 or "" for file in files}
        facts.add(
            FactKind.OUTSIDE_CODE, process, FactValue(f"{_files(len(contents))} {short(digest)}", digest, files=hashes)
        )


def _add_caches(facts: Facts, caches: list[CacheUse] | None) -> None:
    if caches is None:
        facts.unrecorded.add(FactKind.CACHE)
        return
    for cache in caches:
        name = f"{cache.role} {cache.path}"
        found = FactValue("cold")
        if cache.found_files:
            found = FactValue(f"warm, {_files(cache.found_files)} {short(cache.found)}", cache.found)
        facts.add(FactKind.CACHE, name, found)
        for phase, count in cache.compiled_counts.items():
            facts.add(FactKind.CACHE, f"{name}, compiled in {phase}", FactValue(_files(count)))
        described = {"path", "role", "found", "found_files", "compiled", "compiled_counts"}
        _add_fields(facts, FactKind.CACHE, name, cache, but=described | {"host", "kept", "found_from"})


def _add_without_plan(facts: Facts, result: Result, cell: CellResult) -> None:
    """Add the little that a result says of a cell whose plan it lacks."""
    facts.unrecorded.update(_PLAN_KINDS)
    for script in result.scripts:
        facts.add(FactKind.SCRIPT, _script_name(script.path), _hash(script.sha256))
    _add_data(facts, FactKind.SETTING, "labels", cell.about | {"gpus": cell.gpus, "nodes": cell.nodes})
    _add_data(facts, FactKind.SETTING, "labels pools", msgspec.to_builtins(cell.pools))


def _add_plan(facts: Facts, plan: _Data, deployment: _Data, cell: _Data) -> None:
    """Add what the plan says of one cell.

    The plan is read as plain data, since another release may have written it.
    """
    for process in _processes(deployment, cell):
        _add_process(facts, process)
        image = plan.get("images", {}).get(process["target"], {})
        _add_data(facts, FactKind.IMAGE_VARIABLE, "", image.get("env", {}))
        _add_data(facts, FactKind.SETTING, "image", _without(image, {"env", "hardware", "platform", "gpu-arch"}))
    _add_data(facts, FactKind.SETTING, "", _without(plan, _NOT_OF_PLAN | {"images", "deployments"}))
    _add_data(facts, FactKind.SETTING, "", _without(deployment, _NOT_OF_DEPLOYMENT | {"services", "cells"}))
    _add_data(facts, FactKind.SETTING, "", _without(cell, {"name", "repeat", "warmup", "benchmark"}))


def _add_earlier_use(facts: Facts, deployment: _Data, cell: CellResult, uses: Counter[str]) -> None:
    """Add how many cells had used its servers before it. `uses` counts them by a server's log."""
    for service in deployment.get("services", ())[:1]:
        log = cell.logs.get(service["name"])
        if log:
            facts.add(FactKind.RUN, "earlier cells on the same servers", FactValue(str(uses[log])))
            uses[log] += 1


def _add_process(facts: Facts, process: _Data) -> None:
    name = process["name"]
    facts.add(FactKind.PROCESS, "", FactValue("present"), process=name)
    _add_command(facts, name, [_text(word) for word in process["argv"]])
    for variable, setting in process.get("env", {}).items():
        text = _text(setting["value"])
        facts.add(FactKind.VARIABLE, variable, FactValue(shlex.quote(text)), process=name)
        if _HIDDEN in text:
            facts.secrets.add(variable)
    for secret in process.get("secrets", ()):
        facts.add(FactKind.VARIABLE, secret, FactValue("(a secret)"), process=name)
        facts.secrets.add(secret)
    for mount in process.get("mounts", ()):
        access = "writable" if mount.get("writable") else "read-only"
        facts.add(FactKind.MOUNT, mount["destination"], FactValue(access), process=name)
        rest = _without(mount, {"source", "model", "destination", "writable"})
        _add_data(facts, FactKind.MOUNT, mount["destination"], rest)
    for script in process.get("scripts", ()):
        script_name = _script_name(script["destination"])
        facts.add(FactKind.SCRIPT, script_name, _hash(script["sha256"]))
        _add_data(facts, FactKind.SCRIPT, script_name, _without(script, {"source", "destination", "sha256"}))
    for file in process.get("files", ()):
        facts.add(FactKind.FILE, file["destination"], FactValue(_text(file["content"])), process=name)
        if _HIDDEN in _text(file["content"]):
            facts.secrets.add(file["destination"])
        _add_data(facts, FactKind.FILE, file["destination"], _without(file, {"destination", "content"}))
    for key in ("ready", "timeout"):
        _add_data(facts, FactKind.WAIT, key, process.get(key), name)
    described = {"name", "argv", "env", "secrets", "mounts", "scripts", "files", "ready", "timeout"}
    _add_data(facts, FactKind.SETTING, "", _without(process, described), name)


def _add_command(facts: Facts, process: str, argv: list[str]) -> None:
    """Add each option of a command with the words that follow it, and the words before the first."""
    options: dict[str, list[str]] = {"command": []}
    words = options["command"]
    for word in argv:
        option, equals, value = word.partition("=")
        if not _OPTION.fullmatch(option):
            words.append(word)
            continue
        words = options.setdefault(option, [])
        if equals:
            words.append(value)
    for option, words in options.items():
        facts.add(FactKind.FLAG, option, FactValue(shlex.join(words) or "(given)"), process)
        if any(_HIDDEN in word for word in words):
            facts.secrets.add(option)
    # The same options in another order, or given twice, can mean something else.
    whole = FactValue(shlex.join(argv), given=digest_of_value(options))
    facts.add(FactKind.FLAG, "order", whole, process)


def _add_fields(facts: Facts, kind: FactKind, name: str, struct: msgspec.Struct, *, but: Collection[str]) -> None:
    """Add all other fields of a result's struct. In those, None means that it was not recorded."""
    for field in struct.__struct_fields__:
        if field in but:
            continue
        value = getattr(struct, field)
        label = f"{name} {field.replace('_', ' ')}".strip()
        if value is None:
            facts.add_unknown(kind, label)
        else:
            _add_data(facts, kind, label, msgspec.to_builtins(value))


def _add_data(facts: Facts, kind: FactKind, name: str, data: Any, process: str = "") -> None:
    """Add plain data, with a fact for each entry of a mapping."""
    if isinstance(data, dict):
        for key, item in data.items():
            _add_data(facts, kind, f"{name} {key}".strip(), item, process)
    elif isinstance(data, str):
        facts.add(kind, name, FactValue(data or "''"), process)
    elif data not in (None, [], ()):
        facts.add(kind, name, FactValue(json.dumps(data, sort_keys=True, ensure_ascii=False)), process)


def _processes(deployment: _Data, cell: _Data) -> Iterator[_Data]:
    yield from deployment.get("services", ())
    yield from filter(None, (cell.get("warmup"), cell["benchmark"]))


def _text(text: str | list[Any]) -> str:
    """Return a plan's text with the names of its ports and addresses, which are the same in every run."""
    if isinstance(text, str):
        return text
    return shown(msgspec.convert(text, list[str | Placeholder]))


def _script_name(destination: str) -> str:
    return destination.removeprefix(f"{FILES_FOLDER}/").removeprefix("project/")


def _without(data: _Data, keys: Collection[str]) -> dict[str, Any]:
    return {key: value for key, value in data.items() if key not in keys}


def _hash(digest: str, given: str = "") -> FactValue:
    return FactValue(f"sha256:{short(digest)}", digest, given=given)


def _files(count: int) -> str:
    if count == 1:
        return "1 file"
    return f"{count} files"
