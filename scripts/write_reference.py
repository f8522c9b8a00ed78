"""Prints docs/reference.md, from the commands and the files' fields. Run it with the project's Python."""

import importlib
import inspect
import typing

import click
import msgspec

from imagebuilder.cli.main import COMMANDS
from imagebuilder.model import hardware, site, target
from imagebuilder.plan.recipe import schema

HEAD = """# Reference

Generated from the code: `.venv/bin/python scripts/write_reference.py > docs/reference.md`.

Results go to stdout and progress to stderr. Exit status: **0** yes; **1** no (a mismatch, stale lock, finding, failed
build or benchmark); **2** bad usage or input; **3** could not find out (engine, network, disk). For commands that take
targets, `--json` gives `{"ok": …, "targets": […]}`.
Before the command, `-C DIR` names the project and `--debug` shows tracebacks.

`NO_COLOR` turns colour off. To have Tab complete commands, options, targets, recipes and pins, put the line for your
shell in its start-up file:

```sh
eval "$(_IMAGEBUILDER_COMPLETE=bash_source imagebuilder)"   # bash 4.4 or newer
eval "$(_IMAGEBUILDER_COMPLETE=zsh_source imagebuilder)"    # zsh
_IMAGEBUILDER_COMPLETE=fish_source imagebuilder | source    # fish
```

After the [commands](#commands) come the keys of [targets](#target-keys), [recipes](#recipe-keys) and
[site files](#site-keys).

## Commands"""
# Each table with the struct that it inherits from, if that has a table of its own.
FILES = {
    "Target keys": {
        "Top level": (target.Target, None),
        "`hardware`, as a table": (hardware.Hardware, None),
        "`[components.NAME]`; `inputs.NAME` takes the first seven": (target.Component, None),
        "`[dependencies.NAME]`": (target.Dependency, None),
        "`[[waivers]]`": (target.Waiver, None),
        "`[nightly]`": (target.Nightly, None),
    },
    "Recipe keys": {
        "A recipe's top level": (schema.RecipeBody, None),
        "Any process: a service, the benchmark, an engine's section and its parts": (schema.Settings, None),
        "Any process but the benchmark also takes": (schema.Server, schema.Settings),
        "`services.NAME` also takes": (schema.Service, schema.Server),
        "`benchmark` also takes": (schema.Benchmark, schema.Settings),
        "`vllm` and `sglang` also take": (schema.Engine, schema.Server),
        "Their `roles.NAME` also takes": (schema.Role, schema.Server),
        "`sglang` alone takes": (schema.Sglang, schema.Engine),
        "`vllm` alone takes": (schema.Vllm, schema.Engine),
        "`vllm.connectors.NAME`": (schema.Connector, None),
        "`vllm.dynamo`": (schema.Dynamo, None),
        "`ready`": (schema.Ready, None),
        "`ready.count`": (schema.Count, None),
        "`ports.NAME`": (schema.Port, None),
        "`model`": (schema.Model, None),
        "An entry of `mounts`, here or in a site file": (site.HostMount, None),
    },
    "Site keys": {"A site file's top level": (site.Site, None), "`slurm`": (site.Slurm, None)},
}


def key_row(field):
    """With the default, where that says more than "none"."""
    text = typing.get_args(field.type)[-1].description
    if field.required:
        text += " Required."
    elif field.default is True or (isinstance(field.default, str | float) and field.default):
        text += f" Default: `{str(field.default).lower()}`."
    return field.encode_name, text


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

for heading, tables in FILES.items():
    print(f"\n## {heading}")
    for title, (struct, parent) in tables.items():
        print(f"\n### {title}")
        inherited = parent.__struct_fields__ if parent else ()
        table("Key", (key_row(field) for field in msgspec.structs.fields(struct) if field.name not in inherited))
