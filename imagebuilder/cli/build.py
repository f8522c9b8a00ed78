"""`imagebuilder build`: build an image, verify it and tag it."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import click
import msgspec

from imagebuilder.build.options import BuildOptions
from imagebuilder.build.pipeline import Built, build_image, tag_image, with_repairs
from imagebuilder.build.steps import preview
from imagebuilder.cli.each_target import TargetOutcome, for_each_target, targets_argument
from imagebuilder.cli.invocation import Invocation
from imagebuilder.cli.options import (
    FILE,
    builder_option,
    locked_option,
    offline_option,
    registry_option,
    self_reported_option,
    signing_key_option,
)
from imagebuilder.cli.output import counted, json_option, print_table, printable
from imagebuilder.cli.verdict import print_findings, print_verdict
from imagebuilder.common.digests import short
from imagebuilder.common.text import canonical
from imagebuilder.image.index.published import borrow_base_index
from imagebuilder.image.places import Places
from imagebuilder.lock.update import lock_for_building
from imagebuilder.model.freshness import usable_lock
from imagebuilder.model.labels import default_tag
from imagebuilder.model.locked_target import LockedTarget
from imagebuilder.model.reference import Reference
from imagebuilder.model.verdict import WORKING_TREE
from imagebuilder.store.images import RESTORED_FROM
from imagebuilder.store.roots import register_root
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.host.memory import share_one_heap


def _sources(_context: click.Context, _parameter: click.Parameter, typed: tuple[str, ...]) -> dict[str, Path]:
    """Parse the NAME=PATH values of --source."""
    sources = {}
    for text in typed:
        name, _, path = text.partition("=")
        if not path or not Path(path).expanduser().is_dir():
            raise click.BadParameter(f"expected NAME=PATH with PATH a folder, found {name}={path}")
        sources[canonical(name)] = Path(path).expanduser().resolve()
    return sources


def _print_working_tree_image(built: Built, tag: str) -> None:
    """Print the verdict of a build with --source.

    The user asked for an image that differs from the lock, so that is not shown as a mismatch.
    """
    verdict = built.verdict
    findings = [finding for finding in verdict.findings if finding.check != WORKING_TREE]
    from_trees = {finding.component for finding in verdict.findings if finding.check == WORKING_TREE}
    components = []
    for part in verdict.components:
        if part.name in from_trees:
            part = msgspec.structs.replace(
                part, ok=True, kind="working tree", commit=None, commit_evidence=None, sha256=None
            )
        components.append(part)
    print_findings(msgspec.structs.replace(verdict, findings=findings, components=components))
    for name, checkout in built.checkouts.items():
        changed = len(re.findall(r"(?m)^(diff --git|# new:) ", checkout.diff))
        files = counted(changed, "changed file", "changed files")
        click.echo(f"{name}: from commit {checkout.commit}, with {files}")
    click.echo(f"{verdict.target}: built from a working tree: image {verdict.image_id}")
    click.echo(printable(f"to use it: imagebuilder exec {verdict.target} --image {tag} --unverified -- COMMAND"))


def _print_built(built: Built, tag: str | None, *, from_working_tree: bool) -> None:
    if tag and from_working_tree:
        _print_working_tree_image(built, tag)
    else:
        print_verdict(built.verdict)
    if tag and built.image.engine_id:
        click.echo(f"tagged {tag}")
    elif tag:
        click.echo(f"tagged {tag} in the store; it is in no engine")
    else:
        click.echo(f"not tagged; the refused image is {built.image.id}")


def _warn_if_not_the_published_one(workspace: Workspace, built: Built, tag: str) -> None:
    """Say so if a restored project's image now gives way to one with other bytes."""
    restored = RESTORED_FROM.recall(workspace.store, built.verdict.lock_digest)
    if restored and restored.image_id != built.image.id:
        workspace.progress.warn(
            f"{tag} is now {short(built.image.id)}, and the published image is {short(restored.image_id)}; "
            f"to use that one, give --image docker://{restored.reference}"
        )


def _was_typed(option: str) -> bool:
    """Return whether an option is on the command line, and does not come from a variable."""
    return click.get_current_context().get_parameter_source(option) is click.core.ParameterSource.COMMANDLINE


