"""Refusing settings of a target that would silently come to nothing.

These are the ones that only its base or its Dockerfiles can show.
"""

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


class _Mistake(NamedTuple):
    """A setting that would have no effect, and its place in the target."""

    keys: KeyPath
    message: str
    hint: str | None


def refuse_unused_settings(
    upstream: Upstream,
    project: Project,
    target: Target,
    lock: Lock,
    base: LockedBase,
) -> None:
    """Refuse the first setting that would have no effect.

    Removing what the base lacks only warns.
    """
    _refuse_first(project, lock, _mistakes(upstream, target, lock, base))


def refuse_unknown_names(project: Project, target: Target, lock: Lock, base: LockedBase) -> None:
    """Check `[env]` alone.

    A fresh lock with no `env-order` would read an unknown name as nothing.
    """
    _refuse_first(project, lock, _in_env(target, lock, base))


def _refuse_first(project: Project, lock: Lock, mistakes: Iterator[_Mistake]) -> None:
    first = next(mistakes, None)
    if first:
        where = locate_in_target(project.target_path(lock.target), first.keys)
        raise BadInput(f"{where}: {first.message}", hint=first.hint)


def _mistakes(
    upstream: Upstream,
    target: Target,
    lock: Lock,
    base: LockedBase,
) -> Iterator[_Mistake]:
    yield from _in_env(target, lock, base)
    yield from _in_build_args(upstream, lock, base)
    yield from _in_remove_paths(upstream, lock, base)


def _in_build_args(upstream: Upstream, lock: Lock, base: LockedBase) -> Iterator[_Mistake]:
    for name, pin in lock.components.items():
        if not (pin.build and pin.build.args):
            continue
        keys = ["components", name, "build-args"]
        given = {**base.config.env, **given_to_build(lock, name, jobs=1)}
        yield from _unreadable(keys, pin.build.args, given)
        dockerfile = pin.build.dockerfile
        text = upstream.store.read(dockerfile.sha256, dockerfile.path).decode()
        yield from _undeclared(keys, pin.build.args, text, dockerfile.path)


def _in_remove_paths(upstream: Upstream, lock: Lock, base: LockedBase) -> Iterator[_Mistake]:
    for path in lock.remove_paths:
        if base.view.get(base.view.resolve(path, follow_last=False)):
            continue
        if re.search(r"[*?]", path):
            message = f"`remove-paths` takes no pattern such as {path}"
            yield _Mistake(["remove-paths"], message, "name each, or their folder")
        upstream.workspace.progress.warn(f"`remove-paths` names {path}, which the base does not have")


def _in_env(target: Target, lock: Lock, base: LockedBase) -> Iterator[_Mistake]:
    given = given_to_env(lock, base.config.env)
    yield from _unreadable(["env"], target.env, given)
    # An engine supplies a PATH only to an image that has none,
    # so adding to nothing would lose /usr/bin.
    if "PATH" not in given and adds_to("PATH", target.env.get("PATH", "")):
        hint = f"write the usual folders in its place: {DEFAULT_PATH}"
        yield _Mistake(["env", "PATH"], "PATH uses $PATH, which the base does not set", hint)


def _unreadable(
    keys: KeyPath,
    table: Mapping[str, str],
    given: Mapping[str, str],
) -> Iterator[_Mistake]:
    """Yield the first variable of the table whose value cannot be expanded."""
    try:
        expand_in_order(table, given)
    except BadVariable as error:
        yield _Mistake([*keys, error.variable], error.message, error.hint)


def _undeclared(
    keys: KeyPath,
    arguments: Mapping[str, str],
    dockerfile: str,
    path: str,
) -> Iterator[_Mistake]:
    """Yield the build arguments that BuildKit would drop, because no ARG line names them."""
    used: set[str] = set()
    for instruction in parse_dockerfile(dockerfile, path).instructions:
        if instruction.keyword == "ARG":
            used.update(word.partition("=")[0] for word in instruction.arguments.split())
    for value in arguments.values():
        used.update(names_in(value))  # One argument may serve only to make up another.
    for name in arguments:
        if name not in used and not _NEEDS_NO_ARG.fullmatch(name):
            hint = f"add `ARG {name}` to a Dockerfile of the component's own, or take it out of `build-args`"
            yield _Mistake([*keys, name], f"{path} has no ARG {name}, so its build would never see that value", hint)
