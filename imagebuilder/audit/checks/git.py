"""Following each clone to the reference that it ends up at."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from imagebuilder.audit.checks.git_arguments import UPSTREAM, VALUED, added_refs, names_paths, replaces_files
from imagebuilder.audit.checks.refs import COMMIT, check_ref, repository_name
from imagebuilder.audit.findings import AuditFinding, Place, finding
from imagebuilder.audit.shell.calls import BUILDERS, Call, Options, names, resolved, split_options, values_of
from imagebuilder.audit.shell.variables import Branch, exclusive
from imagebuilder.audit.words import OPEN, Word, spelled_out, wholly_unknown

_BUILD_STEPS = names("install wheel build sync")
_MOVES_SUBMODULES = re.compile(r"\bgit +(pull|merge|rebase|(checkout|switch|reset --hard) +(?!HEAD)\w)")
# The ways in which a script finds the repository that it is part of.
_OWN_REPOSITORY = re.compile(
    r"[./]+$|.*(\$\{?(0|PWD|GITHUB_WORKSPACE|CI_PROJECT_DIR)\b|BASH_SOURCE|\(pwd\)|--show-toplevel)", re.DOTALL
)


class Head(NamedTuple):
    """A reference that a clone can be left at. `branch` is the script's, not git's."""

    ref: Word | None
    place: Place
    branch: Branch
    is_added: bool = False
    """It is merged or copied into what was checked out."""


@dataclass
class Clone:
    """A checkout that a script makes or works on."""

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
        """The repository's name."""
        return repository_name(self.url)

    def holds(self, path: str) -> bool:
        """Return whether the path is inside the checkout."""
        return path == self.directory or path.startswith(self.directory + "/")

    def move(self, ref: Word | None, call: Call) -> None:
        """Check out a reference. Earlier heads stay only if they can happen instead of this call."""
        branch = call.context.branch
        if not call.context.fallback:
            self.heads = [head for head in self.heads if exclusive(head.branch, branch)]
        self.heads.append(Head(ref, call.place, branch))

    def add(self, ref: Word | None, call: Call) -> None:
        """Merge or copy a reference into what is checked out."""
        self.heads.append(Head(ref, call.place, call.context.branch, is_added=True))

    def meaning(self, ref: Word) -> Word | None:
        """Return what a name stands for after the last fetch. None is the remote's default branch."""
        target = next((word for word in self.fetched if word.text.endswith(f":{ref.text}")), ref)
        if ref.text == "FETCH_HEAD":
            if not self.fetched:
                return None
            target = self.fetched[0]
        return target.with_text(target.text.lstrip("+").partition(":")[0])


