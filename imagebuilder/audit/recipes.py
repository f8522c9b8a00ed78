"""imagebuilder's own recipes. The lock pins their images, so what is left is what their commands and scripts do."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator

from imagebuilder.audit.findings import AuditFinding, finding
from imagebuilder.audit.neighbours import Neighbours
from imagebuilder.audit.nodes import Value
from imagebuilder.audit.scripts import audit_shell, interpreter_for
from imagebuilder.audit.shell.calls import Context, is_script
from imagebuilder.audit.shell.syntax import ShellSource
from imagebuilder.audit.tree import Tree
from imagebuilder.audit.words import unknown

_EXPRESSION = re.compile(r"\$\{\{.*?\}\}")


def is_recipe(tree: Tree, document: Value) -> bool:
    """Return whether a document is an imagebuilder recipe.

    One that others extend may have any subset of the keys, so in a project its folder decides.
    """
    if document["target"].text and (document["benchmark"] or document["services"]):
        return True
    return "recipes" in document.path.split(os.sep)[-3:-1] and tree.in_project(document.path)


def audit_recipe(neighbours: Neighbours, document: Value) -> Iterator[AuditFinding]:
    """Audit a recipe's commands and inline scripts. `neighbours` audits the script files that it names."""
    tree = neighbours.tree
    for value in _every_value(document, set()):
        if command := value["command"]:
            yield from _audit_command(tree, command)
        for name in filter(is_script, value["files"].pairs):
            yield from audit_shell_text(tree, value["files"][name])
        if not is_script(value.text):
            continue
        if path := tree.above(document.path, value.text):
            neighbours.job(path)


def audit_shell_text(tree: Tree, text: Value) -> list[AuditFinding]:
    """Audit a value that a shell reads when a job starts."""
    return _audit(tree, ShellSource(text.path, _without_expressions(text), _first_line(text)))


def _audit(tree: Tree, source: ShellSource) -> list[AuditFinding]:
    shell = interpreter_for(tree, is_job=True)
    shell.run(source, Context())
    return audit_shell(tree, shell).findings


def _audit_command(tree: Tree, command: Value) -> list[AuditFinding]:
    """Audit a command that is a list of words, or a line that is split into words."""
    if not command.items:
        try:
            text = shlex.join(shlex.split(_without_expressions(command)))
        except ValueError as error:
            return [finding("unknown", command.place, f"cannot split the command: {error}", about="syntax")]
        return _audit(tree, ShellSource(command.path, text, _first_line(command)))
    # Continuations put each word on the line that it has in the recipe.
    text = ""
    first = command.place.line
    for item in command.items:
        reached = first + text.count("\n")
        text += " \\\n" * (_first_line(item) - reached)
        text += f" {shlex.quote(_without_expressions(item))}"
    return _audit(tree, ShellSource(command.path, text, first))


def _every_value(value: Value, seen: set[int]) -> Iterator[Value]:
    if id(value.node) not in seen:  # An alias can name its own parent.
        seen.add(id(value.node))
        yield value
        for child in [*value.items, *(value[key] for key in value.pairs)]:
            yield from _every_value(child, seen)


def _without_expressions(value: Value) -> str:
    return _EXPRESSION.sub(lambda expression: unknown(expression[0]), value.text)


def _first_line(scalar: Value) -> int:
    if getattr(scalar.node, "style", None) in ("|", ">"):  # A block's text starts below its marker.
        return scalar.place.line + 1
    return scalar.place.line
