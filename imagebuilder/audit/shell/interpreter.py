"""Walking a script once, and noting the calls that matter.

Nothing is run. The walk enters every arm of a conditional, each function that is
called and each file that is sourced. `commands` decides what a single command does.
"""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator

from tree_sitter import Node

from imagebuilder.audit.findings import AuditFinding, Place, finding
from imagebuilder.audit.shell import commands
from imagebuilder.audit.shell.calls import Call, Context, program_name
from imagebuilder.audit.shell.expansion import Expander
from imagebuilder.audit.shell.hints import BENCHMARKS, CHANGES, FETCHES, MODEL_NAME
from imagebuilder.audit.shell.syntax import (
    Assignment,
    Block,
    Chain,
    Choice,
    Command,
    Function,
    Loop,
    Pipeline,
    ShellSource,
    Statement,
)
from imagebuilder.audit.shell.variables import (
    ARGUMENTS,
    FROM_OPTION,
    PLACEHOLDER,
    AssignedValue,
    Branch,
    Pick,
    Variables,
    captured,
    hints_of,
    look_up,
)
from imagebuilder.audit.words import Word, unknown

MOST_STEPS = 200_000
_HARMLESS = frozenset({"true", ":", "echo", "printf"})
_EMPTINESS_TEST = re.compile(r"""\[\[? +(-[nz]) +"?\$\{?(\w+)(?::?-)?\}?"? +\]\]?""")
_EMPTY = frozenset({"", "=", '=""', "=''", "=()"})
_OPTION_VALUE = re.compile(r"\$\{?([12]|OPTARG)\b")
# For these, the checks need to know which program reads the output.
_OUTPUT_MATTERS = ("curl", "wget", "sudo", "sha256sum", "sha512sum")


class TooComplex(Exception):
    """The walk took more than MOST_STEPS."""


