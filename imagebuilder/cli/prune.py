"""`imagebuilder prune`: free disk in the store."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable

import click

from imagebuilder.cli.invocation import Invocation
from imagebuilder.cli.output import counted, json_option, print_json, print_table, printable
from imagebuilder.common.errors import BadInput
from imagebuilder.model.settings import cache_folder
from imagebuilder.prune import DAY, REPLACED_LOCK_AGE, Pruned, prune

_SECONDS = {"s": 1.0, "h": 3600.0, "d": DAY, "w": 7 * DAY}
_BYTES = {
    "b": 1.0,
    "k": 1e3,
    "kb": 1e3,
    "kib": 2.0**10,
    "m": 1e6,
    "mb": 1e6,
    "mib": 2.0**20,
    "g": 1e9,
    "gb": 1e9,
    "gib": 2.0**30,
    "t": 1e12,
    "tb": 1e12,
    "tib": 2.0**40,
}
_UNUSED_AGE = 30 * DAY


def _amount(units: dict[str, float], examples: str) -> Callable[[click.Context, click.Parameter, str], float | None]:
    """Return a parser for a number with one of these units.

    A bare number other than 0 is refused, since a wrong guess at its unit would empty the store.
    """

    def parse(_context: click.Context, _parameter: click.Parameter, text: str | None) -> float | None:
        if text is None:
            return None
        found = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([a-z]*)", text.strip().lower())
        if not found or (found[2] not in units and found[0] != "0"):
            raise click.BadParameter(f"expected a number and a unit, as in {examples}; found {text!r}")
        return float(found[1]) * units.get(found[2], 0)

    return parse


_age = _amount(_SECONDS, "12h, 30d or 8w")


@click.command("prune")
@click.option(
    "--max-size",
    metavar="SIZE",
    callback=_amount(_BYTES, "500MB or 200GiB"),
    help="Remove the least recently used until the store is no larger, such as 200GB.",
)
@click.option(
    "--older-than", metavar="AGE", callback=_age, help="Remove what was last used longer ago; 30d if no size is given."
)
@click.option(
    "--keep-replaced",
    metavar="AGE",
    callback=_age,
    help="How long a lock that no file holds any more keeps its inputs; by default 30d.",
)
@click.option("--dry-run", is_flag=True, help="Show what would go. Changes nothing.")
@json_option
@click.pass_obj
def command(
    invocation: Invocation,
    max_size: float | None,
    older_than: float | None,
    keep_replaced: float | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Free disk in the store. A lock's inputs stay, and so does whatever a running command uses."""
    folder = None
    with contextlib.suppress(BadInput):
        folder = invocation.project.root / "locks"
    if older_than is None and max_size is None:
        older_than = _UNUSED_AGE
    if keep_replaced is None:
        keep_replaced = REPLACED_LOCK_AGE
    done = prune(
        cache_folder(),
        max_bytes=None if max_size is None else int(max_size),
        max_age=older_than,
        replaced_lock_age=keep_replaced,
        locks_folder=folder,
        dry_run=dry_run,
    )
    freed = sum(item.bytes for item in done.removed)
    for path in dict.fromkeys(done.unreadable):
        invocation.progress.warn(f"cannot read {path}, so every lock that was ever used keeps its inputs")
    for warning in done.warnings:
        invocation.progress.warn(warning)
    if max_size is not None and done.kept_bytes > max_size:
        invocation.progress.warn(f"the store stays above {_size(max_size)}: the rest is locked, in use or evidence")
    if as_json:
        removed = [{"kind": item.kind, "path": str(item.path), "bytes": item.bytes} for item in done.removed]
        print_json({**vars(done), "removed": removed, "freed_bytes": freed, "dry_run": dry_run})
    else:
        _print_summary(done, freed, dry_run)


def _print_summary(done: Pruned, freed: int, dry_run: bool) -> None:
    sizes: dict[str, list[int]] = {}
    for item in done.removed:
        sizes.setdefault(item.kind, []).append(item.bytes)
    if sizes:
        rows = [(kind, str(len(each)), _size(sum(each))) for kind, each in sorted(sizes.items())]
        print_table(("KIND", "COUNT", "SIZE"), rows)
    if dry_run:
        remove, free = "would remove", "would free"
    else:
        remove, free = "removed", "freed"
    for name in done.untagged:
        click.echo(f"{remove} the tag {name}")
    click.echo(printable(f"{free} {_size(freed)} in {cache_folder()}"))
    locks = counted(done.locks, "lock", "locks")
    click.echo(
        f"{_size(done.kept_bytes)} stay: {_size(done.locked_bytes)} for {locks}, "
        f"{_size(done.in_use_bytes)} for running commands"
    )


def _size(count: float) -> str:
    for unit in ("TB", "GB", "MB", "kB"):
        size = _BYTES[unit.lower()]
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count:.0f} B"
