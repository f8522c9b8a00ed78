"""A project: a folder that has `locks/`."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from imagebuilder.common.digests import digest_of
from imagebuilder.common.errors import BadInput, suggest
from imagebuilder.common.files import MergeConflict, read_text
from imagebuilder.common.text import NAME, canonical
from imagebuilder.model.lock import Lock, ProjectFile
from imagebuilder.model.lock_file import read_lock
from imagebuilder.model.target import Component, Target
from imagebuilder.model.target_file import load_target

GENERIC_DOCKERFILE = "dockerfiles/python.Dockerfile"


def is_earlier_generic(dockerfile: ProjectFile) -> bool:
    """Return whether a pinned Dockerfile is the generic one of an earlier release."""
    return dockerfile.path == GENERIC_DOCKERFILE and dockerfile.sha256 in _earlier_generic_dockerfiles()


def _earlier_generic_dockerfiles() -> dict[str, bytes]:
    """Return them by digest. Locks name them, so none is ever changed or deleted."""
    contents = [read_text(file).encode() for file in Path(__file__).with_name("earlier_dockerfiles").iterdir()]
    return {digest_of(content): content for content in contents}


@dataclass(frozen=True)
class Project:
    """A folder of targets, locks, Dockerfiles, patches and recipes."""

    root: Path

    @classmethod
    def find(cls, start: Path) -> Project:
        """Return the project at or above a folder."""
        start = start.resolve()
        for folder in (start, *start.parents):
            if (folder / "locks").is_dir():
                return cls(folder)
        raise BadInput(
            f"no project: neither {start} nor a folder above it has locks/",
            hint="start one with `imagebuilder init demo-cpu`, or name one with -C DIR",
        )

    @classmethod
    def shipped(cls) -> Project:
        """Return the targets, Dockerfiles and recipes that come with imagebuilder."""
        package = Path(__file__).parent.parent
        if (package / "shipped/locks").is_dir():
            return cls(package / "shipped")
        return cls(package.parent)  # In a checkout they are at the top.

    def target_names(self) -> list[str]:
        """Return the names of all targets.

        Files whose names start with `_`, and those in subfolders, are shared settings and not
        targets.
        """
        return sorted(path.stem for path in self.root.glob("locks/*.toml") if not path.name.startswith(("_", ".")))

    def target_name(self, typed: str) -> str:
        """Return the name of the target that the user means, who may have typed its path."""
        name = typed.lower().removeprefix("locks/").removesuffix(".toml")
        names = self.target_names()
        if name not in map(str.lower, names):
            raise BadInput(f"no target {typed!r} in {self.root / 'locks'}", hint=suggest(name, names))
        if name not in names or not NAME.fullmatch(name):
            hint = "rename the file: an image's name takes lower-case letters, digits and dashes"
            raise BadInput(f"{typed!r} cannot name a target", hint=hint)
        return name

    def select(self, typed: tuple[str, ...] | list[str]) -> list[str]:
        """Return the names of the given targets, or of all if none is given."""
        names = list(dict.fromkeys(self.target_name(name) for name in typed or self.target_names()))
        if not names:
            raise BadInput(f"no targets in {self.root / 'locks'}", hint="`imagebuilder init demo-cpu` adds one")
        return names

    def target_path(self, name: str) -> Path:
        """Return the path of a target's file."""
        return self.root / "locks" / f"{name}.toml"

    def lock_path(self, name: str) -> Path:
        """Return the path of a target's lock."""
        return self.root / "locks" / f"{name}.lock"

    def target(self, name: str) -> Target:
        """Read and check a target."""
        return load_target(self.target_path(self.target_name(name)))

    def lock(self, name: str) -> Lock | None:
        """Read a target's lock, if it has one."""
        path = self.lock_path(name)
        if not path.exists():
            return None
        try:
            return read_lock(path)
        except MergeConflict as error:
            error.hint = f"`imagebuilder lock {name}` finishes the merge"
            raise

    def dockerfile_of(self, name: str, component: Component) -> str:
        """Return the Dockerfile that builds a component, as a path from the project's root."""
        named = component.dockerfile
        if named is None:
            return self._dockerfile_named(name) or GENERIC_DOCKERFILE
        if "/" in named or (self.root / named).is_file():
            return named
        stem = named.removesuffix(".Dockerfile")
        return self._dockerfile_named(stem) or f"dockerfiles/{stem}.Dockerfile"

    def _dockerfile_named(self, name: str) -> str | None:
        """Find a Dockerfile however it is spelled, as `deep-ep` in Deep_EP.dockerfile.

        Otherwise the generic one would build the component with no word said.
        """
        for spelling in (name, name.replace("-", "_")):
            path = f"dockerfiles/{spelling}.Dockerfile"
            if (self.root / path).is_file():
                return path
        wanted = canonical(f"{name}.Dockerfile")
        files = sorted(path for path in self.root.glob("dockerfiles/*") if canonical(path.name) == wanted)
        return next((f"dockerfiles/{path.name}" for path in files if path.is_file()), None)

    def read_dockerfile(self, path: str, locked: str | None = None) -> bytes:
        """Return a Dockerfile as UTF-8 with LF line ends, whatever an editor or git made of it.

        The generic one is imagebuilder's unless the project has edited a copy. Of its versions,
        that with the digest `locked` is given, or else today's.
        """
        own = self.root / path
        if path != GENERIC_DOCKERFILE:
            return read_text(own).encode()
        todays = read_text(Project.shipped().root / path).encode()
        versions = {digest_of(todays): todays, **_earlier_generic_dockerfiles()}
        if own.exists():
            copy = read_text(own).encode()
            if digest_of(copy) not in versions:
                return copy
        return versions.get(locked or "", todays)

    def read_patch(self, path: str) -> bytes:
        """Return a patch as git should get it: without a byte-order mark, and with its own line ends.

        A conflict marker is refused, as git would pass over one between two files and apply both sides.
        """
        # The files that it changes may be in any encoding, so bytes that are not UTF-8 stay.
        text = read_text(self.root / path, errors="surrogateescape", keep_line_ends=True)
        # A CR in a hunk may be part of the change. One in a header shows that the whole file was converted.
        if re.search(r"(?m)^(\+\+\+|diff --git) .*\r$", text):
            text = text.replace("\r\n", "\n")
        return text.encode(errors="surrogateescape")
