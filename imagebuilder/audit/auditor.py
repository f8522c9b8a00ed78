"""One audit: find the files, check each, then apply waivers and the baseline."""

from __future__ import annotations

import contextlib
import gc
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from imagebuilder.audit import inferencex, recipes, srtslurm
from imagebuilder.audit.baseline import Baseline
from imagebuilder.audit.discovery import Kind, files_under, is_excluded, kind_of
from imagebuilder.audit.dockerfiles import audit_dockerfile, audit_inline_dockerfile
from imagebuilder.audit.findings import AuditFinding, Place, finding, redacted
from imagebuilder.audit.neighbours import Neighbours
from imagebuilder.audit.repeats import distinct, folded, without_settled_unknowns
from imagebuilder.audit.rules import RULES, SEVERITIES
from imagebuilder.audit.scripts import audit_script
from imagebuilder.audit.shell.interpreter import TooComplex
from imagebuilder.audit.tree import Tree
from imagebuilder.audit.waivers import InlineWaiver, read_waivers
from imagebuilder.common.errors import BadInput

# Other YAML is not even parsed: a Helm template is no error of ours.
_MAY_BE_A_CONFIG = re.compile(r"""\n["']?(model|base|target)["']? *:""")
_RULE_ORDER = {rule: index for index, rule in enumerate(RULES)}


@dataclass
class Audit:
    """The outcome of an audit."""

    files: set[str] = field(default_factory=set)
    skipped: list[str] = field(default_factory=list)
    """Files that were named, but are of no kind that we read."""
    findings: list[AuditFinding] = field(default_factory=list)
    """Unknowns too. The gravest come first."""
    waived: list[tuple[AuditFinding, str]] = field(default_factory=list)
    in_baseline: int = 0
    fixed_since_baseline: int = 0

    def fails(self, lowest: str) -> bool:
        """Return whether any finding has this severity or a graver one."""
        return any(SEVERITIES.index(found.severity) <= SEVERITIES.index(lowest) for found in self.findings)


def audit_paths(
    paths: Sequence[Path], *, exclude: Sequence[str] = (), baseline: Path | None = None, update_baseline: bool = False
) -> Audit:
    """Audit these files and folders."""
    redacted.cache_clear()
    known = None
    if baseline:
        known = Baseline(baseline, may_be_new=update_baseline)
    roots = [os.path.abspath(path) for path in paths]
    neighbours = Neighbours(Tree(roots))
    audit = Audit()
    found: list[AuditFinding] = []
    # Configs go first: they say which scripts run when a job starts, and those need no second look.
    files = sorted(_discover(roots, exclude, audit, found).items(), key=lambda item: item[1] != "yaml")
    with _rare_collections():
        for path, kind in files:
            found += _audit_file(neighbours, path, kind, audit, named=path in neighbours.tree.roots)
            gc.collect(0)  # A walk leaves cycles, which hold its syntax trees.
    if not audit.files:
        raise BadInput(
            f"nothing to audit in {', '.join(map(str, paths))}",
            hint="audit reads Dockerfiles, shell scripts, InferenceX configs, and srt-slurm or imagebuilder recipes",
        )
    found = [each for each in found + neighbours.findings() if not is_excluded(each.place.path, exclude)]
    found = [each for each in found if each.unless_built not in neighbours.tree.images_built]
    _apply_waivers(neighbours.tree, distinct(without_settled_unknowns(found, neighbours)), audit)
    audit.findings.sort(key=lambda each: (_RULE_ORDER[each.rule], each.place, each.message))
    if known:
        if update_baseline:
            known.update(audit.findings, audit.files)
        new, audit.fixed_since_baseline = known.subtract(audit.findings, audit.files)
        audit.in_baseline = len(audit.findings) - len(new)
        audit.findings = new
    audit.findings = folded(audit.findings)
    return audit


