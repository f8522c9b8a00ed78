"""imagebuilder's own recipes. The lock pins their images, so what is left is what their commands do."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from imagebuilder.audit.findings import Finding
from imagebuilder.audit.nodes import Value
from imagebuilder.audit.scripts import audit_shell, interpreter_for
from imagebuilder.audit.shell.calls import Context
from imagebuilder.audit.shell.syntax import Source
from imagebuilder.audit.tree import Tree


def is_recipe(document: Value) -> bool:
    if document["target"].text and (document["benchmark"] or document["services"]):
        return True
    return "recipes" in document.path.split("/")[-3:-1] and any(
        key in document.pairs for key in ("extends", "benchmark", "services")
    )


def audit_recipe(tree: Tree, document: Value) -> list[Finding]:
    return [found for command in _commands(document, set()) for found in audit_command(tree, command)]


def audit_command(tree: Tree, command: Value) -> list[Finding]:
    """Shell text or a list of words, run when a job starts."""
    shell = interpreter_for(tree, is_job=True)
    shell.run(_as_shell(command), Context())
    return audit_shell(tree, shell).findings


def _commands(value: Value, seen: set[int]) -> Iterator[Value]:
    if id(value.node) in seen:  # An alias can name its own parent.
        return
    seen.add(id(value.node))
    if value["command"]:
        yield value["command"]
    for child in [*value.items, *(value[key] for key in value.pairs)]:
        yield from _commands(child, seen)


def _first_line(scalar: Value) -> int:
    return scalar.place.line + (getattr(scalar.node, "style", None) in ("|", ">"))


def _as_shell(command: Value) -> Source:
    if not command.items:
        return Source(command.path, command.text, _first_line(command))
    # Continuations put each word on the line that it has in the recipe.
    text, first = "", command.place.line
    for item in command.items:
        text += " \\\n" * (_first_line(item) - first - text.count("\n")) + f" {shlex.quote(item.text)}"
    return Source(command.path, text, first)
