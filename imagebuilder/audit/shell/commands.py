"""What one command does to the walk.

It is a built-in, a function, more shell inside a string or a file, or a call to note.
"""

from __future__ import annotations

import re
from functools import lru_cache

from tree_sitter import Node

from imagebuilder.audit.findings import Place, finding
from imagebuilder.audit.shell import calls
from imagebuilder.audit.shell.calls import Call, Context, is_script, program_name, resolved, unwrapped
from imagebuilder.audit.shell.expansion import Expander
from imagebuilder.audit.shell.hints import BENCHMARKS, FETCHES
from imagebuilder.audit.shell.protocol import ShellWalker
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
# Most uses of these cannot lead to a finding, so they are expanded only if the pattern is found.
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
_ALWAYS_EXPANDED = calls.CHECKSUMS | _BUILT_INS | _ONLY_IN_JOBS | calls.names("cat enroot apptainer singularity")
_STARTS_NO_JOB = (_ALWAYS_EXPANDED | calls.HUB_CLIENTS | calls.names("git gh pip curl wget")) - {"source", "."}


@lru_cache(maxsize=4096)
def _followed(name: str) -> bool:
    """Return whether a command that is written with this name may be one that we follow."""
    if "$" in name or '"' in name:
        return True
    return program_name(name) in _FOLLOWED or is_script(name) or bool(_PIP_WRAPPER.fullmatch(name))


def execute(
    shell: ShellWalker, source: ShellSource, command: Command, context: Context, fed_by: Command | None = None
) -> None:
    """Carry out one command. `fed_by` is the command before it in a pipe."""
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
            _note_comparison(shell, source, node, context)
    elif name == ":":
        _assign_defaults(shell, source, node, context)
    elif _followed(name) and (shell.may_be_job or name not in _ONLY_IN_JOBS or name in _BUILDS):
        text = _whole_text(source, command, fed_by)
        if name in _NEEDS and not _NEEDS[name].search(text):
            return
        hints = hints_of(text, shell.variables)
        if hints & BENCHMARKS and name not in _STARTS_NO_JOB and not (context.child or context.uncalled):
            shell.is_job = shell.may_be_job = True
        if name in _ALWAYS_EXPANDED or shell.cares_about(hints) or (fed_by and fed_by.redirects):
            _expand(shell, source, command, context, fed_by)


def _whole_text(source: ShellSource, command: Command, fed_by: Command | None) -> str:
    """Return the command as written, with what feeds it and its redirections."""
    first = fed_by or command
    end = command.node.end_byte
    if command.redirects:
        end = max(end, command.redirects[-1].end_byte)
    return source.data[first.node.start_byte : end].decode(errors="replace")


def _comes_from_an_argument(shell: ShellWalker, text: str) -> bool:
    texts = [text, *(binding.text for binding in captured(shell.variables, text).values())]
    return any(ARGUMENTS in mentions(each) for each in texts)


def _note_comparison(shell: ShellWalker, source: ShellSource, node: Node, context: Context) -> None:
    """Note a test, since comparing a hash can be what pins a clone or a download."""
    if hints_of(source.of(node), shell.variables) & FETCHES:
        words = Expander(source, shell.variables, context.branch, Pick()).words(_leaves(node))
        shell.calls.append(Call("[", words, source.place(node.start_byte), shell.directory, context, {}))


def _leaves(node: Node) -> list[Node]:
    if node.type in ("test_command", "binary_expression", "unary_expression", "command"):
        return [leaf for child in node.named_children for leaf in _leaves(child)]
    return [node]


def _assign_defaults(shell: ShellWalker, source: ShellSource, node: Node, context: Context) -> None:
    """Carry out `: ${NAME:=default}`."""
    for argument in node.children_by_field_name("argument"):
        if match := _ASSIGNS_DEFAULT.search(source.of(argument)):
            _assign_default(shell, source, match[1], argument, context)


def _assign_default(shell: ShellWalker, source: ShellSource, name: str, argument: Node, context: Context) -> None:
    text = source.of(argument)
    seen = captured(shell.variables, text)

    def compute(pick: Pick) -> list[Word]:
        return [Expander(source, seen, context.branch, pick).scalar(argument)]

    previous = shell.variables.get(name)
    shell.variables[name] = AssignedValue(compute, text, seen, context.branch, previous)


