"""Auditing a Dockerfile: its stages, its ARG and ENV values, and the shell of each RUN."""

from __future__ import annotations

import fnmatch
import posixpath
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from imagebuilder.audit.checks.downloads import judge_url
from imagebuilder.audit.checks.git import Clones
from imagebuilder.audit.checks.images import judge_image
from imagebuilder.audit.checks.refs import COMMIT, judge_ref, written_ref
from imagebuilder.audit.findings import AuditFinding, Place
from imagebuilder.audit.scripts import audit_calls
from imagebuilder.audit.shell.calls import Call, Context, resolved
from imagebuilder.audit.shell.expansion import Expander
from imagebuilder.audit.shell.interpreter import ShellInterpreter
from imagebuilder.audit.shell.syntax import ShellSource
from imagebuilder.audit.shell.variables import AssignedValue, Pick, Variables, captured, hints_of
from imagebuilder.audit.tree import Tree
from imagebuilder.audit.words import CLOSE, OPEN, Word, unknown
from imagebuilder.model.dockerfile import CONTEXTS, Instruction, parse_dockerfile

_WORD = re.compile(r"""(?:"(?:\\.|[^"\\])*"|'[^']*'|\$\{[^{}]*\}|\\.|\S)+""")
_QUOTED_OR_SPECIAL = re.compile(r"""("(?:\\.|[^"\\])*"|'[^']*'|\$\{[^{}]*\}|\\.)|[\s;&|<>()`#]""")
_ONE_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)\}")
_GIT_ADDRESS = re.compile(r"(git@[^#?]+|(?:git|ssh)://[^#?]+|https?://[^#?]+\.git)(?:\?([^#]*))?(?:#([^:]*).*)?")
_OTHER_INTERPRETER = re.compile(r"#!(?!.*\b(ba|da|z)?sh\b)")


@dataclass
class _Stage:
    variables: Variables = field(default_factory=dict)
    environment: set[str] = field(default_factory=set)
    directory: str = "/"
    copies: list[tuple[str, str | None]] = field(default_factory=list)
    """Each destination, and its source in the build context, or None if it comes from elsewhere."""

    def child(self) -> _Stage:
        return _Stage(dict(self.variables), set(self.environment), self.directory, list(self.copies))


def audit_dockerfile(tree: Tree, path: str) -> list[AuditFinding]:
    return list(_Build(tree, path, tree.text(path)).findings())


def audit_inline_dockerfile(tree: Tree, content: Word) -> list[AuditFinding]:
    """One that a script feeds to `docker build -`."""
    text = "\n" * (content.place.line - 1) + (content.script or content.text)
    return list(_Build(tree, content.place.path, text).findings())


def shell_of(path: str, instruction: Instruction) -> ShellSource | None:
    """The script that a RUN, CMD or ENTRYPOINT runs."""
    if (words := instruction.exec_form) is not None:
        return ShellSource(path, shlex.join(words), line_at=lambda _: instruction.line)
    text, heredocs = instruction.arguments, instruction.heredocs
    if not heredocs:
        return ShellSource(path, text, line_at=instruction.line_at)
    if re.fullmatch(r"<<\S+", text):
        return (
            None
            if _OTHER_INTERPRETER.match(heredocs[0].body)
            else ShellSource(path, heredocs[0].body, heredocs[0].line)
        )
    whole = text + "\n" + "".join(f"{each.body}{each.name}\n" for each in heredocs)

    def line_at(offset: int) -> int:
        return (
            instruction.line_at(offset)
            if offset <= len(text)
            else heredocs[0].line + whole.count("\n", len(text) + 1, offset)
        )

    return ShellSource(path, whole, line_at=line_at)


