"""What a command needs from the interpreter, so that the two modules do not import each other."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from tree_sitter import Node

from imagebuilder.audit.findings import AuditFinding
from imagebuilder.audit.shell.calls import Call, Context
from imagebuilder.audit.shell.syntax import Assignment, Function, ShellSource, Statement
from imagebuilder.audit.shell.variables import AssignedValue, Branch, Variables
from imagebuilder.audit.words import Word


class ShellWalker(Protocol):
    """The state of a walk through a script, and the ways to walk into more shell.

    `interpreter.ShellInterpreter` implements it, and describes the attributes.
    """

    is_job: bool
    may_be_job: bool
    dispatches: bool
    calls: list[Call]
    unknowns: list[AuditFinding]
    variables: Variables
    functions: dict[str, Function]
    directory: str
    previous_directory: str
    directory_stack: list[str]
    active: list[Function | ShellSource]

    def cares_about(self, hints: int) -> bool:
        """Return whether shell with these hints can lead to a finding."""

    def find_script(self, source: ShellSource, name: Word) -> ShellSource | None:
        """Return the script that `source` means by this name, if we have it."""

    def run(self, source: ShellSource, context: Context, *, keeps_state: bool = False) -> None:
        """Walk a whole script."""

    def walk(self, source: ShellSource, statements: list[Statement], context: Context) -> None:
        """Walk some statements of a script."""

    def call(self, function: Function, arguments: AssignedValue | None, context: Context) -> None:
        """Walk a function's body with these arguments."""

    def assign(self, source: ShellSource, assignment: Assignment, branch: Branch) -> None:
        """Carry out an assignment."""

    def bind(self, name: str, binding: AssignedValue | None) -> None:
        """Set a variable, or unset it for None."""

    def subshell(self) -> AbstractContextManager[None]:
        """Return a block after which the variables and the directory are as before."""

    def deferred(
        self, source: ShellSource, node: Node, nodes: Callable[[], list[Node]], branch: Branch
    ) -> AssignedValue:
        """Return words that are expanded only if something asks for them."""
