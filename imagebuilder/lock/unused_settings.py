"""What a target says that would silently come to nothing, and that only its base or its Dockerfiles can show."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from imagebuilder.common.errors import BadInput
from imagebuilder.common.toml import KeyPath
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.image.base import LockedBase
from imagebuilder.image.contents.python import DEFAULT_PATH
from imagebuilder.model.dockerfile import parse_dockerfile
from imagebuilder.model.env_values import BadVariable, adds_to, expand_in_order, names_in
from imagebuilder.model.image_config import given_to_build, given_to_env
from imagebuilder.model.lock import Lock
from imagebuilder.model.project import Project
from imagebuilder.model.target import Target
from imagebuilder.model.target_file import locate_in_target

# BuildKit reads the first ones itself, and every build is given the last three.
_NEEDS_NO_ARG = re.compile(r"(?i:(https?|ftp|no|all)_proxy)|BUILDKIT_\w+|SOURCE_DATE_EPOCH|GPU_ARCH|JOBS|VERSION")


class _Slip(NamedTuple):
    keys: KeyPath
    message: str
    hint: str | None


def refuse_slips(upstream: Upstream, project: Project, target: Target, lock: Lock, base: LockedBase) -> None:
    """Refuse the first, with its line. Taking out what the base lacks anyway only warns."""
    _refuse_first(project, lock, _slips(upstream, target, lock, base))


def refuse_unknown_names(project: Project, target: Target, lock: Lock, base: LockedBase) -> None:
    """The one slip that a fresh lock can hold: with no order, `[env]` reads an unknown name as nothing."""
    _refuse_first(project, lock, _in_env(target, lock, base))


def _refuse_first(project: Project, lock: Lock, slips: Iterator[_Slip]) -> None:
    for slip in slips:
        where = locate_in_target(project.target_path(lock.target), slip.keys)
        raise BadInput(f"{where}: {slip.message}", hint=slip.hint)


def _slips(upstream: Upstream, target: Target, lock: Lock, base: LockedBase) -> Iterator[_Slip]:
    yield from _in_env(target, lock, base)
    for name, pin in lock.components.items():
        if pin.build and pin.build.args:
            keys, given = ["components", name, "build-args"], given_to_build(lock, name, jobs=1)
            yield from _unreadable(keys, pin.build.args, {**base.config.env, **given})
            dockerfile = pin.build.dockerfile
            text = upstream.store.read(dockerfile.sha256, dockerfile.path).decode()
            yield from _undeclared(keys, pin.build.args, text, dockerfile.path)
    for path in lock.remove_paths:
        if base.view.get(base.view.resolve(path, follow_last=False)):
            continue
        if re.search(r"[*?]", path):
            yield _Slip(
                ["remove-paths"], f"`remove-paths` takes no pattern such as {path}", "name each, or their folder"
            )
        upstream.workspace.progress.warn(f"`remove-paths` names {path}, which the base does not have")


def _in_env(target: Target, lock: Lock, base: LockedBase) -> Iterator[_Slip]:
    given = given_to_env(lock, base.config.env)
    yield from _unreadable(["env"], target.env, given)
    # An engine supplies a PATH only to an image that has none, so adding to nothing would lose /usr/bin.
    if "PATH" not in given and adds_to("PATH", target.env.get("PATH", "")):
        hint = f"write the usual folders in its place: {DEFAULT_PATH}"
        yield _Slip(["env", "PATH"], "PATH uses $PATH, which the base does not set", hint)


def _unreadable(keys: KeyPath, table: Mapping[str, str], given: Mapping[str, str]) -> Iterator[_Slip]:
    try:
        expand_in_order(table, given)
    except BadVariable as error:
        yield _Slip([*keys, error.variable], error.message, error.hint)


def _undeclared(keys: KeyPath, arguments: Mapping[str, str], dockerfile: str, path: str) -> Iterator[_Slip]:
    """BuildKit drops an argument that no ARG line names."""
    lines = (line.arguments for line in parse_dockerfile(dockerfile, path).instructions if line.keyword == "ARG")
    used = {word.partition("=")[0] for line in lines for word in line.split()}
    used |= {name for text in arguments.values() for name in names_in(text)}
    for name in arguments:
        if name not in used and not _NEEDS_NO_ARG.fullmatch(name):
            hint = f"add `ARG {name}` to a Dockerfile of the component's own, or take it out of `build-args`"
            yield _Slip([*keys, name], f"{path} has no ARG {name}, so its build would never see that value", hint)
