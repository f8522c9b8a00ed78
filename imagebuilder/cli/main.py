"""The entry point: finds the command, and turns expected errors into a message and an exit status."""

from __future__ import annotations

import errno
import gc
import importlib
import os
import signal
import sys
from pathlib import Path

import click

from imagebuilder.cli.invocation import Invocation
from imagebuilder.cli.output import print_error, printable
from imagebuilder.common.errors import ImagebuilderError, Unavailable, suggest
from imagebuilder.tools.signals import unwind_on_termination

# Each is the `command` of the module of that name. The summaries stand here so that --help imports none of them.
COMMANDS = {
    "init": "Start a project from shipped targets, or from an existing image.",
    "list": "Show the targets and recipes, and the state of each.",
    "lock": "Resolve targets to exact pins.",
    "outdated": "Show newer releases and commits than the locked ones.",
    "why": "Show who asked for a package.",
    "fetch": "Fill the store, so that a build needs no network.",
    "build": "Build an image, verify it, and only then tag it.",
    "verify": "Check an image against its lock.",
    "inspect": "Show what any image holds.",
    "diff": "Show what differs between two images or locks.",
    "run": "Verify, then run a recipe in that exact image.",
    "exec": "Verify, then run one command in that exact image.",
    "rerun": "Repeat a run from its folder, here or on another machine.",
    "compare": "Tell whether one lock's image is slower than another's.",
    "report": "Make tables and plots of results.",
    "push": "Publish a verified image.",
    "export": "Write a verified image as squashfs, an archive or an SBOM.",
    "pull": "Pin an upstream image, and keep a squashfs of it for enroot.",
    "nightly": "Update, build, verify, smoke-test and promote.",
    "bisect": "Find the pin and the commit that broke a target.",
    "audit": "Find moving references in Dockerfiles, scripts and recipes.",
    "doctor": "Check that this machine can build and run, or that a cluster can run.",
    "prune": "Free disk without losing locked bytes.",
}


class _LazyGroup(click.Group):
    """A group that imports a command's module only when that command is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"imagebuilder.cli.{cmd_name}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            raise click.UsageError(f"No such command {args[0]!r}; {suggest(args[0], COMMANDS)}", ctx)
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog="Exit status: 0 yes, 1 no, 2 bad usage or input, 3 could not find out.",
)
@click.option(
    "-C",
    "directory",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    help="Look for the project from DIR instead of the working directory.",
)
@click.option("--debug", is_flag=True, help="Show a traceback on errors.")
@click.version_option(package_name="imagebuilder")
@click.pass_obj
def cli(invocation: Invocation, directory: Path | None, debug: bool) -> None:
    """Locked, verified container images for LLM serving benchmarks."""
    invocation.directory = (directory or Path.cwd()).absolute()
    invocation.debug = debug


def _as_expected(error: Exception) -> ImagebuilderError:
    """Turn any exception into an error with a message and an exit status."""
    if isinstance(error, ImagebuilderError):
        return error
    if isinstance(error, OSError):
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return Unavailable(str(error), hint="free some disk, for example with `imagebuilder prune`")
        return Unavailable(str(error))
    return Unavailable(f"internal error: {error!r}", hint="this is a bug; `imagebuilder --debug …` shows where")


def main() -> None:
    """Run the command line, and exit with its status."""
    # Nearly all that we allocate lives to the end, so the usual threshold of 700 collects often and in vain.
    gc.set_threshold(100_000)
    unwind_on_termination()
    invocation = Invocation()
    try:
        with invocation:
            status = cli.main(prog_name="imagebuilder", obj=invocation, standalone_mode=False)
    except click.ClickException as error:
        error.show()
        status = error.exit_code
    except (click.Abort, KeyboardInterrupt):
        click.echo("interrupted", err=True)
        status = 128 + signal.SIGINT
    except BrokenPipeError:
        # Python flushes stdout as it exits, which would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 128 + signal.SIGPIPE
    except Exception as error:
        if invocation.debug:
            import traceback

            click.echo(printable(traceback.format_exc()), err=True, nl=False)
        expected = _as_expected(error)
        print_error(expected)
        status = expected.exit_code
    gc.freeze()  # Or Python would search every object for cycles as it exits.
    sys.exit(status or 0)