class Clones:
    """Every checkout among some calls, followed to the references that it ends up at."""

    def __init__(self, calls: list[Call], *, in_image: bool) -> None:
        """`in_image`: every checkout matters. Elsewhere, a script may just be working on its own repository."""
        self.all: list[Clone] = []
        self._findings: list[AuditFinding] = []
        last_build = max((index for index, call in enumerate(calls) if _builds(call)), default=-1)
        for index, call in enumerate(calls):
            self._is_built_from = in_image or index < last_build
            if call.program == "git":
                self._git(call)
            elif call.program == "gh":
                self._github(call)
            elif call.program == "[":
                self._comparison(call)

    def findings(self) -> Iterator[AuditFinding]:
        """Yield what was found on the way, and each reference that is not a commit."""
        yield from self._findings
        for clone in self.all:
            for head in clone.heads:
                if found := check_ref(head.ref, clone.url, head.place):
                    yield found

    def around(self, path: str) -> Clone | None:
        """Return the clone, made by the script, that holds this path."""
        return next((clone for clone in reversed(self.all) if clone.is_new and clone.holds(path)), None)

    def _git(self, call: Call) -> None:
        directory, words = _after_global_options(call)
        if not words:
            return
        action, *words = words
        options, operands = split_options(words, VALUED.get(action.text, ()))
        if action.text == "clone" and operands:
            self._clone(call, directory, options, operands)
        elif action.text == "init":
            folder = operands[0].text if operands else "."
            self.all.append(Clone("", resolved(directory, folder), call.context.branch))
        elif action.text == "submodule":
            self._submodules(call, options, operands)
        elif action.text == "push":  # Made to write to a branch, not to build from it.
            for clone in self._at(call, directory, may_exist=False):
                clone.heads.clear()
        elif action.text in ("remote", "fetch", "pull"):
            self._talk_to_remote(call, directory, action.text, operands)
        elif action.text == "worktree" and operands[1:] and operands[0].text == "add":
            self._worktree(call, directory, operands[1], operands[2:])
        elif action.text == "subtree" and operands[2:] and operands[0].text in ("add", "pull"):
            self._add(call, directory, operands[-1:])
        elif added := added_refs(call, action.text, words, options, operands):
            self._add(call, directory, added)
        elif replaces_files(action.text, options) and len(operands) == 1 and not names_paths(words, operands):
            self._checkout(call, directory, operands[0])

    def _github(self, call: Call) -> None:
        """Follow GitHub's client, which runs git."""
        _, operands = split_options(call.arguments, names("-R --repo -b --branch -u -s --source"))
        action = [word.text for word in operands[:2]]
        if action == ["pr", "checkout"] and operands[2:]:
            number = operands[2]
            self._checkout(call, call.directory, number.with_text(f"pull/{number.text.rpartition('/')[2]}/head"))
        elif action == ["repo", "sync"] and not operands[2:]:
            self._talk_to_remote(call, call.directory, "pull", [])
        elif action == ["repo", "clone"] and operands[2:]:
            self._clone(call, call.directory, *split_options(call.arguments[2:], VALUED["clone"]))

    def _submodules(self, call: Call, options: Options, operands: list[Word]) -> None:
        if "--remote" in options:
            message = "`git submodule update --remote` takes each submodule from its branch"
            self._findings.append(finding("git-branch", call.place, message, ref="--remote"))
        elif operands and operands[0].text == "foreach" and _MOVES_SUBMODULES.search(" ".join(call.texts)):
            message = "`git submodule foreach` moves each submodule away from its recorded commit"
            self._findings.append(finding("git-branch", call.place, message, ref="foreach"))

    def _worktree(self, call: Call, directory: str, path: Word, refs: list[Word]) -> None:
        for clone in self._at(call, directory, may_exist=True):
            tree = Clone(clone.url, resolved(directory, path.text), call.context.branch)
            if refs and not refs[0].text.startswith("HEAD"):
                tree.move(clone.meaning(refs[0]), call)
            self.all.append(tree)

    def _clone(self, call: Call, directory: str, options: Options, operands: list[Word]) -> None:
        while _starts_with_hidden_options(operands):
            operands = operands[1:]
        url = operands[0].text
        if url.startswith(("/", ".", "file:")):
            return
        if spelled_out(url) in ("$@", "$*"):  # The branch may be among these words too.
            message = f"cannot tell what is cloned: {spelled_out(url)}"
            self._findings.append(finding("unknown", call.place, message, repository=spelled_out(url)))
            return
        if len(operands) > 1:
            folder = operands[1].text
        else:
            folder = url.rstrip("/").removesuffix(".git").rpartition("/")[2]
        clone = Clone(url, resolved(directory, folder), call.context.branch)
        if not {"--bare", "--mirror"} & options.keys():
            clone.move(next(reversed(values_of(options, "-b", "--branch", "--revision")), None), call)
        self.all.append(clone)

    def _talk_to_remote(self, call: Call, directory: str, action: str, operands: list[Word]) -> None:
        for clone in self._at(call, directory, may_exist=action != "remote"):
            if not clone.url:
                clone.url = next((word.text for word in operands if "://" in word.text), "")
            if action == "fetch" and call.context.fallback:
                clone.fetched = clone.fetched + operands[1:]
            elif action == "fetch":
                clone.fetched = operands[1:]
            elif action == "pull":
                _pull(clone, call, operands[1:])

    def _add(self, call: Call, directory: str, refs: list[Word]) -> None:
        for clone in self._at(call, directory, may_exist=True):
            for ref in refs:
                if not ref.text.startswith("HEAD"):
                    clone.add(clone.meaning(ref), call)

    def _checkout(self, call: Call, directory: str, ref: Word) -> None:
        if ref.text.startswith("HEAD"):
            return
        clones = self._at(call, directory, may_exist=True)
        for clone in clones:
            clone.move(clone.meaning(ref), call)
        swallowed = call.context.swallowed_at
        if clones and swallowed:
            message = f"a failed checkout of {ref.shown} is ignored by the `||` that follows"
            self._findings.append(finding("swallowed-checkout", call.place, message, [swallowed], ref=ref.shown))

    def _at(self, call: Call, directory: str, *, may_exist: bool) -> list[Clone]:
        """Return the clones that a command in this directory can act on: the last, and any made instead.

        `may_exist`: if the script made none there, take it that a checkout was there before.
        """
        visible = [clone for clone in self.all if not exclusive(clone.branch, call.context.branch)]
        here = _best_matches(visible, directory)
        if not here and may_exist and (self._is_built_from or not _OWN_REPOSITORY.match(spelled_out(directory))):
            name = posixpath.basename(directory).strip(".")
            here = [Clone(name, directory, call.context.branch, is_new=False)]
            self.all += here
        # A clone that was moved already, and then made anew in the same place, is done with.
        return [clone for clone in here if clone is here[-1] or not _replaced(clone, here[-1])]

    def _comparison(self, call: Call) -> None:
        """Let `test "$(git rev-parse HEAD)" = COMMIT` pin the last clone."""
        commit = next((word for word in call.arguments if COMMIT.fullmatch(word.text)), None)
        if commit and self.all and any("rev-parse" in spelled_out(word.text) for word in call.arguments):
            self.all[-1].heads = [Head(commit, call.place, call.context.branch)]