class _Build:
    def __init__(self, tree: Tree, path: str, text: str) -> None:
        self.tree = tree
        self.path = path
        self.instructions = parse_dockerfile(text, path).instructions
        self.before_stages = self.stage = _Stage()
        self.stages: dict[str, _Stage] = {}
        self.building = ShellInterpreter(self._find_script)
        self.starting = ShellInterpreter(self._find_script, is_job=True)
        self.copies_seen_by: dict[int, list[tuple[str, str | None]]] = {}
        self.found: list[AuditFinding | None] = []
        self.later_images: list[Word] = []
        self._copies: list[tuple[str, str | None]] = []

    def findings(self) -> Iterator[AuditFinding]:
        for written in self.instructions:
            instruction = written.trigger or written
            keyword = instruction.keyword
            if keyword in ("ARG", "ENV"):
                self._declare(instruction)
            elif keyword == "FROM":
                self._from(instruction)
            elif keyword == "WORKDIR":
                self.stage.directory = resolved(
                    self.stage.directory, self._expand(instruction, instruction.arguments).text
                )
            elif keyword in ("COPY", "ADD"):
                self._copy(instruction)
            elif keyword in ("RUN", "CMD", "ENTRYPOINT"):
                self._run(instruction)
        for image in self.later_images:  # `--from` may name a stage further down.
            self._image(image, image.place)
        yield from filter(None, self.found)
        for shell in (self.building, self.starting):
            yield from shell.unknowns
            yield from audit_calls(
                self.tree, shell.calls, self._find_file, at_start=shell is self.starting, in_image=True
            ).findings

    def _expand(self, instruction: Instruction, text: str, offset: int = 0, variables: Variables | None = None) -> Word:
        """BuildKit's expansion is the shell's, except that no character separates commands."""
        line = instruction.line_at(offset)
        if not re.search(r"""[$"'\\]""", text):
            return Word(text, Place(self.path, line))
        if variable := _ONE_VARIABLE.fullmatch(text):  # The usual case needs no parser.
            binding = (self.stage.variables if variables is None else variables).get(variable[1] or variable[2])
            if binding:
                (word,) = binding.value(Pick())
                return word._replace(via=((variable[1] or variable[2], word.place), *word.via))
        source = ShellSource(
            self.path, "X=" + _QUOTED_OR_SPECIAL.sub(lambda found: found[1] or f"\\{found[0]}", text), line
        )
        nodes = source.root.named_children
        value = None if source.root.has_error or not nodes else nodes[0].child_by_field_name("value")
        if value is None:
            return Word(unknown(text), Place(self.path, line))
        return Expander(source, self.stage.variables if variables is None else variables, (), Pick()).scalar(value)

    def _value(self, instruction: Instruction, text: str, offset: int, seen: Variables, _pick: Pick) -> list[Word]:
        return [self._expand(instruction, text, offset, seen)]

    def _words(self, instruction: Instruction, variables: Variables | None = None) -> list[Word]:
        if (words := instruction.exec_form) is not None:
            return [self._expand(instruction, word, 0, variables) for word in words]
        return [
            self._expand(instruction, word[0], word.start(), variables)
            for word in _WORD.finditer(instruction.arguments)
        ]

    def _declare(self, instruction: Instruction) -> None:
        stage = self.stage
        pairs = [(word.start(), *word[0].partition("=")) for word in _WORD.finditer(instruction.arguments)]
        if instruction.keyword == "ENV" and len(pairs) > 1 and not pairs[0][2]:  # The old form: ENV NAME value
            pairs = [(0, pairs[0][1], "=", instruction.arguments[pairs[1][0] :])]
        declared = {}
        for offset, name, equals, value in pairs:
            if equals:
                seen = captured(stage.variables, value)
                declared[name] = AssignedValue(partial(self._value, instruction, value, offset, seen), value, seen)
            elif name in self.before_stages.variables:
                declared[name] = self.before_stages.variables[name]
        if instruction.keyword == "ENV":
            stage.environment |= declared.keys()
        stage.variables.update(
            {
                name: each
                for name, each in declared.items()
                if instruction.keyword == "ENV" or name not in stage.environment
            }
        )

    def _from(self, instruction: Instruction) -> None:
        words = self._words(instruction, self.before_stages.variables)
        if not words:
            return
        self._image(words[0], Place(self.path, instruction.line))
        parent = self.stages.get(words[0].text.lower())
        self.stage = parent.child() if parent else _Stage()
        self.stages[words[2].text.lower() if len(words) > 2 else str(len(self.stages))] = self.stage

    def _image(self, image: Word, used: Place) -> None:
        name = image.text.lower()
        if name in self.stages or name == "scratch" or name.isdecimal():
            return
        pattern = re.sub(f"{OPEN}[^{CLOSE}]*{CLOSE}", "*", name)
        if pattern.strip("*") and fnmatch.filter(self.stages, pattern):  # FROM build-${TARGETARCH}
            return
        if name in CONTEXTS and self.tree.in_project(self.path):  # The lock pins each of them.
            return
        self.found.append(judge_image(image if image.text else image.with_text(unknown("(empty)")), used))

    def _copy(self, instruction: Instruction) -> None:
        if (origin := instruction.flag("from")) is not None:
            self.later_images.append(
                self._expand(instruction, origin, -len(origin), self.before_stages.variables | self.stage.variables)
            )
        if not (words := self._words(instruction)):
            return
        *sources, target = words
        for heredoc in instruction.heredocs:
            if target.text.endswith(".sh") or re.match(r"#!.*sh\b", heredoc.body):
                self._walk(self.building, ShellSource(self.path, heredoc.body, heredoc.line), self.stage)
        destination = resolved(self.stage.directory, target.text)
        for source in sources:
            local = source.text if origin is None and "://" not in source.text else None
            if local is not None and (len(sources) > 1 or target.text.endswith(("/", "."))):
                self.stage.copies.append((posixpath.join(destination, posixpath.basename(local)), local))
            self.stage.copies.append((destination, local))
            if instruction.keyword == "ADD":
                self.found.append(_added(instruction, source, Place(self.path, instruction.line)))

    def _run(self, instruction: Instruction) -> None:
        stage = self.stage.child()
        for key, value in instruction.flags:
            mount = dict(part.partition("=")[::2] for part in value.split(",")) if key == "mount" else {}
            if "from" in mount:
                self.later_images.append(
                    self._expand(instruction, mount["from"], -1, self.before_stages.variables | stage.variables)
                )
            if mount and mount.get("type", "bind") == "bind":
                target = self._expand(
                    instruction, mount.get("target") or mount.get("dst") or mount.get("destination", "")
                )
                local = None if "from" in mount else mount.get("source") or mount.get("src", ".")
                stage.copies.append((resolved(stage.directory, target.text), local))
        if instruction.flag("network") != "none" and (source := shell_of(self.path, instruction)):
            self._walk(self.building if instruction.keyword == "RUN" else self.starting, source, stage)

    def _walk(self, shell: ShellInterpreter, source: ShellSource, stage: _Stage) -> None:
        if not shell.cares_about(hints_of(source.text, stage.variables)):
            return
        first = len(shell.calls)
        shell.variables, shell.directory, shell.functions = dict(stage.variables), stage.directory, {}
        self._copies = stage.copies
        shell.run(source, Context(), keeps_state=True)
        self.copies_seen_by.update({id(call): stage.copies for call in shell.calls[first:]})

    def _in_context(self, copies: list[tuple[str, str | None]], path: str) -> str | None:
        """The file that was copied to this path. The build context is the Dockerfile's folder or one above it."""
        for destination, source in reversed(copies):
            if fnmatch.fnmatchcase(path, destination) and source and destination != path:
                source = posixpath.join(posixpath.dirname(source), posixpath.basename(path))
            elif path != destination and not path.startswith(destination.rstrip("/") + "/"):
                continue
            elif source is None:
                return None
            else:
                source = posixpath.normpath(f"{source}/{path[len(destination) :]}")
            if not source.startswith("..") and (found := self.tree.above(self.path, source.lstrip("/"))):
                return found
        return None

    def _find_script(self, shell: ShellInterpreter, _source: ShellSource, name: Word) -> ShellSource | None:
        path = self._in_context(self._copies, resolved(shell.directory, name.text))
        return self.tree.script(path) if path else None

    def _find_file(self, call: Call, name: Word) -> Word | None:
        path = self._in_context(self.copies_seen_by[id(call)], call.path(name.text))
        if path is None or Clones(self.building.calls, in_image=False).around(call.path(name.text)):
            return None
        return Word(self.tree.text(path), Place(path, 1))


def _added(instruction: Instruction, source: Word, used: Place) -> AuditFinding | None:
    checksum = instruction.flag("checksum")
    if git := _GIT_ADDRESS.fullmatch(source.text):
        query = dict(part.partition("=")[::2] for part in (git[2] or "").split("&"))
        if checksum or COMMIT.fullmatch(query.get("checksum") or query.get("commit", "")):
            return None
        ref = git[3] or query.get("ref") or query.get("tag") or query.get("branch")
        return judge_ref(written_ref(source, ref), git[1], used)
    return judge_url(source, used) if "://" in source.text and not checksum else None
