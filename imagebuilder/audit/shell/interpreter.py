"""Walking a script once, through every arm, function and sourced file, and noting the calls that matter."""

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


class TooComplex(Exception):
    """The walk took more than MOST_STEPS."""


class ShellInterpreter:
    def __init__(
        self, find_script: Callable[[ShellInterpreter, ShellSource, Word], ShellSource | None], *, is_job: bool = False
    ) -> None:
        self._find_script = find_script
        self.is_job = is_job
        """It is known to run when a job starts, or it was seen to start a server or a benchmark."""
        self.may_be_job = is_job
        self.calls: list[Call] = []
        self.unknowns: list[AuditFinding] = []
        self.variables: Variables = {}
        self.functions: dict[str, Function] = {}
        self.directory = self.previous_directory = "."
        self.directory_stack: list[str] = []
        self.active: list[Function | ShellSource] = []
        self.uncalled: list[Function] = []
        """Those that were walked although nothing here calls them."""
        self.dispatches = False
        """An argument chooses a command, which may be any of its functions."""
        self._called: set[Function] = set()
        self._shadowed: list[dict[str, AssignedValue | None]] = []
        self._conditionals = itertools.count()
        self._steps = 0

    def cares_about(self, hints: int) -> bool:
        serves_a_name = hints & BENCHMARKS and hints & MODEL_NAME
        return bool(hints & FETCHES or serves_a_name or (self.may_be_job and hints & CHANGES))

    def find_script(self, source: ShellSource, name: Word) -> ShellSource | None:
        """Return the script that `source` means by this name, if we have it."""
        return self._find_script(self, source, name)

    def run(self, source: ShellSource, context: Context, *, keeps_state: bool = False) -> None:
        """`keeps_state`: it is sourced, or it sees variables from outside, so its own text does not tell all."""
        if source in self.active:
            return
        self.may_be_job |= bool(source.hints & BENCHMARKS) and not context.child
        if not self.cares_about(source.hints) and not keeps_state:
            return
        if place := source.first_error:
            message = "the shell parser had to guess here, so what follows may be misread"
            self.unknowns.append(finding("unknown", place, message, about="syntax"))
        self.active.append(source)
        self.walk(source, source.statements, context)
        self.active.pop()

    def run_uncalled(self, path: str) -> None:
        """A library's functions are called from elsewhere, with arguments that we do not know."""
        fetching = {name for name, function in self.functions.items() if function.hints & FETCHES}
        is_program = self.is_job or any(call.program != "sh" for call in self.calls)
        for function in list(self.functions.values()):
            if function in self._called or function.source.path != path:
                continue
            if is_program and not self.dispatches and not _is_named_elsewhere(function):
                continue
            if (
                function.name in fetching
                or hints_of(function.text, self.variables) & FETCHES
                or fetching & set(function.text.split())
            ):
                self.uncalled.append(function)
                with self.subshell():
                    self.call(function, None, Context(uncalled=True))

    def call(self, function: Function, arguments: AssignedValue | None, context: Context) -> None:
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
        if binding is None:
            self.variables.pop(name, None)
        else:
            self.variables[name] = binding

    @contextlib.contextmanager
    def subshell(self) -> Iterator[None]:
        saved = self.variables, self.directory
        self.variables = dict(self.variables)
        yield
        self.variables, self.directory = saved

    def deferred(
        self, source: ShellSource, node: Node, nodes: Callable[[], list[Node]], branch: Branch
    ) -> AssignedValue:
        """Words that are expanded only if something asks for them."""
        seen = captured(self.variables, text := source.of(node))
        return AssignedValue(lambda pick: Expander(source, seen, branch, pick).words(nodes()), text, seen, branch)

    def walk(self, source: ShellSource, statements: list[Statement], context: Context) -> None:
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
        name, text = assignment.name, assignment.text
        previous = self.variables.get(name)
        seen = captured(self.variables, text)
        appends = text.startswith("+=", len(name))

        def compute(pick: Pick) -> list[Word]:
            expander = Expander(source, seen, branch, pick)
            node = assignment.node.child_by_field_name("value")
            before = (look_up(previous, branch, pick) or []) if appends else []
            if node is None:  # `local NAME` alone is followed by an assignment, or by a `read`.
                return before or [
                    Word("" if "=" in text else unknown(f"${name}"), source.place(assignment.node.start_byte))
                ]
            if node.type == "array":
                return before + expander.words(node.named_children)
            word = expander.scalar(node)
            return [word.with_text(before[0].text + word.text)] if before else [word]

        if assignment.local and self._shadowed:
            self._shadowed[-1].setdefault(name, previous)
        binding = self.variables[name] = AssignedValue(compute, text, seen, branch, previous)
        binding.appends = appends
        if text[len(name) :] in _EMPTY:
            binding.weight = PLACEHOLDER
        elif branch and ARGUMENTS not in seen and _OPTION_VALUE.search(text):
            binding.weight = FROM_OPTION

    def _arm(self, context: Context, conditional: int, arm: int = 0, arms: int = 0) -> Context:
        return Context((*context.branch, (conditional, arm, arms)), *context[1:])

    def _choice(self, source: ShellSource, choice: Choice, context: Context) -> None:
        conditional = next(self._conditionals)
        before = after = self.directory
        for index, (condition, body) in enumerate(choice.arms):
            self.directory = before
            self.walk(source, condition, context._replace(swallowed_at=None) if context.swallowed_at else context)
            before = self.directory
            holds = self._holds(source, choice, condition, context.branch)
            if body and holds is not False:
                self.walk(source, body, self._arm(context, conditional, index, len(choice.arms) * choice.exhaustive))
                after = self.directory if self.directory != before or not index else after
            if holds:
                break
        self.directory = after

    def _holds(self, source: ShellSource, choice: Choice, condition: list[Statement], branch: Branch) -> bool | None:
        """Only `-n` and `-z` are decided: any other arm is one build argument away, so it is judged too."""
        if len(condition) != 1 or not isinstance(test := condition[0], Command) or test.name != "[":
            return None
        if not (match := _EMPTINESS_TEST.fullmatch(source.of(test.node))):
            return None
        binding, pick = self.variables.get(match[2]), Pick()
        if binding is None or binding.branch != branch[: len(binding.branch)]:
            return None
        value = binding.value(pick)
        if len(value) != 1 or pick.count > 1 or not value[0].known:
            return None
        # An empty switch only turns an arm off. An arm that uses the empty value is not what anyone runs.
        if not value[0].text and source.of(choice.node).count(match[2]) < 2:
            return None
        return (match[1] == "-n") == bool(value[0].text)

    def _chain(self, source: ShellSource, chain: Chain, context: Context) -> None:
        # A failure skips each `&&` up to the next `||`, so what becomes of it is decided from the right.
        fates: list[Place | None] = []
        fate = context.swallowed_at
        for operator, statement in reversed(chain.links):
            fates.append(fate)
            if operator == "||":
                harmless = _harmless(statement)
                fate = source.place(harmless.node.start_byte) if harmless else None if _exits(statement) else fate
        for (operator, statement), fate in zip(chain.links, reversed(fates), strict=True):
            inner = context if fate is context.swallowed_at else context._replace(swallowed_at=fate)
            if operator == "||":
                inner = self._arm(inner, next(self._conditionals))._replace(fallback=True)
            self.walk(source, [statement], inner)
            if operator == "&&" and isinstance(statement, Command) and statement.name in ("[", "test"):
                context = self._arm(context, next(self._conditionals))

    def _pipeline(self, source: ShellSource, pipeline: Pipeline, context: Context) -> None:
        previous: Statement | None = None
        for stage, following in itertools.pairwise([*pipeline.stages, None]):
            if isinstance(stage, Command):
                inner = context
                if isinstance(following, Command) and stage.name in ("curl", "wget", "sudo", "sha256sum", "sha512sum"):
                    inner = context._replace(consumer=_consumer(source, following))
                commands.execute(self, source, stage, inner, previous if isinstance(previous, Command) else None)
            elif stage is not None:
                self.walk(source, [stage], context)
            previous = stage

    def _loop(self, source: ShellSource, loop: Loop, context: Context) -> None:
        values = self.deferred(source, loop.node, lambda: loop.node.children_by_field_name("value"), context.branch)

        def each(pick: Pick) -> list[Word]:
            words = values.value(pick) or [Word(unknown(f"${loop.variable}"), source.place(loop.node.start_byte))]
            return [words[pick.among(len(words))]]

        self.variables[loop.variable] = AssignedValue(each, values.text, values.seen, context.branch)
        self.walk(source, loop.body, context)