def _expand(
    shell: ShellWalker, source: ShellSource, command: Command, context: Context, fed_by: Command | None
) -> None:
    """Carry the command out once for each value that its variables can have."""
    place = source.place(command.node.start_byte)
    prefixes, nodes, redirects = _parts(command)
    seen = []
    index = 0
    count = 1  # Expanding shows how many alternatives there are.
    while index < min(count, MOST_ALTERNATIVES):
        expander = Expander(source, shell.variables, context.branch, Pick(index))
        words = expander.words(nodes)
        texts = [word.text for word in words]
        if words and texts not in seen:
            seen.append(texts)
            stdin, stdout = _redirected(expander, redirects)
            if stdin is None and fed_by is not None:
                stdin = _piped_in(expander, fed_by)
            inner = context
            if index > 0:
                inner = context._replace(fallback=True, alternative=True)
            call = Call("", words, place, shell.directory, inner, shell.variables, stdin, stdout)
            if prefixes and command.name not in _BUILT_INS:
                with shell.subshell():
                    _assign_prefixes(shell, source, prefixes, context)
                    _dispatch(shell, source, call, words)
            else:
                _dispatch(shell, source, call, words)
        if command.name in _BUILT_INS:
            return  # It changes the shell itself, so it must happen only once.
        index += 1
        count = max(count, expander.pick.count)
    if count > MOST_ALTERNATIVES:
        message = f"only {MOST_ALTERNATIVES} of the values that this command can take were judged"
        shell.unknowns.append(finding("unknown", place, message, about="alternatives"))


def _parts(command: Command) -> tuple[list[Node], list[Node], list[Node]]:
    """Split a command into its leading assignments, its words and its redirections."""
    children = command.node.named_children
    prefixes = [child for child in children if child.type == "variable_assignment"]
    redirects = command.redirects + [child for child in children if child.type.endswith("_redirect")]
    words = children[len(prefixes) :]
    if redirects:
        words = [child for child in words if child not in redirects]
    # The grammar takes the words after a redirection for further destinations.
    for redirect in redirects:
        words += redirect.children_by_field_name("destination")[1:]
    return prefixes, words, redirects


def _assign_prefixes(shell: ShellWalker, source: ShellSource, prefixes: list[Node], context: Context) -> None:
    for prefix in prefixes:
        text = source.of(prefix)
        name = text.partition("=")[0]
        shell.assign(source, Assignment(name, prefix, text, local=False), context.branch)


def _redirected(expander: Expander, redirects: list[Node]) -> tuple[Word | None, Word | None]:
    """Return the standard input and output that these redirections give a command."""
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


def _piped_in(expander: Expander, command: Command) -> Word:
    """Return what a command writes into a pipe: its own input, or the words of `echo`."""
    stdin, _ = _redirected(expander, command.redirects)
    if stdin is not None:
        return stdin
    place = expander.source.place(command.node.start_byte)
    if command.name not in ("echo", "printf"):
        return Word(unknown(f"$({command.name})"), place)
    words = expander.words(command.node.children_by_field_name("argument"))
    return Word(" ".join(word.text for word in words), place)


def _dispatch(shell: ShellWalker, source: ShellSource, call: Call, words: list[Word]) -> None:
    """Act on expanded words. Each round takes off one wrapper or launcher, such as `sudo` or `srun`."""
    while words and len(shell.active) < _DEEPEST:
        first, *arguments = words
        program = program_name(first.text)
        texts = [word.text for word in arguments]
        function = shell.functions.get(first.text)
        if function and function not in shell.active:
            return shell.call(function, constant(arguments), call.context)
        if first.text in _BUILT_INS:
            return _built_in(shell, source, first.text, arguments, call.context)
        if program in calls.WRAPPERS or (wholly_unknown(program) and program not in calls.WATCHED):
            words = unwrapped(arguments)
            if program == "ssh" and not words and arguments and " " in texts[-1]:
                _run_text(shell, arguments[-1], call.context)
            continue
        if program == "python" and _runs_an_installer(texts):
            words = arguments[texts.index("-m") + 1 :]
            continue
        if _PIP_WRAPPER.fullmatch(program):  # Its definition is in a file that we do not have.
            program = "pip"
            arguments = [first.with_text("install"), *arguments]
        if program == "eval" and arguments:
            text = " ".join(word.script or word.text for word in arguments)
            return shell.run(_source(arguments[0].place, text), call.context, keeps_state=True)
        if program in calls.SHELLS:
            return _run_shell(shell, source, call, arguments)
        if is_script(program):
            return _run_shell(shell, source, call, words)
        _note(shell, call, program, arguments)
        words = _launched(program, arguments)
    return None


