"""The arguments and options that several commands share."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from imagebuilder.cli.completion import complete_target
from imagebuilder.model.hardware import MACHINES

Decorator = Callable[[Any], Any]
FILE = click.Path(dir_okay=False, path_type=Path)

target_argument = click.argument("target", shell_complete=complete_target)
image_option = click.option("--image", metavar="REF", help="Instead of TARGET:latest.")
lock_option = click.option("--lock", "lock_file", type=FILE, help="Instead of the target's own lock.")
site_option = click.option("--site", "site_file", type=FILE, help="The site file: Slurm, model paths, devices.")
env_option = click.option(
    "-e", "--env", multiple=True, metavar="NAME[=VALUE]", help="Set a variable; a bare name is secret."
)
locked_option = click.option(
    "--locked", is_flag=True, help="Refuse a lock that is stale or pending, instead of completing it."
)
offline_option = click.option("--offline", is_flag=True, help="Use only the store and the local engine.")
builder_option = click.option(
    "--builder", metavar="NAME", help="The buildx builder that compiles; by default the engine's own."
)
gpus_option = click.option(
    "--gpus", type=click.IntRange(min=0), default=0, metavar="N", help="How many GPUs COMMAND gets; by default none."
)
platform_option = click.option(
    "--platform",
    type=click.Choice(list(MACHINES), case_sensitive=False),
    help="Which image of a multi-platform index to read.",
)
signing_key_option = click.option(
    "--key",
    metavar="FILE",
    envvar="IMAGEBUILDER_SIGNING_KEY",
    show_envvar=True,
    help="Sign what is pushed with this private key of cosign's. Its password is read from COSIGN_PASSWORD.",
)


def _set_self_reported(context: click.Context, _parameter: click.Parameter, allow: bool | None) -> None:
    if allow is not None and not context.resilient_parsing:
        context.obj.workspace.settings.refuse_self_reported = not allow


self_reported_option = click.option(
    "--allow-self-reported/--refuse-self-reported",
    default=None,
    expose_value=False,
    callback=_set_self_reported,
    help="Whether to take a compiled part that is not built here, in locks/TARGET.built or signed. "
    "It is refused by default; if allowed, every result says so.",
)


def registry_option(text: str) -> Decorator:
    """Return --registry, with this help text."""
    return click.option("--registry", metavar="PREFIX", envvar="IMAGEBUILDER_REGISTRY", show_envvar=True, help=text)


def launch_options(function: Any) -> Any:
    """Add the options that `run` and `exec` share."""
    options = [
        click.option("--image", metavar="REF", help="The image to verify and run, in place of the target's own."),
        lock_option,
        site_option,
        env_option,
        click.option("--unverified", is_flag=True, help="Skip the gate, for debugging. The result says so."),
        self_reported_option,
    ]
    for option in reversed(options):
        function = option(function)
    return function


class TakesACommand(click.Command):
    """A command whose last arguments are another command, which should follow `--`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Parse as usual, but suggest `--` when an option is not ours."""
        separated = "--" in args
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            if separated:
                raise
            advice = "If it belongs to the command that you want to run, put -- in front of that command."
            raise click.UsageError(f"{error.format_message()}\n{advice}", ctx) from error
