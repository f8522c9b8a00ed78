"""Auditing a Dockerfile: its stages, its ARG and ENV values, and the shell of each RUN."""

from __future__ import annotations

import fnmatch
import posixpath
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial

from imagebuilder.audit.checks.downloads import check_url
from imagebuilder.audit.checks.git import Clones
from imagebuilder.audit.checks.images import check_image
from imagebuilder.audit.checks.refs import COMMIT, check_ref, written_ref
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
_WILDCARD = re.compile(r"[*?[]")
_OTHER_INTERPRETER = re.compile(r"#!(?!.*\b(ba|da|z)?sh\b)")


_Copies = list[tuple[str, str | None]]
"""Each destination, and its source in the build context, or None if it comes from elsewhere."""


@dataclass
class _Stage:
    """What a build stage has set and copied so far."""

    variables: Variables = field(default_factory=dict)
    environment: set[str] = field(default_factory=set)
    directory: str = "/"
    copies: _Copies = field(default_factory=list)

    def child(self) -> _Stage:
        return _Stage(dict(self.variables), set(self.environment), self.directory, list(self.copies))


def audit_dockerfile(tree: Tree, path: str) -> list[AuditFinding]:
    """Audit a Dockerfile."""
    return list(_DockerfileWalk(tree, path, tree.text(path)).findings())


def audit_inline_dockerfile(tree: Tree, content: Word) -> list[AuditFinding]:
    """Audit a Dockerfile that a script feeds to `docker build -`."""
    # Empty lines in front give each instruction the line number that it has in the script.
    text = "\n" * (content.place.line - 1) + (content.script or content.text)
    return list(_DockerfileWalk(tree, content.place.path, text).findings())


def shell_of(path: str, instruction: Instruction) -> ShellSource | None:
    """Return the script that a RUN, CMD or ENTRYPOINT runs, or None if it is not shell."""
    if (words := instruction.exec_form) is not None:
        return ShellSource(path, shlex.join(words), line_at=lambda _: instruction.line)
    text, heredocs = instruction.arguments, instruction.heredocs
    if not heredocs:
        return ShellSource(path, text, line_at=instruction.line_at)
    if re.fullmatch(r"<<\S+", text):
        if _OTHER_INTERPRETER.match(heredocs[0].body):
            return None
        return ShellSource(path, heredocs[0].body, heredocs[0].line)
    whole = text + "\n" + "".join(f"{each.body}{each.name}\n" for each in heredocs)

    def line_at(offset: int) -> int:
        if offset <= len(text):
            return instruction.line_at(offset)
        return heredocs[0].line + whole.count("\n", len(text) + 1, offset)

    return ShellSource(path, whole, line_at=line_at)


