"""One audit: find the files, judge each, then apply waivers and the baseline."""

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
from imagebuilder.audit.findings import AuditFinding, Place, finding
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
    files: set[str] = field(default_factory=set)
    skipped: list[str] = field(default_factory=list)
    """Files that were named, but are of no kind that we read."""
    findings: list[AuditFinding] = field(default_factory=list)
    """Unknowns too. The gravest come first."""
    waived: list[tuple[AuditFinding, str]] = field(default_factory=list)
    in_baseline: int = 0
    fixed_since_baseline: int = 0

    def fails(self, lowest: str) -> bool:
        return any(SEVERITIES.index(found.severity) <= SEVERITIES.index(lowest) for found in self.findings)


def audit_paths(
    paths: Sequence[Path], *, exclude: Sequence[str] = (), baseline: Path | None = None, update_baseline: bool = False
) -> Audit:
    known = Baseline(baseline, may_be_new=update_baseline) if baseline else None
    roots = [os.path.abspath(path) for path in paths]
    neighbours = Neighbours(Tree(roots))
    audit = Audit()
    found: list[AuditFinding] = []
    # Configs go first: they say which scripts run when a job starts, and those need no second look.
    files = sorted(_discover(roots, exclude, audit, found).items(), key=lambda item: item[1] != "yaml")
    with _rare_collections():
        for path, kind in files:
            found += _audit_file(neighbours, path, kind, audit, named=path in neighbours.tree.roots)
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
        audit.in_baseline, audit.findings = len(audit.findings) - len(new), new
    audit.findings = folded(audit.findings)
    return audit


@contextlib.contextmanager
def _rare_collections() -> Iterator[None]:
    """Parsed files stay alive to the end, and the garbage collector would go through all of them again and again."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def _discover(roots: list[str], exclude: Sequence[str], audit: Audit, found: list[AuditFinding]) -> dict[str, Kind]:
    kinds: dict[str, Kind] = {}
    unreadable: list[OSError] = []
    for root in roots:
        if os.path.isdir(root):
            kinds.update(
                (path, kind) for path in files_under(root, exclude, unreadable) if (kind := kind_of(path, named=False))
            )
        elif not os.path.isfile(root):
            raise BadInput(f"{os.path.relpath(root)} is not a file or a folder")
        elif not is_excluded(root, exclude) and (kind := kind_of(root, named=True)):
            kinds[root] = kind
        else:
            audit.skipped.append(root)
    found += [_not_audited(error.filename, f"cannot list it: {error.strerror}") for error in unreadable]
    return kinds


def _not_audited(path: str, reason: str) -> AuditFinding:
    located = re.match(rf"{re.escape(path)}(?::(\d+))?:? ", reason)
    place = Place(path, int(located[1] or 1) if located else 1)
    return finding(
        "unknown", place, f"not audited: {reason[located.end() :] if located else reason}", about="unreadable"
    )


def _audit_file(neighbours: Neighbours, path: str, kind: Kind, audit: Audit, *, named: bool) -> list[AuditFinding]:
    try:
        if kind == "yaml":
            found = _audit_yaml(neighbours, path)
        elif kind == "dockerfile":
            found = audit_dockerfile(neighbours.tree, path)
        else:
            audited = neighbours.jobs.get(path) or audit_script(neighbours.tree, path)
            neighbours.sourced |= audited.sourced
            inline = [
                each for content in audited.dockerfiles for each in audit_inline_dockerfile(neighbours.tree, content)
            ]
            found = audited.findings + inline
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


def _audit_yaml(neighbours: Neighbours, path: str) -> list[AuditFinding] | None:
    text = neighbours.tree.text(path)
    is_inferencex = "model-prefix" in text or "search-space" in text
    is_recipe = any(key in text for key in ("container", "resources", "command")) and _MAY_BE_A_CONFIG.search(
        f"\n{text}"
    )
    if not (is_inferencex or is_recipe or "recipes" in path.split(os.sep)[-3:-1] or path in neighbours.tree.roots):
        return None
    results: list[Iterable[AuditFinding | None]] = []
    for document in neighbours.documents(path, keep=False):
        if srtslurm.is_recipe(document):
            results.append(srtslurm.audit_recipe(neighbours, document))
        elif entries := inferencex.entries(document):
            results += [inferencex.audit_entry(neighbours, entry) for entry in entries]
        elif recipes.is_recipe(neighbours.tree, document):
            results.append(recipes.audit_recipe(neighbours, document))
    return [found for result in results for found in result if found] if results else None


def _apply_waivers(tree: Tree, findings: list[AuditFinding], audit: Audit) -> None:
    waivers: dict[str, list[InlineWaiver]] = {}
    for path in audit.files | {place.path for found in findings for place in (found.place, *found.related)}:
        waivers[path], problems = read_waivers(path, tree.texts.get(path, ""))
        audit.findings += problems if path in audit.files else []
    for found in findings:
        # Where a value is used will do as well as where it is set, but a waiver never speaks for another file.
        lines = [place.line for place in (found.place, *found.related) if place.path == found.place.path]
        covering = (each for each in waivers[found.place.path] if found.rule in each.rules)
        if waiver := next((each for each in covering if any(line in each.lines for line in lines)), None):
            audit.waived.append((found, waiver.reason))
        else:
            audit.findings.append(found)
