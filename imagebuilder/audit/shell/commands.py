"""What one command does to the walk: a built-in, a function, shell inside a string, or a call to note."""

from __future__ import annotations

import re
from functools import lru_cache

from tree_sitter import Node

from imagebuilder.audit.findings import Place, finding
from imagebuilder.audit.shell import calls
from imagebuilder.audit.shell.calls import Call, Context, is_script, program_name, resolved, unwrapped
from imagebuilder.audit.shell.expansion import Expander
from imagebuilder.audit.shell.hints import BENCHMARKS, FETCHES
from imagebuilder.audit.shell.protocol import Interpreter
from imagebuilder.audit.shell.syntax import Assignment, Command, ShellSource
from imagebuilder.audit.shell.variables import (
    ARGUMENTS,
    MOST_ALTERNATIVES,
    AssignedValue,
    Pick,
    captured,
    constant,
    hints_of,
    mentions,
)
from imagebuilder.audit.words import Word, unknown, wholly_unknown

_DEEPEST = 40
_BUILT_INS = calls.names("cd pushd popd source . shift read :")
_FOLLOWED = calls.WATCHED | calls.WRAPPERS | _BUILT_INS
_LAUNCHERS = calls.ENGINES | calls.names("srun sbatch enroot apptainer singularity conda mamba micromamba uv uvx")
_SUBCOMMANDS_THAT_LAUNCH = calls.names("run exec start")
_RUNS_TEXT = re.compile(r"-[a-z]*c[a-z]*")
_PIP_WRAPPER = re.compile(r"(\w+_)?pip_install\w*")
_ASSIGNS_DEFAULT = re.compile(r"\$\{(\w+):?=")
# Most uses of these cannot lead to a finding.
_NEEDS = {
    "sed": re.compile(r"\s-[a-zA-Z]*i|--in-place"),
    "cat": re.compile(r"sitecustomize|-packages|\.txt"),
    "tee": re.compile(r"sitecustomize|-packages"),
    "cp": re.compile(r"(?i)\.py|\.so|site|packages"),
    "curl": re.compile(r"(?s)^(?!.*(//localhost|//127\.0\.0\.1|//0\.0\.0\.0|-o /dev/null))"),
    "command": re.compile(r"command +[^-]"),
}
_ONLY_IN_JOBS = (calls.PACKAGE_MANAGERS | calls.BUILDERS | calls.names("sed cp tee patch")) - _LAUNCHERS
_BUILDS = calls.BUILDERS | {"cargo"}
_ALWAYS = calls.CHECKSUMS | _BUILT_INS | _ONLY_IN_JOBS | calls.names("cat enroot apptainer singularity")
_NOT_A_START = (_ALWAYS | calls.HUB_CLIENTS | calls.names("git gh pip curl wget")) - {"source", "."}


@lru_cache(maxsize=4096)
def _followed(name: str) -> bool:
    program = program_name(name)
    return program in _FOLLOWED or "$" in name or '"' in name or is_script(name) or bool(_PIP_WRAPPER.fullmatch(name))


def execute(
    shell: Interpreter, source: ShellSource, command: Command, context: Context, fed_by: Command | None = None
) -> None:
    name, node = command.name, command.node
    if command.substitutions:
        shell.walk(source, command.substitutions, context._replace(consumer=program_name(name) or "="))
    if "$" in name and not shell.dispatches:
        shell.dispatches = _comes_from_an_argument(shell, name)
    if name in shell.functions and shell.functions[name] not in shell.active:
        arguments = shell.deferred(source, node, lambda: node.children_by_field_name("argument"), context.branch)
        shell.call(shell.functions[name], arguments, context)
    elif name in ("[", "test"):
        if source.compares_hashes:
            _compare(shell, source, node, context)
    elif name == ":":
        _assign_defaults(shell, source, node, context)
    elif _followed(name) and (shell.may_be_job or name not in _ONLY_IN_JOBS or name in _BUILDS):
        start, end = (fed_by or command).node.start_byte, (command.redirects or [node])[-1].end_byte
        text = source.data[start : max(end, node.end_byte)].decode(errors="replace")
        if name in _NEEDS and not _NEEDS[name].search(text):
            return
        hints = hints_of(text, shell.variables)
        if hints & BENCHMARKS and name not in _NOT_A_START and not (context.child or context.uncalled):
            shell.is_job = shell.may_be_job = True
        if name in _ALWAYS or shell.cares_about(hints) or (fed_by and fed_by.redirects):
            _expand(shell, source, command, context, fed_by)


