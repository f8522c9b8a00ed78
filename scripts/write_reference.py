"""Prints docs/reference.md, from the commands and the target's fields. Run it with the project's Python."""

import importlib
import inspect
import typing

import click
import msgspec

from imagebuilder.cli.main import COMMANDS
from imagebuilder.model.target import Component, Dependency, Nightly, Target, Waiver

HEAD = """# Reference

Generated from the code: `.venv/bin/python scripts/write_reference.py > docs/reference.md`.

Results go to stdout and progress to stderr. Exit status: **0** yes; **1** no (a mismatch, stale lock, finding, failed
build or benchmark); **2** bad usage or input; **3** could not find out (engine, network, disk). For commands that take
targets, `--json` gives `{"ok": …, "targets": […]}`.
Before the command, `-C DIR` names the project and `--debug` shows tracebacks.

`NO_COLOR` turns colour off. For completion, put `eval "$(_IMAGEBUILDER_COMPLETE=bash_source imagebuilder)"` in your
shell's start-up file; `zsh_source` and `fish_source` work too.

## Commands"""
TABLES = {
    "Top level": Target,
    "`[components.NAME]`; `inputs.NAME` takes the first six": Component,
    "`[dependencies.NAME]`": Dependency,
    "`[[waivers]]`": Waiver,
    "`[nightly]`": Nightly,
}


def table(heading, rows):
    print(f"\n| {heading} | |\n|---|---|")
    for name, text in rows:
        print("|", " | ".join(cell.replace("|", r"\|") for cell in (f"`{name}`", text)), "|")


print(HEAD)
for name in COMMANDS:
    command = importlib.import_module(f"imagebuilder.cli.{name}").command
    context = click.Context(command)
    print(f"\n### {name}\n\n`imagebuilder {name} {' '.join(command.collect_usage_pieces(context))}`\n")
    print(inspect.cleandoc(command.help).replace("\b\n", ""))
    options = (parameter for parameter in command.params if isinstance(parameter, click.Option))
    table("Option", filter(None, (option.get_help_record(context) for option in options)))

print("\n## Target keys")
for title, struct in TABLES.items():
    print(f"\n### {title}")
    fields = msgspec.structs.fields(struct)
    table("Key", ((field.encode_name, typing.get_args(field.type)[-1].description) for field in fields))
