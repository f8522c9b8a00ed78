"""Following each clone to the reference that it ends up at."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from imagebuilder.audit.checks.refs import COMMIT, judge_ref, repository_name
from imagebuilder.audit.findings import Finding, Place, finding
from imagebuilder.audit.shell.calls import Call, names, resolved, split_options, values_of
from imagebuilder.audit.shell.variables import Branch, exclusive
from imagebuilder.audit.words import OPEN, Word, spelled_out, wholly_unknown

_VALUED = {
    "clone": names(
        "-b --branch --depth -o --origin -c --config -j --jobs --filter --reference --reference-if-able --revision "
        "--shallow-since --shallow-exclude --separate-git-dir --template -u"
    ),
    "fetch": names("--depth --deepen -j --jobs --filter --shallow-since --shallow-exclude"),
    "checkout": names("-b -B --orphan"),
    "switch": names("-c -C --create --orphan"),
    "init": names("-b --initial-branch"),
}


class Head(NamedTuple):
    ref: Word | None
    place: Place
    branch: Branch


@dataclass
class Clone:
    url: str
    directory: str
    branch: Branch
    heads: list[Head] = field(default_factory=list)
    """Everything that it can be left at."""
    fetched: list[Word] = field(default_factory=list)
    is_new: bool = True
    """False for a repository that was there before the script."""

    @property
    def name(self) -> str:
        return repository_name(self.url)

    def holds(self, path: str) -> bool:
        return path == self.directory or path.startswith(self.directory + "/")

    def move(self, ref: Word | None, call: Call) -> None:
        branch = call.context.branch
        if not call.context.fallback:
            self.heads = [head for head in self.heads if exclusive(head.branch, branch)]
        self.heads.append(Head(ref, call.place, branch))


class Clones:
    def __init__(self, calls: list[Call], *, in_image: bool) -> None:
        """`in_image`: every checkout matters. Elsewhere, one with no clone is work on one's own repository."""
        self.all: list[Clone] = []
        self._in_image = in_image
        self._findings: list[Finding] = []
        for call in calls:
            if call.program == "git":
                self._git(call)
            elif call.program == "[":
                self._comparison(call)

    def findings(self) -> Iterator[Finding]:
        yield from self._findings
        for clone in self.all:
            for head in clone.heads:
                if found := judge_ref(head.ref, clone.url, head.place):
                    yield found

    def around(self, path: str) -> Clone | None:
        return next((clone for clone in reversed(self.all) if clone.is_new and clone.holds(path)), None)

    def _git(self, call: Call) -> None:
        words, directory = call.arguments, call.directory
        while words and words[0].text.startswith("-"):
            valued = words[0].text in ("-C", "-c", "--git-dir", "--work-tree") and len(words) > 1
            option, _, path = (words[0].text, "", words[1].text) if valued else words[0].text.partition("=")
            if option in ("-C", "--git-dir"):
                directory = resolved(directory, path.rstrip("/").removesuffix("/.git") or "/")
            words = words[1 + valued :]
        if not words:
            return
        action, *words = words
        paths_follow = "--" in [word.text for word in words[:-1]]
        options, operands = split_options(words, _VALUED.get(action.text, ()))
        if action.text == "clone" and operands:
            self._clone(call, directory, options, operands)
        elif action.text == "init":
            self.all.append(Clone("", resolved(directory, operands[0].text if operands else "."), call.context.branch))
        elif action.text == "submodule" and "--remote" in options:
            message = "`git submodule update --remote` takes each submodule from its branch"
            self._findings.append(finding("git-branch", call.place, message, ref="--remote"))
        elif action.text == "push":  # Made to write to a branch, not to build from it.
            for clone in self._at(call, directory, adopt=False):
                clone.heads.clear()
        elif action.text in ("remote", "fetch", "pull"):
            self._talk_to_remote(call, directory, action.text, operands)
        elif action.text in ("checkout", "switch") or (action.text == "reset" and "--hard" in options):
            only_paths = paths_follow or len(operands) != 1 or _is_a_path(operands[0].text)
            if not only_paths:
                self._checkout(call, directory, operands[0])

    def _clone(self, call: Call, directory: str, options: dict[str, list[Word]], operands: list[Word]) -> None:
        while (
            len(operands) > 1 and wholly_unknown(operands[0].text) and (len(operands) > 2 or "://" in operands[1].text)
        ):
            operands = operands[1:]  # Options in a variable that we cannot see.
        url = operands[0].text
        if url.startswith(("/", ".", "file:")):
            return
        if spelled_out(url) in ("$@", "$*"):  # The branch may be among these words too.
            message = f"cannot tell what is cloned: {spelled_out(url)}"
            self._findings.append(finding("unknown", call.place, message, repository=spelled_out(url)))
            return
        name = url.rstrip("/").removesuffix(".git").rpartition("/")[2]
        clone = Clone(url, resolved(directory, operands[1].text if operands[1:] else name), call.context.branch)
        if not {"--bare", "--mirror"} & options.keys():
            clone.move(next(reversed(values_of(options, "-b", "--branch", "--revision")), None), call)
        self.all.append(clone)

    def _talk_to_remote(self, call: Call, directory: str, action: str, operands: list[Word]) -> None:
        for clone in self._at(call, directory, adopt=action == "fetch" and self._in_image):
            clone.url = clone.url or next((word.text for word in operands if "://" in word.text), "")
            if action == "fetch":
                clone.fetched = operands[1:] if not call.context.fallback else clone.fetched + operands[1:]
            elif action == "pull":
                clone.move(operands[1] if operands[1:] else clone.heads[-1].ref if clone.heads else None, call)

    def _checkout(self, call: Call, directory: str, ref: Word) -> None:
        if ref.text.startswith("HEAD"):
            return
        clones = self._at(call, directory, adopt=self._in_image)
        for clone in clones:
            target: Word | None = ref
            if ref.text == "FETCH_HEAD":
                target = clone.fetched[0] if clone.fetched else None
            elif refspec := next((word for word in clone.fetched if word.text.endswith(f":{ref.text}")), None):
                target = refspec
            clone.move(target and target.with_text(target.text.lstrip("+").partition(":")[0]), call)
        if clones and (swallowed := call.context.swallowed_at):
            message = f"a failed checkout of {ref.shown} is ignored by the `||` that follows"
            self._findings.append(finding("swallowed-checkout", call.place, message, [swallowed], ref=ref.shown))

    def _at(self, call: Call, directory: str, *, adopt: bool) -> list[Clone]:
        """The clones that a command in this directory can act on: the last one, and any made instead of it."""
        visible = [clone for clone in self.all if not exclusive(clone.branch, call.context.branch)]
        base = posixpath.basename(directory)
        here = [clone for clone in visible if clone.directory == directory]
        here = here or [clone for clone in visible if posixpath.basename(clone.directory) == base]
        here = here or [
            clone for clone in visible if clone.holds(directory) and "/third" not in directory[len(clone.directory) :]
        ]
        if not here and visible and (OPEN in base or OPEN in posixpath.basename(visible[-1].directory)):
            here = visible[-1:]  # We cannot compare the names, and a checkout follows its clone.
        if not here and adopt:
            here = [Clone(base.strip("."), directory, call.context.branch, is_new=False)]
            self.all += here
        # A clone that was moved already, and then made anew in the same place, is done with.
        return [clone for clone in here if clone is here[-1] or not _replaced(clone, here[-1])]

    def _comparison(self, call: Call) -> None:
        """`test "$(git rev-parse HEAD)" = COMMIT` pins a clone of a tag."""
        commit = next((word for word in call.arguments if COMMIT.fullmatch(word.text)), None)
        if commit and self.all and any("rev-parse" in spelled_out(word.text) for word in call.arguments):
            self.all[-1].heads = [Head(commit, call.place, call.context.branch)]


def _replaced(earlier: Clone, later: Clone) -> bool:
    return earlier.branch == later.branch and [head.place for head in earlier.heads] != [
        head.place for head in later.heads
    ]


def _is_a_path(text: str) -> bool:
    return (
        text in (".", "-") or text.startswith("./") or text.endswith((".py", ".txt", ".toml", ".cmake", ".h", "/", "*"))
    )
