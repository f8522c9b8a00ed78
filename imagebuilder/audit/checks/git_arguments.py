"""What the arguments of a git command mean for the files of its checkout."""

from __future__ import annotations

import re

from imagebuilder.audit.shell.calls import Call, names, values_of
from imagebuilder.audit.words import Word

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


def replaces_files(action: str, options: dict[str, list[Word]]) -> bool:
    if action == "reset":
        return bool(_RESETS_FILES & options.keys())
    return action in ("checkout", "switch") or (action == "read-tree" and "-u" in options)


def added_refs(
    call: Call, action: str, words: list[Word], options: dict[str, list[Word]], operands: list[Word]
) -> list[Word]:
    """The references whose changes or files a command brings into the checkout, without leaving its commit behind."""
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
        texts = [word.text for word in words]
        if "--" in texts:
            return operands[:1] if operands[0].text in texts[: texts.index("--")] else []
        return operands[:1] if _FILE.fullmatch(texts[-1]) else []
    return []


def names_paths(words: list[Word], operands: list[Word]) -> bool:
    return "--" in [word.text for word in words[:-1]] or bool(_FILE.fullmatch(operands[0].text))