def _comes_from_an_argument(shell: Interpreter, text: str) -> bool:
    texts = [text, *(binding.text for binding in captured(shell.variables, text).values())]
    return any(ARGUMENTS in mentions(each) for each in texts)


def _compare(shell: Interpreter, source: ShellSource, node: Node, context: Context) -> None:
    if hints_of(source.of(node), shell.variables) & FETCHES:
        words = Expander(source, shell.variables, context.branch, Pick()).words(_leaves(node))
        shell.calls.append(Call("[", words, source.place(node.start_byte), shell.directory, context, {}))


def _leaves(node: Node) -> list[Node]:
    if node.type in ("test_command", "binary_expression", "unary_expression", "command"):
        return [leaf for child in node.named_children for leaf in _leaves(child)]
    return [node]


def _assign_defaults(shell: Interpreter, source: ShellSource, node: Node, context: Context) -> None:
    for argument in node.children_by_field_name("argument"):
        if match := _ASSIGNS_DEFAULT.search(text := source.of(argument)):
            seen = captured(shell.variables, text)

            def compute(pick: Pick, argument: Node = argument, seen: dict[str, AssignedValue] = seen) -> list[Word]:
                return [Expander(source, seen, context.branch, pick).scalar(argument)]

            shell.variables[match[1]] = AssignedValue(
                compute, text, seen, context.branch, shell.variables.get(match[1])
            )


def _expand(
    shell: Interpreter, source: ShellSource, command: Command, context: Context, fed_by: Command | None
) -> None:
    """Carry the command out once for each value that its variables can have."""
    place = source.place(command.node.start_byte)
    children = command.node.named_children
    prefixes = [child for child in children if child.type == "variable_assignment"]
    redirects = command.redirects + [child for child in children if child.type.endswith("_redirect")]
    nodes = [child for child in children[len(prefixes) :] if not redirects or child not in redirects]
    # The grammar takes the words after a redirection for further destinations.
    nodes += [extra for redirect in redirects for extra in redirect.children_by_field_name("destination")[1:]]
    seen = []
    index, count = 0, 1
    while index < min(count, MOST_ALTERNATIVES):
        expander = Expander(source, shell.variables, context.branch, Pick(index))
        words = expander.words(nodes)
        if words and (texts := [word.text for word in words]) not in seen:
            seen.append(texts)
            stdin, stdout = _redirected(expander, redirects)
            if stdin is None and fed_by is not None:
                stdin = _redirected(expander, fed_by.redirects)[0] or _printed(expander, fed_by)
            inner = context._replace(fallback=True, alternative=True) if index else context
            call = Call("", words, place, shell.directory, inner, shell.variables, stdin, stdout)
            if prefixes and command.name not in _BUILT_INS:
                with shell.subshell():
                    for prefix in prefixes:
                        text = source.of(prefix)
                        shell.assign(source, Assignment(text.partition("=")[0], prefix, text, False), context.branch)
                    _dispatch(shell, source, call, words)
            else:
                _dispatch(shell, source, call, words)
        if command.name in _BUILT_INS:
            return
        index, count = index + 1, max(count, expander.pick.count)
    if count > MOST_ALTERNATIVES:
        message = f"only {MOST_ALTERNATIVES} of the values that this command can take were judged"
        shell.unknowns.append(finding("unknown", place, message, about="alternatives"))


def _redirected(expander: Expander, redirects: list[Node]) -> tuple[Word | None, Word | None]:
    stdin = stdout = None
    for redirect in redirects:
        if redirect.type == "heredoc_redirect":
            stdin = expander.heredoc(redirect)
            stdout = _redirected(expander, redirect.children_by_field_name("redirect"))[1] or stdout
        elif redirect.type == "herestring_redirect":
            stdin = expander.scalar(redirect.children[-1])
        elif (target := redirect.child_by_field_name("destination")) is not None:
            operator = expander.source.data[redirect.start_byte : target.start_byte].strip()
            if operator in (b">", b">>", b"1>", b"&>"):
                stdout = expander.scalar(target)
            elif operator == b"<":
                stdin = expander.scalar(target)
    return stdin, stdout


def _printed(expander: Expander, command: Command) -> Word:
    """What `echo` writes into a pipe. For any other program, only that there is input."""
    place = expander.source.place(command.node.start_byte)
    if command.name not in ("echo", "printf"):
        return Word(unknown(f"$({command.name})"), place)
    return Word(" ".join(word.text for word in expander.words(command.node.children_by_field_name("argument"))), place)


