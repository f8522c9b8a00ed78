"""What the arguments of a git command mean for the files of its checkout."""

from __future__ import annotations

import re

from imagebuilder.audit.shell.calls import Call, Options, names, values_of
from imagebuilder.audit.words import Word

# For each subcommand, the options that take a value.
VALUED = {
    "clone": names(
        "-b --branch --depth -o --origin -c --config -j --jobs --filter --reference --reference-if-able --revision "
        "--shallow-since --shallow-exclude --separate-git-dir --template -u"
    ),
    "fetch": names("--depth --deepen -j --jobs --filter --shallow-since --shallow-exclude"),
    "pull": names("--depth --deepen -j --jobs -s --strategy -X --strategy-option"),
    "merge": names("-m --message -F --file -s --strategy -X --strategy-option --into-name"),
    "rebase": names("--onto -s --strategy -X --strategy-option -x --exec"),
    "cherry-pick": names("-m --mainline --strategy -X --strategy-option"),
    "archive": names("-o --output --format --prefix --remote"),
    "restore": names("-s --source"),
    "worktree": names("-b -B --reason"),
    "subtree": names("-P --prefix -m --message"),
    "checkout": names("-b -B --orphan"),
    "switch": names("-c -C --create --orphan"),
    "init": names("-b --initial-branch"),
}
_RESUMES = names("--abort --continue --skip --quit")
_RESETS_FILES = names("--hard --merge --keep")
UPSTREAM = "@{upstream}"
_FILE = re.compile(r".*(\.(py|txt|toml|cfg|cmake|h|c|cc|cpp|cu|rs|lock|ya?ml|json|md|sh)|[/*])|\./.*|[.-]")


def replaces_files(action: str, options: Options) -> bool:
    """Return whether a subcommand can put another commit's files in place."""
    if action == "reset":
        return bool(_RESETS_FILES & options.keys())
    return action in ("checkout", "switch") or (action == "read-tree" and "-u" in options)


def added_refs(call: Call, action: str, words: list[Word], options: Options, operands: list[Word]) -> list[Word]:
    """Return the references whose changes or files a command adds to the commit that is checked out."""
    if _RESUMES & options.keys():
        return []
    if action in ("merge", "rebase"):
        return values_of(options, "--onto") + operands or [Word(UPSTREAM, call.place)]
    if action == "cherry-pick":
        return [word.with_text(word.text.rpartition("..")[2]) for word in operands]
    if action == "archive" and operands and (operands[0].text.startswith("origin/") or "--remote" in options):
        return operands[:1]
    if action == "show" and call.stdout and operands and re.match(r"origin/.+:", operands[0].text):
        return operands[:1]
    if action == "restore":
        return values_of(options, "-s", "--source")
    if action == "checkout" and operands[1:] and not _FILE.fullmatch(operands[0].text):
        return _source_of_paths(words, operands[0])
    return []


def _source_of_paths(words: list[Word], ref: Word) -> list[Word]:
    """Return the reference if the command is `git checkout REF [--] PATH…`."""
    texts = [word.text for word in words]
    if "--" in texts:
        takes_paths = ref.text in texts[: texts.index("--")]
    else:
        takes_paths = bool(_FILE.fullmatch(texts[-1]))
    if takes_paths:
        return [ref]
    return []


def names_paths(words: list[Word], operands: list[Word]) -> bool:
    """Return whether the operands are files, and not a reference."""
    return "--" in [word.text for word in words[:-1]] or bool(_FILE.fullmatch(operands[0].text))