def _after_global_options(call: Call) -> tuple[str, list[Word]]:
    """Return the directory that git works in, and its words from the subcommand on."""
    directory = call.directory
    words = list(call.arguments)
    while words and words[0].text.startswith("-"):
        option = words.pop(0).text
        if option in ("-C", "-c", "--git-dir", "--work-tree") and words:
            value = words.pop(0).text
        else:
            option, _, value = option.partition("=")
        if option in ("-C", "--git-dir"):
            directory = resolved(directory, value.rstrip("/").removesuffix("/.git") or "/")
    return directory, words


def _starts_with_hidden_options(operands: list[Word]) -> bool:
    """Return whether a clone's first operand is an unknown variable that stands before the address."""
    if len(operands) < 2 or not wholly_unknown(operands[0].text):
        return False
    return len(operands) > 2 or "://" in operands[1].text


def _best_matches(clones: list[Clone], directory: str) -> list[Clone]:
    """Return the clones in this directory, or else in one of its name, or else above it."""
    name = posixpath.basename(directory)
    if exact := [clone for clone in clones if clone.directory == directory]:
        return exact
    if same_name := [clone for clone in clones if posixpath.basename(clone.directory) == name]:
        return same_name
    # A folder such as third_party holds other repositories.
    above = [clone for clone in clones if clone.holds(directory) and "/third" not in directory[len(clone.directory) :]]
    if above:
        return above
    if clones and (OPEN in name or OPEN in posixpath.basename(clones[-1].directory)):
        return clones[-1:]  # We cannot compare the names, and a checkout follows its clone.
    return []


def _replaced(earlier: Clone, later: Clone) -> bool:
    earlier_places = [head.place for head in earlier.heads]
    later_places = [head.place for head in later.heads]
    return earlier.branch == later.branch and earlier_places != later_places


def _builds(call: Call) -> bool:
    """Return whether the call makes or installs something from files, perhaps those of a checkout."""
    if call.program == "python":
        return any(text.endswith("setup.py") for text in call.texts[:1]) or call.texts[:2] == ["-m", "build"]
    return call.program in BUILDERS or (call.program in ("pip", "uv", "cargo") and bool(_BUILD_STEPS & set(call.texts)))


def _pull(clone: Clone, call: Call, refs: list[Word]) -> None:
    if not refs and clone.heads:
        clone.move(clone.heads[-1].ref, call)
    elif not refs and clone.is_new:
        clone.move(None, call)
    elif not refs:
        clone.move(Word(UPSTREAM, call.place), call)
    elif COMMIT.fullmatch(refs[0].text) and clone.heads:  # It is merged into a branch that still moves.
        clone.add(refs[0], call)
    else:
        clone.move(refs[0], call)
