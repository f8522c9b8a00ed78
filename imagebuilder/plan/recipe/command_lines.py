"""Commands as people type them.

They are split as a shell would split them, and refused where only a shell could do what they say.
`FOLD` marks a line end that YAML has turned into a space.
"""

from __future__ import annotations

import posixpath
import re
import shlex
from collections.abc import Collection, Iterator, Sequence

from imagebuilder.common.yaml import Scalar, fail
from imagebuilder.common.yaml_lines import FOLD
from imagebuilder.model.plan import Text

_EXPRESSION = re.compile(r"\$\$\{\{|\$\{\{.*?\}\}", re.DOTALL)
_MASK = "\0"  # Stands in for an expression while the line is split.
# Spaces after a closing backslash cannot be seen, and a comment after it is meant as one.
_CONTINUATION = rf"\\(?:[ \t]*(?:[\n{FOLD}]|\Z)|[ \t]+(?=\#))"
_QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*\""""
_TOKEN = re.compile(
    rf"""
    (?P<continuation>{_CONTINUATION})
    | (?P<line_end>\n)
    | (?P<space>[ \t\r{FOLD}]+)
    | (?P<comment>\#[^\n{FOLD}]*)
    | (?P<word>(?: [^ \t\r\n{FOLD}\\'"] | \\[ \t]*\n(?![\s\#-]) | (?!{_CONTINUATION})\\. | {_QUOTED} )+)
    | (?P<unclosed>.)
    """,
    re.VERBOSE | re.DOTALL,
)
# Redirections, pipes, lists of commands and command substitution.
_NEEDS_A_SHELL = re.compile(r"\A(?:[012&]?>|\|)|\A(?:&|<<?)\Z|\A<[/.]|&&|\|\||[;&|]\Z|\$\(|`")
# The dashes, quotes and spaces that come with text copied from a document.
_PASTED = re.compile("\\A[\u2013\u2014\u2212\u2018\u201c]|[\u00a0\u200b]")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_SHELLS = ("sh", "bash", "dash", "zsh")
_RUNS_A_SCRIPT = re.compile(r"-[a-zA-Z]*c")
_TAKES_A_NAME = re.compile(r"-[a-zA-Z]*o")  # As in `-euo pipefail`.
_ESCAPED_LINE_END = re.compile(r"\\[ \t]*\n")
_COMMENT_BEFORE_FOLD = re.compile(rf"(?:\A|[\s{FOLD}])#[^\n{FOLD}]*{FOLD}")
_UNQUOTED_JSON = re.compile(r'(--[\w.-]+=)?\[?[{\[]"')
_LOOKS_LIKE_A_PROGRAM = re.compile(r"\A(python|\./)|\.sh\Z")
_ONLY_A_VARIABLE = re.compile(r"(?:--[\w.-]+=)?\$\{?(\w+)\}?")
_SHELL_HINT = "write [sh, -c, '…']"


def words_of(command: Scalar | Sequence[object]) -> list[object]:
    """Return a command's words.

    Their expressions are not filled in yet, so that no value is ever split or unquoted.
    """
    words: list[object] = list(_split(command) if isinstance(command, Scalar) else command)
    if words and isinstance(words[0], Scalar) and _ASSIGNMENT.match(words[0]):
        variable = words[0].partition("=")[0]
        fail(words[0], f"no shell reads the command, so it cannot set {variable}", "use `env`")
    return [_folded(word, before) for before, word in zip([None, *words], words, strict=False)]


def _folded(word: object, before: object) -> object:
    """Join the lines of a word that was typed on several, such as a script."""
    if not isinstance(word, Scalar) or FOLD not in word.unfolded:
        return word
    is_script = isinstance(before, str) and _RUNS_A_SCRIPT.fullmatch(before)
    if is_script and _COMMENT_BEFORE_FOLD.search(re.sub(_QUOTED, "_", word.unfolded)):
        message = "YAML joins this script's lines, so its comment would swallow the rest"
        fail(word, message, "start the text with |")
    joined = re.sub(rf"(?:\\[ \t]*)?{FOLD}", " ", word.unfolded)
    return Scalar.at(joined, word.where, word.quoted)


def _split(line: Scalar) -> Iterator[Scalar]:
    """Yield the words of a command that was typed as one text."""
    expressions = (found[0] for found in _EXPRESSION.finditer(line.unfolded))
    masked = _EXPRESSION.sub(_MASK, line.unfolded)
    previous_word = ""
    # These two describe what lies between the previous word and the next.
    line_has_ended = False
    is_continued = False
    for token in _TOKEN.finditer(masked):
        kind, text = token.lastgroup, token[0]
        if kind == "unclosed":
            message = "cannot split the command into words: no closing quotation"
            fail(line, message, "write it as a list of words")
        elif kind == "continuation":
            is_continued = True
        elif kind == "line_end":
            next_is_indented = masked.startswith((" ", "\t"), token.end())
            line_has_ended = not is_continued and not next_is_indented
        elif kind == "comment":
            _check_comment(token, line)
            for _ in range(text.count(_MASK)):
                next(expressions)  # They go with the comment.
        elif kind == "word":
            if line_has_ended:
                _check_same_command(previous_word, text, line)
            _check_word(text, line)
            [unquoted] = shlex.split(_ESCAPED_LINE_END.sub("", text))
            unfolded = re.sub(_MASK, lambda _: next(expressions), unquoted)
            yield Scalar.at(unfolded.replace(FOLD, " "), line.where, quoted=True, unfolded=unfolded)
            previous_word = text
            line_has_ended = False
            is_continued = False


def _check_comment(comment: re.Match[str], line: Scalar) -> None:
    """Refuse a comment such as `#general` in the middle of a line, where it may as well be a value."""
    before = comment.string[max(comment.start() - 200, 0) : comment.start()].rstrip(" \t")
    starts_its_line = not before or before.endswith(("\n", FOLD))
    if not starts_its_line and re.match(r"#+[^\s#]", comment[0]):
        word = comment[0].split()[0]
        fail(
            line,
            f"{_shown(word)} may be a word or a comment",
            "put a word in quotes, or a space after the #",
        )


def _check_same_command(previous: str, word: str, line: Scalar) -> None:
    """Refuse a line that is not indented, unless it starts with an option or with an option's value."""
    if not previous or word.startswith(("-", _MASK)):
        return
    awaits_a_value = previous.startswith("--") and "=" not in previous
    if awaits_a_value and not _LOOKS_LIKE_A_PROGRAM.search(word):
        return
    fail(
        line,
        f"no shell reads the command, so the line that starts with {_shown(word)} would be more arguments",
        f"for several commands {_SHELL_HINT}; for one, end the line before it with \\",
    )


def _check_word(word: str, line: Scalar) -> None:
    """Refuse a word that would not reach the program as its author meant it."""
    unquoted = re.sub(rf"(?s)\\.|{_QUOTED}", "_", word)
    if _NEEDS_A_SHELL.search(unquoted):
        fail(
            line,
            f"no shell reads the command, so {_shown(word)} would be an argument",
            _SHELL_HINT,
        )
    pasted = _PASTED.search(unquoted)
    if pasted:
        hint = "type a plain dash, quote or space in its place"
        fail(line, f"{_shown(word)} holds U+{ord(pasted[0]):04X}", hint)
    if _UNQUOTED_JSON.match(word):
        hint = "put the whole of the JSON in 'quotes'"
        fail(line, f"{_shown(word)} would lose its quotes, as in a shell", hint)


def _shown(word: str) -> str:
    return repr(word.replace(_MASK, "${{ … }}").replace(FOLD, " "))


def shell_script(argv: Sequence[Text]) -> Text | None:
    """Return the script of a command that has `sh -c SCRIPT` in it, or None."""
    in_shell_options = False
    for before, word, following in zip(["", *argv], argv, argv[1:], strict=False):
        if not isinstance(word, str):
            in_shell_options = False
        elif in_shell_options and _RUNS_A_SCRIPT.fullmatch(word):
            return following
        elif not word.startswith("-") and not _TAKES_A_NAME.fullmatch(str(before)):
            in_shell_options = posixpath.basename(word) in _SHELLS
    return None


def check_flags_arrive(command: Sequence[Text], flags: object) -> None:
    """Refuse flags after a script that does not pass them on.

    `sh -c SCRIPT --a 1` hands them to the script as $0 and $1, and to no program.
    """
    script = shell_script(command)
    if script is None:
        return
    if isinstance(script, str):
        text = script
    else:
        text = " ".join(part for part in script if isinstance(part, str))
    # Without a word after the script, the first flag would be $0, which "$@" leaves out.
    takes_all = re.search(r"\$\{?[@*]", text) and command[-1] is not script
    takes_by_number = re.search(r"\$\{?\d", text)
    if not takes_all and not takes_by_number:
        message = "these flags would not reach the program in the shell's script"
        fail(flags, message, """write [sh, -c, '… "$@"', sh]""")


def check_no_variable_is_meant(argv: Sequence[Text], names: Collection[str], typed: object) -> None:
    """Refuse a word that is nothing but `$NAME`, where the recipe gives the process that variable."""
    for word in argv:
        if not isinstance(word, str):
            continue
        found = _ONLY_A_VARIABLE.fullmatch(word)
        if found and found[1] in names and shell_script(argv) is None:
            message = f"no shell reads the command, so ${found[1]} would be passed as those letters"
            fail(typed, message, f"use a key of `vars` as ${{{{ name }}}}, or {_SHELL_HINT}")