class _DockerfileWalk:
    """One pass through a Dockerfile. `building` walks RUN, and `starting` CMD and ENTRYPOINT."""

    def __init__(self, tree: Tree, path: str, text: str) -> None:
        self.tree = tree
        self.path = path
        self.instructions = parse_dockerfile(text, path).instructions
        self.before_stages = self.stage = _Stage()
        self.stages: dict[str, _Stage] = {}
        self.building = ShellInterpreter(self._find_script)
        self.starting = ShellInterpreter(self._find_script, is_job=True)
        self.copies_seen_by: dict[int, _Copies] = {}
        self.found: list[AuditFinding | None] = []
        self.later_images: list[Word] = []
        self._copies: _Copies = []

    def findings(self) -> Iterator[AuditFinding]:
        for written in self.instructions:
            instruction = written.trigger or written
            keyword = instruction.keyword
            if keyword in ("ARG", "ENV"):
                self._declare(instruction)
            elif keyword == "FROM":
                self._from(instruction)
            elif keyword == "WORKDIR":
                directory = self._expand(instruction, instruction.arguments)
                self.stage.directory = resolved(self.stage.directory, directory.text)
            elif keyword in ("COPY", "ADD"):
                self._copy(instruction)
            elif keyword in ("RUN", "CMD", "ENTRYPOINT"):
                self._run(instruction)
        for image in self.later_images:  # `--from` may name a stage further down.
            self._image(image, image.place)
        yield from filter(None, self.found)
        for shell in (self.building, self.starting):
            yield from shell.unknowns
            at_start = shell is self.starting
            audited = audit_calls(self.tree, shell.calls, self._find_file, at_start=at_start, in_image=True)
            yield from audited.findings

    def _expand(self, instruction: Instruction, text: str, offset: int = 0, variables: Variables | None = None) -> Word:
        """Expand text as BuildKit does: like the shell, except that no character separates commands."""
        if variables is None:
            variables = self.stage.variables
        place = Place(self.path, instruction.line_at(offset))
        if not re.search(r"""[$"'\\]""", text):
            return Word(text, place)
        if variable := _ONE_VARIABLE.fullmatch(text):  # The usual case needs no parser.
            name = variable[1] or variable[2]
            if binding := variables.get(name):
                (word,) = binding.value(Pick())
                return word._replace(via=((name, word.place), *word.via))
        # Parse it as the value of an assignment, with the shell's special characters escaped.
        escaped = _QUOTED_OR_SPECIAL.sub(lambda found: found[1] or f"\\{found[0]}", text)
        source = ShellSource(self.path, f"X={escaped}", place.line)
        nodes = source.root.named_children
        value = None
        if nodes and not source.root.has_error:
            value = nodes[0].child_by_field_name("value")
        if value is None:
            return Word(unknown(text), place)
        return Expander(source, variables, (), Pick()).scalar(value)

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
        """Carry out an ARG or an ENV."""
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
        for name, binding in declared.items():
            # An ARG never overrides an ENV.
            if instruction.keyword == "ENV" or name not in stage.environment:
                stage.variables[name] = binding

    def _from(self, instruction: Instruction) -> None:
        words = self._words(instruction, self.before_stages.variables)
        if not words:
            return
        self._image(words[0], Place(self.path, instruction.line))
        parent = self.stages.get(words[0].text.lower(), _Stage())
        self.stage = parent.child()
        name = str(len(self.stages))
        if len(words) > 2:  # FROM IMAGE AS NAME
            name = words[2].text.lower()
        self.stages[name] = self.stage

    def _image(self, image: Word, used: Place) -> None:
        """Check the name after FROM or `--from`, unless it is a stage."""
        name = image.text.lower()
        if name in self.stages or name == "scratch" or name.isdecimal():
            return
        pattern = re.sub(f"{OPEN}[^{CLOSE}]*{CLOSE}", "*", name)
        if pattern.strip("*") and any(_matches(stage, pattern) for stage in self.stages):  # FROM build-${TARGETARCH}
            return
        if name in CONTEXTS and self.tree.in_project(self.path):  # The lock pins each of them.
            return
        if not image.text:
            image = image.with_text(unknown("(empty)"))
        self.found.append(check_image(image, used))

    def _note_origin(self, instruction: Instruction, origin: str, offset: int) -> None:
        """Keep what a `from` names, to be checked once all stages are known."""
        variables = self.before_stages.variables | self.stage.variables
        self.later_images.append(self._expand(instruction, origin, offset, variables))

    def _copy(self, instruction: Instruction) -> None:
        origin = instruction.flag("from")
        if origin is not None:
            self._note_origin(instruction, origin, -len(origin))
        words = self._words(instruction)
        if not words:
            return
        *sources, target = words
        for heredoc in instruction.heredocs:
            if target.text.endswith(".sh") or re.match(r"#!.*sh\b", heredoc.body):
                self._walk(self.building, ShellSource(self.path, heredoc.body, heredoc.line), self.stage)
        destination = resolved(self.stage.directory, target.text)
        into_folder = len(sources) > 1 or target.text.endswith(("/", "."))
        for source in sources:
            local = None
            if origin is None and "://" not in source.text:
                local = source.text
            if local is not None and into_folder:
                self.stage.copies.append((posixpath.join(destination, posixpath.basename(local)), local))
            self.stage.copies.append((destination, local))
            if instruction.keyword == "ADD":
                self.found.append(_added(instruction, source, Place(self.path, instruction.line)))

    def _run(self, instruction: Instruction) -> None:
        stage = self.stage.child()  # Mounts last only for this instruction.
        for key, value in instruction.flags:
            if key == "mount":
                self._mount(instruction, _settings(value, ","), stage)
        if instruction.flag("network") == "none":
            return
        source = shell_of(self.path, instruction)
        if source is None:
            return
        if instruction.keyword == "RUN":
            self._walk(self.building, source, stage)
        else:
            self._walk(self.starting, source, stage)

    def _mount(self, instruction: Instruction, mount: dict[str, str], stage: _Stage) -> None:
        local: str | None = mount.get("source") or mount.get("src", ".")
        if "from" in mount:
            self._note_origin(instruction, mount["from"], -1)
            local = None
        if mount.get("type", "bind") == "bind":
            written = mount.get("target") or mount.get("dst") or mount.get("destination", "")
            target = self._expand(instruction, written)
            stage.copies.append((resolved(stage.directory, target.text), local))

    def _walk(self, shell: ShellInterpreter, source: ShellSource, stage: _Stage) -> None:
        if not shell.cares_about(hints_of(source.text, stage.variables)):
            return
        first = len(shell.calls)
        # Each instruction starts a new shell.
        shell.variables = dict(stage.variables)
        shell.directory = stage.directory
        shell.functions = {}
        self._copies = stage.copies
        shell.run(source, Context(), keeps_state=True)
        self.copies_seen_by.update({id(call): stage.copies for call in shell.calls[first:]})

    def _in_context(self, copies: _Copies, path: str) -> str | None:
        """Return the file that was copied to this path.

        The build context is taken to be the Dockerfile's folder or one above it.
        """
        for destination, source in reversed(copies):
            if source and destination != path and _matches(path, destination):
                source = posixpath.join(posixpath.dirname(source), posixpath.basename(path))
            elif path != destination and not path.startswith(destination.rstrip("/") + "/"):
                continue
            elif source is None:
                return None
            else:
                source = posixpath.normpath(f"{source}/{path[len(destination) :]}")
            if source.startswith(".."):
                continue
            if found := self.tree.above(self.path, source.lstrip("/")):
                return found
        return None

    def _find_script(self, shell: ShellInterpreter, _source: ShellSource, name: Word) -> ShellSource | None:
        path = self._in_context(self._copies, resolved(shell.directory, name.text))
        if path is None:
            return None
        return self.tree.script(path)

    def _find_file(self, call: Call, name: Word) -> Word | None:
        path = self._in_context(self.copies_seen_by[id(call)], call.path(name.text))
        if path is None or self._clones.around(call.path(name.text)):
            return None
        return Word(self.tree.text(path), Place(path, 1))

    @cached_property
    def _clones(self) -> Clones:
        """What the build clones. Only the checks ask, once every instruction is walked."""
        return Clones(self.building.calls, in_image=False)


def _matches(text: str, pattern: str) -> bool:
    """Return whether the text fits a pattern. Most have no wildcard, and are not worth compiling."""
    if _WILDCARD.search(pattern):
        return fnmatch.fnmatchcase(text, pattern)
    return text == pattern


def _settings(text: str, separator: str) -> dict[str, str]:
    """Read `key=value` pairs."""
    pairs = (part.partition("=") for part in text.split(separator))
    return {key: value for key, _, value in pairs}


def _added(instruction: Instruction, source: Word, used: Place) -> AuditFinding | None:
    """Check one source of an ADD, if it is a repository or an address."""
    if instruction.flag("checksum"):
        return None
    if git := _GIT_ADDRESS.fullmatch(source.text):
        url, query_text, fragment = git.groups("")
        query = _settings(query_text, "&")
        if COMMIT.fullmatch(query.get("checksum") or query.get("commit", "")):
            return None
        ref = fragment or query.get("ref") or query.get("tag") or query.get("branch")
        return check_ref(written_ref(source, ref), url, used)
    if "://" in source.text:
        return check_url(source, used)
    return None