def _is_named_elsewhere(function: Function) -> bool:
    """As by `trap` or `export -f`, which may call it in ways that the walk does not follow."""
    name = re.compile(rf"(?<![\w-]){re.escape(function.name)}(?![\w-])")
    return len(name.findall(function.source.text)) > len(name.findall(function.text))


def _consumer(source: ShellSource, command: Command) -> str:
    words = itertools.dropwhile(
        lambda word: word in ("sudo", "env") or word[0] == "-" or "=" in word, source.of(command.node).split()
    )
    name = next(words, "").strip("\"'")
    program = "python" if name.lower().lstrip("${").startswith("python") else program_name(name)
    # With a program of its own, Python only reads its input.
    return "" if program == "python" and next(words, "-").endswith(("-c", "-m", ".py")) else program


def _harmless(statement: Statement) -> Command | None:
    """The first command of a handler that always succeeds and repairs nothing."""
    if isinstance(statement, Block) and statement.body and all(map(_harmless, statement.body)):
        return _harmless(statement.body[0])
    return statement if isinstance(statement, Command) and program_name(statement.name) in _HARMLESS else None


def _exits(statement: Statement) -> bool:
    if isinstance(statement, Block):
        return not statement.subshell and any(map(_exits, statement.body))
    return isinstance(statement, Command) and statement.name in ("exit", "die", "fail")
