"""Commands as people type them: split as a shell would, and refused where only a shell could do what they say."""

from __future__ import annotations

import posixpath
import re
import shlex
from collections.abc import Collection, Iterator, Sequence

from imagebuilder.common.yaml import Scalar, fail
from imagebuilder.common.yaml_lines import FOLD
from imagebuilder.model.plan import Text

_EXPRESSION = re.compile(r"\$\$\{\{|\$\{\{.*?\}\}", re.DOTALL)
_MASK = "\0"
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
_NEEDS_A_SHELL = re.compile(r"\A(?:[012&]?>|\|)|\A(?:&|<<?)\Z|\A<[/.]|&&|\|\||[;&|]\Z|\$\(|`")
_PASTED = re.compile("\\A[\u2013\u2014\u2212\u2018\u201c]|[\u00a0\u200b]")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_SHELLS = ("sh", "bash", "dash", "zsh")
_RUNS_A_SCRIPT = re.compile(r"-[a-zA-Z]*c")
_TAKES_A_NAME = re.compile(r"-[a-zA-Z]*o")  # As in `-euo pipefail`.
_SHELL_HINT = "write [sh, -c, '…']"


def words_of(command: Scalar | Sequence[object]) -> list[object]:
    """Its words, with their expressions not yet filled in, so that no value is ever split or unquoted."""
    words = list(_split(command) if isinstance(command, Scalar) else command)
    if words and isinstance(words[0], Scalar) and _ASSIGNMENT.match(words[0]):
        fail(words[0], f"no shell reads the command, so it cannot set {words[0].partition('=')[0]}", "use `env`")
    return [_folded(word, before) for before, word in zip([None, *words], words, strict=False)]


def _folded(word: object, before: object) -> object:
    """A word that was typed on several lines, such as a script."""
    if not isinstance(word, Scalar) or FOLD not in word.unfolded:
        return word
    is_script = isinstance(before, str) and _RUNS_A_SCRIPT.fullmatch(before)
    if is_script and re.search(rf"(?:\A|[\s{FOLD}])#[^\n{FOLD}]*{FOLD}", re.sub(_QUOTED, "_", word.unfolded)):
        fail(word, "YAML joins this script's lines, so its comment would swallow the rest", "start the text with |")
    return Scalar.at(re.sub(rf"(?:\\[ \t]*)?{FOLD}", " ", word.unfolded), word.where, word.quoted)


def _split(line: Scalar) -> Iterator[Scalar]:
    expressions = (found[0] for found in _EXPRESSION.finditer(line.unfolded))
    masked = _EXPRESSION.sub(_MASK, line.unfolded)
    previous, line_has_ended, is_continued = "", False, False
    for token in _TOKEN.finditer(masked):
        if token.lastgroup == "unclosed":
            fail(line, "cannot split the command into words: no closing quotation", "write it as a list of words")
        elif token.lastgroup == "continuation":
            is_continued = True
        elif token.lastgroup == "line_end":
            line_has_ended = not is_continued and not masked.startswith((" ", "\t"), token.end())
        elif token.lastgroup == "comment":
            _check_comment(token, line)
            for _ in range(token[0].count(_MASK)):
                next(expressions)
        elif token.lastgroup == "word":
            if line_has_ended:
                _check_same_command(previous, token[0], line)
            _check_word(token[0], line)
            [word] = shlex.split(re.sub(r"\\[ \t]*\n", "", token[0]))
            unfolded = re.sub(_MASK, lambda _: next(expressions), word)
            yield Scalar.at(unfolded.replace(FOLD, " "), line.where, quoted=True, unfolded=unfolded)
            previous, line_has_ended, is_continued = token[0], False, False


def _check_comment(comment: re.Match[str], line: Scalar) -> None:
    """In the middle of a line, `#general` may as well be a value."""
    before = comment.string[max(comment.start() - 200, 0) : comment.start()].rstrip(" \t")
    starts_its_line = not before or before.endswith(("\n", FOLD))
    if not starts_its_line and re.match(r"#+[^\s#]", comment[0]):
        word = comment[0].split()[0]
        fail(line, f"{_shown(word)} may be a word or a comment", "put a word in quotes, or a space after the #")


def _check_same_command(previous: str, word: str, line: Scalar) -> None:
    """A line that is not indented goes on with the command only if it starts with an option, or an option's value."""
    is_a_value = previous.startswith("--") and "=" not in previous and not re.search(r"\A(python|\./)|\.sh\Z", word)
    if previous and not word.startswith(("-", _MASK)) and not is_a_value:
        message = f"no shell reads the command, so the line that starts with {_shown(word)} would be more arguments"
        fail(line, message, f"for several commands {_SHELL_HINT}; for one, end the line before it with \\")


def _check_word(word: str, line: Scalar) -> None:
    unquoted = re.sub(rf"(?s)\\.|{_QUOTED}", "_", word)
    if _NEEDS_A_SHELL.search(unquoted):
        fail(line, f"no shell reads the command, so {_shown(word)} would be an argument", _SHELL_HINT)
    if pasted := _PASTED.search(unquoted):
        fail(line, f"{_shown(word)} holds U+{ord(pasted[0]):04X}", "type a plain dash, quote or space in its place")
    if re.match(r'(--[\w.-]+=)?\[?[{\[]"', word):
        fail(line, f"{_shown(word)} would lose its quotes, as in a shell", "put the whole of the JSON in 'quotes'")


def _shown(word: str) -> str:
    return repr(word.replace(_MASK, "${{ … }}").replace(FOLD, " "))


def shell_script(argv: Sequence[Text]) -> Text | None:
    """The script, if the command has a shell run one."""
    are_the_shells_options = False
    for before, word, following in zip(["", *argv], argv, argv[1:], strict=False):
        if not isinstance(word, str):
            are_the_shells_options = False
        elif are_the_shells_options and _RUNS_A_SCRIPT.fullmatch(word):
            return following
        elif not word.startswith("-") and not _TAKES_A_NAME.fullmatch(str(before)):
            are_the_shells_options = posixpath.basename(word) in _SHELLS
    return None


def check_flags_arrive(command: Sequence[Text], flags: object) -> None:
    """`sh -c SCRIPT --a 1` hands the flags to the script as $0 and $1, and to no program."""
    script = shell_script(command)
    if script is None:
        return
    text = script if isinstance(script, str) else " ".join(piece for piece in script if isinstance(piece, str))
    takes_all = re.search(r"\$\{?[@*]", text) and command[-1] is not script
    if not takes_all and not re.search(r"\$\{?\d", text):
        fail(flags, "these flags would not reach the program in the shell's script", """write [sh, -c, '… "$@"', sh]""")


def check_no_variable_is_meant(argv: Sequence[Text], names: Collection[str], typed: object) -> None:
    """Refuse a word that is nothing but `$NAME`, where the recipe gives the process that variable."""
    for word in argv:
        found = isinstance(word, str) and re.fullmatch(r"(?:--[\w.-]+=)?\$\{?(\w+)\}?", word)
        if found and found[1] in names and shell_script(argv) is None:
            message = f"no shell reads the command, so ${found[1]} would be passed as those letters"
            fail(typed, message, f"use a key of `vars` as ${{{{ name }}}}, or {_SHELL_HINT}")