class ShellInterpreter:
    """Walks shell, and collects in `calls` the programs that it would start."""

    def __init__(
        self, find_script: Callable[[ShellInterpreter, ShellSource, Word], ShellSource | None], *, is_job: bool = False
    ) -> None:
        self._find_script = find_script
        self.is_job = is_job
        """It is known to run when a job starts, or it was seen to start a server or a benchmark."""
        self.may_be_job = is_job
        self.calls: list[Call] = []
        self.unknowns: list[AuditFinding] = []
        """Places where the walk could not follow the script."""
        self.variables: Variables = {}
        self.functions: dict[str, Function] = {}
        self.directory = self.previous_directory = "."
        self.directory_stack: list[str] = []
        self.active: list[Function | ShellSource] = []
        """The functions and scripts being walked. None is entered twice, which ends recursion."""
        self.uncalled: list[Function] = []
        """Those that were walked although nothing here calls them."""
        self.dispatches = False
        """An argument chooses a command, which may be any of its functions."""
        self._called: set[Function] = set()
        # For each active function, the outer values that its arguments and locals hide.
        self._shadowed: list[dict[str, AssignedValue | None]] = []
        self._conditionals = itertools.count()
        self._steps = 0

    def cares_about(self, hints: int) -> bool:
        """Return whether shell with these hints can lead to a finding."""
        if hints & FETCHES:
            return True
        if hints & BENCHMARKS and hints & MODEL_NAME:
            return True
        return self.may_be_job and bool(hints & CHANGES)

    def find_script(self, source: ShellSource, name: Word) -> ShellSource | None:
        """Return the script that `source` means by this name, if we have it."""
        return self._find_script(self, source, name)

    def run(self, source: ShellSource, context: Context, *, keeps_state: bool = False) -> None:
        """Walk a whole script, unless its text shows that it cannot matter.

        With `keeps_state` it is always walked: it is sourced, or sees variables from
        outside, so its own text does not tell all.
        """
        if source in self.active:
            return
        if source.hints & BENCHMARKS and not context.child:
            self.may_be_job = True
        if not self.cares_about(source.hints) and not keeps_state:
            return
        if place := source.first_error:
            message = "the shell parser had to guess here, so what follows may be misread"
            self.unknowns.append(finding("unknown", place, message, about="syntax"))
        self.active.append(source)
        self.walk(source, source.statements, context)
        self.active.pop()

    def run_uncalled(self, path: str) -> None:
        """Walk the functions of this file that may fetch something and were never called.

        A library's functions are called from elsewhere, with arguments that we do not know.
        """
        own = [function for function in self.functions.values() if function.source.path == path]
        if self._called.issuperset(own):
            return
        fetching = {name for name, function in self.functions.items() if function.may_fetch}
        is_program = self.is_job or any(call.program != "sh" for call in self.calls)
        for function in own:
            if function in self._called:
                continue
            if is_program and not self.dispatches and not _is_named_elsewhere(function):
                continue
            fetches = function.name in fetching or hints_of(function.text, self.variables) & FETCHES
            if fetches or not fetching.isdisjoint(function.text.split()):
                self.uncalled.append(function)
                with self.subshell():
                    self.call(function, None, Context(uncalled=True))

    def call(self, function: Function, arguments: AssignedValue | None, context: Context) -> None:
        """Walk a function's body with these arguments, or with unknown ones for None."""
        if function in self.active:
            return
        self._called.add(function)
        self.active.append(function)
        self._shadowed.append({ARGUMENTS: self.variables.get(ARGUMENTS)})
        self.bind(ARGUMENTS, arguments)
        self.walk(function.source, function.body, context)
        for name, binding in self._shadowed.pop().items():
            self.bind(name, binding)
        self.active.pop()

    def bind(self, name: str, binding: AssignedValue | None) -> None:
        """Set a variable, or unset it for None."""
        if binding is None:
            self.variables.pop(name, None)
        else:
            self.variables[name] = binding

    @contextlib.contextmanager
    def subshell(self) -> Iterator[None]:
        """Put the variables and the directory back after the block."""
        saved = self.variables, self.directory
        self.variables = dict(self.variables)
        yield
        self.variables, self.directory = saved

    def deferred(
        self, source: ShellSource, node: Node, nodes: Callable[[], list[Node]], branch: Branch
    ) -> AssignedValue:
        """Return words that are expanded only if something asks for them."""
        text = source.of(node)
        seen = captured(self.variables, text)

        def compute(pick: Pick) -> list[Word]:
            return Expander(source, seen, branch, pick).words(nodes())

        return AssignedValue(compute, text, seen, branch)

    def walk(self, source: ShellSource, statements: list[Statement], context: Context) -> None:
        """Walk these statements in order."""
        self._steps += len(statements)
        if self._steps > MOST_STEPS:
            raise TooComplex
        for statement in statements:
            if isinstance(statement, Command):
                commands.execute(self, source, statement, context)
            elif isinstance(statement, Assignment):
                self.assign(source, statement, context.branch)
            elif isinstance(statement, Function):
                self.functions[statement.name] = statement
            elif isinstance(statement, Block) and statement.subshell:
                with self.subshell():
                    self.walk(source, statement.body, context)
            elif isinstance(statement, Block):
                self.walk(source, statement.body, context)
            elif isinstance(statement, Choice):
                self._choice(source, statement, context)
            elif isinstance(statement, Chain):
                self._chain(source, statement, context)
            elif isinstance(statement, Pipeline):
                self._pipeline(source, statement, context)
            else:
                self._loop(source, statement, context)

    def assign(self, source: ShellSource, assignment: Assignment, branch: Branch) -> None:
        """Carry out an assignment. Its value is computed when something first uses it."""
        name, text = assignment.name, assignment.text
        previous = self.variables.get(name)
        seen = captured(self.variables, text)
        appends = text.startswith("+=", len(name))

        def compute(pick: Pick) -> list[Word]:
            expander = Expander(source, seen, branch, pick)
            node = assignment.node.child_by_field_name("value")
            before: list[Word] = []
            if appends:
                before = look_up(previous, branch, pick) or []
            if node is None:
                return before or [_without_value(source, assignment)]
            if node.type == "array":
                return before + expander.words(node.named_children)
            word = expander.scalar(node)
            if before:
                return [word.with_text(before[0].text + word.text)]
            return [word]

        if assignment.local and self._shadowed:
            self._shadowed[-1].setdefault(name, previous)
        binding = self.variables[name] = AssignedValue(compute, text, seen, branch, previous)
        binding.appends = appends
        if text[len(name) :] in _EMPTY:
            binding.weight = PLACEHOLDER
        elif branch and ARGUMENTS not in seen and _OPTION_VALUE.search(text):
            binding.weight = FROM_OPTION

    def _arm(self, context: Context, conditional: int, arm: int = 0, arms: int = 0) -> Context:
        """Return the context inside one arm. `arms` is 0 unless one of the arms must be taken."""
        return Context((*context.branch, (conditional, arm, arms)), *context[1:])

    def _choice(self, source: ShellSource, choice: Choice, context: Context) -> None:
        """Walk each arm that can be taken, and end in the last directory that one changed to."""
        conditional = next(self._conditionals)
        arms = 0
        if choice.exhaustive:
            arms = len(choice.arms)
        condition_context = context
        if context.swallowed_at:
            # A condition's failure is handled by the choice itself, not by a later `|| true`.
            condition_context = context._replace(swallowed_at=None)

        before = after = self.directory
        for index, (condition, body) in enumerate(choice.arms):
            self.directory = before
            self.walk(source, condition, condition_context)
            before = self.directory
            holds = self._holds(source, choice, condition, context.branch)
            if body and holds is not False:
                self.walk(source, body, self._arm(context, conditional, index, arms))
                if index == 0 or self.directory != before:
                    after = self.directory
            if holds:
                break
        self.directory = after

    def _holds(self, source: ShellSource, choice: Choice, condition: list[Statement], branch: Branch) -> bool | None:
        """Return whether a condition is true, or None if that is open.

        Only `-n` and `-z` are decided: any other arm is one build argument away, so it is checked too.
        """
        if len(condition) != 1:
            return None
        test = condition[0]
        if not isinstance(test, Command) or test.name != "[":
            return None
        match = _EMPTINESS_TEST.fullmatch(source.of(test.node))
        if not match:
            return None
        operator, name = match.groups()
        binding = self.variables.get(name)
        if binding is None or binding.branch != branch[: len(binding.branch)]:
            return None
        pick = Pick()
        value = binding.value(pick)
        if len(value) != 1 or pick.count > 1 or not value[0].known:
            return None
        if value[0].text:
            return operator == "-n"
        # An empty switch only turns an arm off. An arm that uses the empty value is not what anyone runs.
        if source.of(choice.node).count(name) < 2:
            return None
        return operator == "-z"

    def _chain(self, source: ShellSource, chain: Chain, context: Context) -> None:
        swallowers = _swallowers(source, chain, context.swallowed_at)
        for (operator, statement), swallowed_at in zip(chain.links, swallowers, strict=True):
            inner = context
            if swallowed_at is not context.swallowed_at:
                inner = context._replace(swallowed_at=swallowed_at)
            if operator == "||":
                inner = self._arm(inner, next(self._conditionals))._replace(fallback=True)
            self.walk(source, [statement], inner)
            # What follows `[ … ] &&` is conditional.
            if operator == "&&" and isinstance(statement, Command) and statement.name in ("[", "test"):
                context = self._arm(context, next(self._conditionals))

    def _pipeline(self, source: ShellSource, pipeline: Pipeline, context: Context) -> None:
        fed_by: Command | None = None
        for stage, following in itertools.pairwise([*pipeline.stages, None]):
            if isinstance(stage, Command):
                inner = context
                if isinstance(following, Command) and stage.name in _OUTPUT_MATTERS:
                    inner = context._replace(consumer=_consumer(source, following))
                commands.execute(self, source, stage, inner, fed_by)
                fed_by = stage
            elif stage is not None:
                self.walk(source, [stage], context)
                fed_by = None

    def _loop(self, source: ShellSource, loop: Loop, context: Context) -> None:
        """Walk the body once, with the loop's words as the alternatives of its variable."""
        node = loop.node
        values = self.deferred(source, node, lambda: node.children_by_field_name("value"), context.branch)

        def each(pick: Pick) -> list[Word]:
            words = values.value(pick)
            if not words:
                words = [Word(unknown(f"${loop.variable}"), source.place(node.start_byte))]
            return [words[pick.among(len(words))]]

        self.variables[loop.variable] = AssignedValue(each, values.text, values.seen, context.branch)
        self.walk(source, loop.body, context)