def _usual_tag(name: str, *, from_working_tree: bool) -> str:
    if from_working_tree:
        return f"{name}:working-tree"
    return default_tag(name)


@click.command("build")
@targets_argument(required=True)
@click.option("--tag", metavar="REF", help="Instead of TARGET:latest. With --push, a tag to move in the registry.")
@click.option("--push", is_flag=True, help="Publish it as `push` does, and load nothing into an engine.")
@registry_option("With --push: the image goes to PREFIX/TARGET. By default the site file's registry.")
@signing_key_option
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
    push: bool,
    registry: str | None,
    key: str | None,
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
    """Build each target's image, verify it, and only then tag or push it.

    The image is kept in the store, and loaded into the engine if there is one.
    """
    share_one_heap()
    workspace = invocation.workspace
    project = invocation.project
    names = project.select(targets)
    pusher = None
    if push:
        from imagebuilder.cli.pushing import Pusher

        if sources or shell or offline:
            raise click.UsageError("--push does not go with --source, --shell or --offline")
        pusher = Pusher.checked(invocation, registry, names[0], (tag,) if tag else (), key)
        tag = None
    elif _was_typed("registry") or _was_typed("key"):
        raise click.UsageError("--registry and --key go with --push")
    if (tag or lock_file) and len(names) > 1:
        raise click.UsageError("--tag and --lock go with one target")
    if shell and (len(names) > 1 or tag or dry_run or as_json):
        raise click.UsageError("--shell goes with one target, and not with --tag, --dry-run or --json")
    if tag and Reference.parse(tag).digest:
        raise click.BadParameter("a tag cannot hold a digest", param_hint="--tag")
    workspace.offline = offline
    options = BuildOptions(no_cache=no_cache, builder=builder, jobs=jobs, sources=sources, load=not push)

    def show(name: str) -> TargetOutcome:
        state, steps = preview(workspace, project, name, lock_file, options)
        if not as_json:
            described = "; ".join([state.state, *state.stale, *state.pending])
            click.echo(printable(f"{name}: the lock is {described}"))
            print_table(("PART", "ACTION", "WHY"), steps)
        return True, {
            "lock": state.state,
            "stale": state.stale,
            "pending": state.pending,
            "steps": [step._asdict() for step in steps],
        }

    def read(name: str) -> LockedTarget:
        target = project.target(name)
        if pusher and not lock_file:  # Locking may read the base already.
            borrow_base_index(Places(workspace, project, pusher.prefix), project.lock(name), project.lock_path(name))
        if lock_file:
            lock = usable_lock(project, name, target, lock_file)
            register_root(workspace.store, lock, lock_file)  # So that prune keeps its inputs.
        else:
            lock = lock_for_building(workspace, project, name, target, locked=locked)
        return LockedTarget(lock, target)

    def build(name: str) -> TargetOutcome:
        wanted = read(name)
        built = build_image(workspace, project, wanted, options, lock_file=lock_file)
        given = None
        if built.taggable:
            given = tag or _usual_tag(name, from_working_tree=bool(sources))
            tag_image(workspace, built, given)
            _warn_if_not_the_published_one(workspace, built, given)
        if not as_json:
            _print_built(built, given, from_working_tree=bool(sources))
        entry: dict[str, Any] = {
            "image_id": built.image.id,
            "tag": given,
            "rebuilt": built.rebuilt,
            "seconds": round(built.seconds, 2),
            "verdict": built.verdict,
            "checkouts": built.checkouts,
        }
        if pusher and built.taggable:
            entry["pushed"] = pusher.push(built.image, wanted.lock, built.verdict, lock_file)
            if not as_json:
                click.echo(entry["pushed"]["reference"])
        return built.taggable, entry

    def build_and_push(name: str) -> TargetOutcome:
        # A layer that was damaged in the store shows only as it is sent.
        return with_repairs(workspace, lambda: build(name))

    if shell:
        from imagebuilder.build.compile.shell import open_shell

        return open_shell(workspace, project, read(names[0]), canonical(shell), options, lock_file)
    if dry_run:
        return for_each_target(invocation, names, show, as_json=as_json)
    if push:
        return for_each_target(invocation, names, build_and_push, as_json=as_json)
    return for_each_target(invocation, names, build, as_json=as_json)