def _runs_an_installer(texts: list[str]) -> bool:
    """Return whether these arguments of Python are `-m pip` or the like."""
    if "-m" not in texts[:3]:
        return False
    rest = texts[texts.index("-m") + 1 :]
    return bool(rest) and rest[0] in ("pip", "uv", "pipx")


def _launched(program: str, arguments: list[Word]) -> list[Word]:
    """Return the command that a launcher such as `srun` or `docker run` starts, if any."""
    if program not in _LAUNCHERS:
        return []
    leading = [word.text for word in arguments[:2]]
    if program not in ("srun", "sbatch", "uvx") and _SUBCOMMANDS_THAT_LAUNCH.isdisjoint(leading):
        return []
    if leading[:1] == ["run"]:
        return unwrapped(arguments[1:])
    return unwrapped(arguments)


def _note(shell: ShellWalker, call: Call, program: str, arguments: list[Word]) -> None:
    """Record a call for the checks, with the few variables that they read."""
    settings = {name: shell.variables[name] for name in calls.SETTINGS & shell.variables.keys()}
    shell.calls.append(
        Call(program, arguments, call.place, call.directory, call.context, settings, call.stdin, call.stdout)
    )


def _source(place: Place, text: str) -> ShellSource:
    return ShellSource(place.path, text, place.line)


def _run_text(shell: ShellWalker, word: Word, context: Context, arguments: list[Word] | None = None) -> None:
    """Walk shell that is held in a word, as for `bash -c`."""
    if wholly_unknown(word.text):
        return
    with shell.subshell():
        if arguments:
            shell.bind(ARGUMENTS, constant(arguments))
        else:
            shell.bind(ARGUMENTS, None)
        shell.run(_source(word.place, word.script or word.text), context, keeps_state=True)


def _run_shell(shell: ShellWalker, source: ShellSource, call: Call, arguments: list[Word]) -> None:
    """Walk what a shell runs: the text after `-c`, a script, or its standard input."""
    for index, word in enumerate(arguments):
        if _RUNS_TEXT.fullmatch(word.text) and arguments[index + 1 :]:
            # The word after the text is $0, not an argument.
            return _run_text(shell, arguments[index + 1], call.context, arguments[index + 3 :])
        if word.text == "-s":
            break
        if word.text.startswith("-") or word.text == "pipefail":
            continue
        script = shell.find_script(source, word)
        if script is None:
            return _note(shell, call, "sh", arguments[index:])
        with shell.subshell():
            functions = shell.functions
            shell.functions = {}
            shell.bind(ARGUMENTS, constant(arguments[index + 1 :]))
            shell.run(script, call.context._replace(child=True, swallowed_at=None))
            shell.functions = functions
        return None
    if call.stdin:
        _run_text(shell, call.stdin, call.context)
    return None


def _built_in(shell: ShellWalker, source: ShellSource, name: str, arguments: list[Word], context: Context) -> None:
    operands = [word for word in arguments if not word.text.startswith("-")]
    if name == "cd":
        _change_directory(shell, arguments, operands)
    elif name == "pushd" and operands:
        shell.directory_stack.append(shell.directory)
        shell.directory = resolved(shell.directory, operands[0].text)
    elif name == "popd" and shell.directory_stack:
        shell.directory = shell.directory_stack.pop()
    elif name in ("source", ".") and operands:
        if script := shell.find_script(source, operands[0]):
            shell.run(script, context, keeps_state=True)
    elif name == "read":
        for word in operands:
            shell.variables.pop(word.text, None)
    elif name == "shift":
        _shift(shell, operands, context)


def _change_directory(shell: ShellWalker, arguments: list[Word], operands: list[Word]) -> None:
    if operands:
        target = resolved(shell.directory, operands[0].text)
    elif arguments:  # `cd -`
        target = shell.previous_directory
    else:
        target = "~"
    shell.previous_directory = shell.directory
    shell.directory = target


def _shift(shell: ShellWalker, operands: list[Word], context: Context) -> None:
    before = shell.variables.get(ARGUMENTS)
    if before is None:
        return
    if before.branch != context.branch:
        # An option loop: from here on we cannot tell which argument is which.
        shell.bind(ARGUMENTS, None)
        return
    count = 1
    if operands and operands[0].text.isdecimal():
        count = int(operands[0].text)

    def compute(pick: Pick) -> list[Word]:
        return before.value(pick)[count:]

    shell.bind(ARGUMENTS, AssignedValue(compute, before.text, before.seen, context.branch))