def _is_named_elsewhere(function: Function) -> bool:
    """Return whether the name occurs outside the function, as in `trap` or `export -f`."""
    escaped = re.escape(function.name)
    # With the name first, the search skips ahead to it.
    name = re.compile(rf"{escaped}(?<![\w-]{escaped})(?![\w-])")
    return len(name.findall(function.source.text)) > len(name.findall(function.text))


def _without_value(source: ShellSource, assignment: Assignment) -> Word:
    place = source.place(assignment.node.start_byte)
    if "=" in assignment.text:
        return Word("", place)
    # `local NAME` alone is followed by an assignment, or by a `read`.
    return Word(unknown(f"${assignment.name}"), place)


def _swallowers(source: ShellSource, chain: Chain, outer: Place | None) -> list[Place | None]:
    """Return, for each link, the place of the `|| true` that hides its failure, if any."""
    # A failure skips each `&&` up to the next `||`, so what becomes of it is decided from the right.
    places: list[Place | None] = []
    place = outer
    for operator, statement in reversed(chain.links):
        places.append(place)
        if operator != "||":
            continue
        if harmless := _harmless(statement):
            place = source.place(harmless.node.start_byte)
        elif _exits(statement):
            place = None
    return places[::-1]


def _consumer(source: ShellSource, command: Command) -> str:
    """Return the name of the program that reads from a pipe."""
    words = itertools.dropwhile(_precedes_program, source.of(command.node).split())
    name = next(words, "").strip("\"'")
    program = program_name(name)
    if name.lower().lstrip("${").startswith("python"):
        program = "python"
    # With a program of its own, Python only reads its input.
    if program == "python" and next(words, "-").endswith(("-c", "-m", ".py")):
        return ""
    return program


def _precedes_program(word: str) -> bool:
    return word in ("sudo", "env") or word.startswith("-") or "=" in word


def _harmless(statement: Statement) -> Command | None:
    """Return the first command of a handler that always succeeds and repairs nothing."""
    if isinstance(statement, Block) and statement.body and all(map(_harmless, statement.body)):
        return _harmless(statement.body[0])
    if isinstance(statement, Command) and program_name(statement.name) in _HARMLESS:
        return statement
    return None


def _exits(statement: Statement) -> bool:
    if isinstance(statement, Block):
        return not statement.subshell and any(map(_exits, statement.body))
    return isinstance(statement, Command) and statement.name in ("exit", "die", "fail")