def _dispatch(shell: Interpreter, source: ShellSource, call: Call, words: list[Word]) -> None:
    while words and len(shell.active) < _DEEPEST:
        first, *arguments = words
        program = program_name(first.text)
        texts = [word.text for word in arguments]
        if (function := shell.functions.get(first.text)) and function not in shell.active:
            return shell.call(function, constant(arguments), call.context)
        if first.text in _BUILT_INS:
            return _built_in(shell, source, first.text, arguments, call.context)
        if program in calls.WRAPPERS or (wholly_unknown(program) and program not in calls.WATCHED):
            words = unwrapped(arguments)
            if program == "ssh" and not words and arguments and " " in texts[-1]:
                _run_text(shell, arguments[-1], call.context)
            continue
        if (
            program == "python"
            and "-m" in texts[:3]
            and texts[texts.index("-m") + 1 :][:1] in (["pip"], ["uv"], ["pipx"])
        ):
            words = arguments[texts.index("-m") + 1 :]
            continue
        if _PIP_WRAPPER.fullmatch(program):  # Its definition is in a file that we do not have.
            program, arguments = "pip", [first.with_text("install"), *arguments]
        if program == "eval" and arguments:
            text = " ".join(word.script or word.text for word in arguments)
            return shell.run(_source(arguments[0].place, text), call.context, keeps_state=True)
        if program in calls.SHELLS or is_script(program):
            return _run_shell(shell, source, call, arguments if program in calls.SHELLS else words)
        _note(shell, call, program, arguments)
        launches = program in ("srun", "sbatch", "uvx") or not _SUBCOMMANDS_THAT_LAUNCH.isdisjoint(texts[:2])
        words = (
            unwrapped(arguments[1:] if texts[:1] == ["run"] else arguments)
            if program in _LAUNCHERS and launches
            else []
        )
    return None


def _note(shell: Interpreter, call: Call, program: str, arguments: list[Word]) -> None:
    settings = {name: shell.variables[name] for name in calls.SETTINGS & shell.variables.keys()}
    shell.calls.append(
        Call(program, arguments, call.place, call.directory, call.context, settings, call.stdin, call.stdout)
    )


def _source(place: Place, text: str) -> ShellSource:
    return ShellSource(place.path, text, place.line)


def _run_text(shell: Interpreter, word: Word, context: Context, arguments: list[Word] | None = None) -> None:
    if not wholly_unknown(word.text):
        with shell.subshell():
            shell.bind(ARGUMENTS, constant(arguments) if arguments else None)
            shell.run(_source(word.place, word.script or word.text), context, keeps_state=True)


def _run_shell(shell: Interpreter, source: ShellSource, call: Call, arguments: list[Word]) -> None:
    for index, word in enumerate(arguments):
        if _RUNS_TEXT.fullmatch(word.text) and arguments[index + 1 :]:
            return _run_text(shell, arguments[index + 1], call.context, arguments[index + 3 :])
        if word.text == "-s":
            break
        if not word.text.startswith("-") and word.text != "pipefail":
            if (script := shell.find_script(source, word)) is None:
                return _note(shell, call, "sh", arguments[index:])
            with shell.subshell():
                functions, shell.functions = shell.functions, {}
                shell.bind(ARGUMENTS, constant(arguments[index + 1 :]))
                shell.run(script, call.context._replace(child=True, swallowed_at=None))
                shell.functions = functions
            return None
    return _run_text(shell, call.stdin, call.context) if call.stdin else None


def _built_in(shell: Interpreter, source: ShellSource, name: str, arguments: list[Word], context: Context) -> None:
    operands = [word for word in arguments if not word.text.startswith("-")]
    if name in ("cd", "pushd") and operands:
        shell.directory_stack.append(shell.directory)
        shell.directory = resolved(shell.directory, operands[0].text)
        if name == "cd":
            shell.previous_directory = shell.directory_stack.pop()
    elif name == "cd":
        shell.directory, shell.previous_directory = shell.previous_directory if arguments else "~", shell.directory
    elif name == "popd" and shell.directory_stack:
        shell.directory = shell.directory_stack.pop()
    elif name in ("source", ".") and operands:
        if script := shell.find_script(source, operands[0]):
            shell.run(script, context, keeps_state=True)
    elif name == "read":
        for word in operands:
            shell.variables.pop(word.text, None)
    elif name == "shift" and (before := shell.variables.get(ARGUMENTS)):
        if before.branch != context.branch:  # An option loop: from here on we cannot tell which argument is which.
            shell.bind(ARGUMENTS, None)
            return
        count = int(operands[0].text) if operands and operands[0].text.isdecimal() else 1
        shell.bind(
            ARGUMENTS, AssignedValue(lambda pick: before.value(pick)[count:], before.text, before.seen, context.branch)
        )
