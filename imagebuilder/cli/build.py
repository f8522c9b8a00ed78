from __future__ import annotations

import re
from pathlib import Path

import click
import msgspec

from imagebuilder.build.options import BuildOptions
from imagebuilder.build.pipeline import Built, build_image, tag_image
from imagebuilder.build.steps import preview
from imagebuilder.cli.each_target import Outcome, for_each_target, targets_argument
from imagebuilder.cli.invocation import Invocation
from imagebuilder.cli.options import FILE, builder_option, locked_option, offline_option, self_reported_option
from imagebuilder.cli.output import json_option, print_table, printable
from imagebuilder.cli.verdict import print_findings, print_verdict
from imagebuilder.common.text import canonical
from imagebuilder.lock.update import lock_for_building
from imagebuilder.model.freshness import usable_lock
from imagebuilder.model.labels import default_tag
from imagebuilder.model.locked_target import LockedTarget
from imagebuilder.model.reference import Reference
from imagebuilder.model.verdict import WORKING_TREE
from imagebuilder.store.roots import register_root


def _sources(_context: click.Context, _parameter: click.Parameter, typed: tuple[str, ...]) -> dict[str, Path]:
    sources = {}
    for name, _, path in (text.partition("=") for text in typed):
        if not path or not Path(path).expanduser().is_dir():
            raise click.BadParameter(f"expected NAME=PATH with PATH a folder, found {name}={path}")
        sources[canonical(name)] = Path(path).expanduser().resolve()
    return sources


def _print_working_tree_image(built: Built, tag: str) -> None:
    """That it is not what the lock says was asked for, so that is no mismatch here."""
    verdict = built.verdict
    findings = [finding for finding in verdict.findings if finding.check != WORKING_TREE]
    from_trees = {finding.component for finding in verdict.findings if finding.check == WORKING_TREE}
    components = [
        msgspec.structs.replace(part, ok=True, kind="working tree", commit=None, commit_evidence=None, sha256=None)
        if part.name in from_trees
        else part
        for part in verdict.components
    ]
    print_findings(msgspec.structs.replace(verdict, findings=findings, components=components))
    for name, checkout in built.checkouts.items():
        changed = len(re.findall(r"(?m)^(diff --git|# new:) ", checkout.diff))
        click.echo(f"{name}: from commit {checkout.commit}, with {changed} changed file{'s' * (changed != 1)}")
    click.echo(f"{verdict.target}: built from a working tree: image {verdict.image_id}")
    click.echo(printable(f"to use it: imagebuilder exec {verdict.target} --image {tag} --unverified -- COMMAND"))


@click.command("build")
@targets_argument(required=True)
@click.option("--tag", metavar="REF", help="Instead of TARGET:latest.")
@locked_option
@click.option("--lock", "lock_file", type=FILE, help="Build this lock as it is.")
@offline_option
@click.option("--no-cache", is_flag=True, help="Compile everything again.")
@click.option("--dry-run", is_flag=True, help="Show what is cached, what would be built and why. Changes nothing.")
@builder_option
@self_reported_option
@click.option("--jobs", "-j", type=click.IntRange(1), help="Compile jobs a component; by default as memory allows.")
@click.option(
    "--source",
    "sources",
    multiple=True,
    metavar="NAME=PATH",
    callback=_sources,
    help="Build a component from a folder. The image, TARGET:working-tree, runs only with --unverified.",
)
@click.option("--shell", metavar="NAME", help="Open a shell in that component's build, at the step that failed.")
@json_option
@click.pass_obj
def command(
    invocation: Invocation,
    targets: tuple[str, ...],
    tag: str | None,
    locked: bool,
    lock_file: Path | None,
    offline: bool,
    no_cache: bool,
    dry_run: bool,
    builder: str | None,
    jobs: int | None,
    sources: dict[str, Path],
    shell: str | None,
    as_json: bool,
) -> int:
    """Build each target's image, verify it, and only then tag it."""
    workspace, project = invocation.workspace, invocation.project
    names = project.select(targets)
    if (tag or lock_file) and len(names) > 1:
        raise click.UsageError("--tag and --lock go with one target")
    if shell and (len(names) > 1 or tag or dry_run or as_json):
        raise click.UsageError("--shell goes with one target, and not with --tag, --dry-run or --json")
    if tag and Reference.parse(tag).digest:
        raise click.BadParameter("a tag cannot hold a digest", param_hint="--tag")
    workspace.offline = offline
    options = BuildOptions(no_cache=no_cache, builder=builder, jobs=jobs, sources=sources)

    def show(name: str) -> Outcome:
        state, steps = preview(workspace, project, name, lock_file, options)
        if not as_json:
            click.echo(printable(f"{name}: the lock is {'; '.join([state.state, *state.stale, *state.pending])}"))
            print_table(("PART", "ACTION", "WHY"), steps)
        return True, {
            "lock": state.state,
            "stale": state.stale,
            "pending": state.pending,
            "steps": [s._asdict() for s in steps],
        }

    def read(name: str) -> LockedTarget:
        target = project.target(name)
        if not lock_file:
            return LockedTarget(lock_for_building(workspace, project, name, target, locked=locked), target)
        lock = usable_lock(project, name, target, lock_file)
        register_root(workspace.store, lock, lock_file)
        return LockedTarget(lock, target)

    def build(name: str) -> Outcome:
        built = build_image(workspace, project, read(name), options, lock_file=lock_file)
        given = (tag or (f"{name}:working-tree" if sources else default_tag(name))) if built.taggable else None
        if given:
            tag_image(built, given)
        if not as_json:
            if sources and built.taggable:
                _print_working_tree_image(built, str(given))
            else:
                print_verdict(built.verdict)
            click.echo(f"tagged {given}" if given else f"not tagged; the refused image is {built.image.id}")
        entry = {"image_id": built.image.id, "tag": given, "rebuilt": built.rebuilt, "seconds": round(built.seconds, 2)}
        return built.taggable, {**entry, "verdict": built.verdict, "checkouts": built.checkouts}

    if shell:
        from imagebuilder.build.compile.shell import open_shell

        return open_shell(workspace, project, read(names[0]), canonical(shell), options, lock_file)
    return for_each_target(invocation, names, show if dry_run else build, as_json=as_json)