@contextlib.contextmanager
def _rare_collections() -> Iterator[None]:
    """Let Python collect garbage only rarely: in the middle of a file, nearly all that it would scan is in use."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def _discover(roots: list[str], exclude: Sequence[str], audit: Audit, found: list[AuditFinding]) -> dict[str, Kind]:
    """Return the kind of each file to audit. Folders that cannot be listed are added to `found`."""
    kinds: dict[str, Kind] = {}
    unreadable: list[OSError] = []
    for root in roots:
        if os.path.isdir(root):
            kinds.update(files_under(root, exclude, unreadable))
        elif not os.path.isfile(root):
            raise BadInput(f"{os.path.relpath(root)} is not a file or a folder")
        elif is_excluded(root, exclude):
            audit.skipped.append(root)
        elif kind := kind_of(root, named=True):
            kinds[root] = kind
        else:
            audit.skipped.append(root)
    found += [_not_audited(error.filename, f"cannot list it: {error.strerror}") for error in unreadable]
    return kinds


def _not_audited(path: str, reason: str) -> AuditFinding:
    line = 1
    # The reason may start with `path:line:`, which a finding shows by itself.
    if located := re.match(rf"{re.escape(path)}(?::(\d+))?:? ", reason):
        line = int(located[1] or 1)
        reason = reason[located.end() :]
    return finding("unknown", Place(path, line), f"not audited: {reason}", about="unreadable")


def _audit_file(neighbours: Neighbours, path: str, kind: Kind, audit: Audit, *, named: bool) -> list[AuditFinding]:
    """Audit one file, and record in `audit` whether it was read or skipped."""
    try:
        if kind == "yaml":
            found = _audit_yaml(neighbours, path)
        elif kind == "dockerfile":
            found = audit_dockerfile(neighbours.tree, path)
        else:
            found = _audit_script(neighbours, path)
    except BadInput as error:
        if named:
            raise
        found = [_not_audited(path, error.message)]
    except (TooComplex, RecursionError):
        found = [_not_audited(path, "it nests or repeats more than the audit follows")]
    if found is not None:
        audit.files.add(path)
    elif named:
        audit.skipped.append(path)
    return found or []


def _audit_script(neighbours: Neighbours, path: str) -> list[AuditFinding]:
    audited = neighbours.jobs.get(path) or audit_script(neighbours.tree, path)
    neighbours.sourced |= audited.sourced
    found = list(audited.findings)
    for content in audited.dockerfiles:
        found += audit_inline_dockerfile(neighbours.tree, content)
    return found


def _is_worth_parsing(tree: Tree, path: str) -> bool:
    """Return whether a YAML file's text or place suggests a config or a recipe."""
    text = tree.text(path)
    if "model-prefix" in text or "search-space" in text:
        return True
    has_recipe_keys = any(key in text for key in ("container", "resources", "command"))
    if has_recipe_keys and _MAY_BE_A_CONFIG.search(f"\n{text}"):
        return True
    return "recipes" in path.split(os.sep)[-3:-1] or path in tree.roots


def _audit_yaml(neighbours: Neighbours, path: str) -> list[AuditFinding] | None:
    """Audit the configs and recipes in a YAML file. Return None if it holds none."""
    if not _is_worth_parsing(neighbours.tree, path):
        return None
    results: list[Iterable[AuditFinding | None]] = []
    for document in neighbours.documents(path, keep=False):
        if srtslurm.is_recipe(document):
            results.append(srtslurm.audit_recipe(neighbours, document))
        elif entries := inferencex.entries(document):
            results += [inferencex.audit_entry(neighbours, entry) for entry in entries]
        elif recipes.is_recipe(neighbours.tree, document):
            results.append(recipes.audit_recipe(neighbours, document))
    if not results:
        return None
    return [found for result in results for found in result if found]


def _apply_waivers(tree: Tree, findings: list[AuditFinding], audit: Audit) -> None:
    """Add each finding to the audit, as waived or not, along with any faulty waivers."""
    waivers: dict[str, list[InlineWaiver]] = {}
    mentioned = {place.path for found in findings for place in (found.place, *found.related)}
    for path in audit.files | mentioned:
        waivers[path], problems = read_waivers(path, tree.texts.get(path, ""))
        if path in audit.files:
            audit.findings += problems
    for found in findings:
        if waiver := _waiver_for(found, waivers[found.place.path]):
            audit.waived.append((found, waiver.reason))
        else:
            audit.findings.append(found)


def _waiver_for(found: AuditFinding, waivers: list[InlineWaiver]) -> InlineWaiver | None:
    # Where a value is used will do as well as where it is set, but a waiver never speaks for another file.
    lines = [place.line for place in (found.place, *found.related) if place.path == found.place.path]
    for waiver in waivers:
        if found.rule in waiver.rules and any(line in waiver.lines for line in lines):
            return waiver
    return None
