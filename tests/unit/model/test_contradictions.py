"""A released lock, with one thing changed in it as a merge might."""

from pathlib import Path

import pytest

from imagebuilder.model.freshness import freshness
from imagebuilder.model.lock import DebPin, GitPin, ProjectFile, SourcePin, SubmodulePin
from imagebuilder.model.project import Project
from imagebuilder.model.target import Dependency, Source, source_checksum, target_checksum

PROJECT = Project(Path(__file__).parent.parent / "formats/format-1")
COMMIT, OTHER = "b1f14d6c1a295ac0be96e0cfb8d2b4a3594d808b", "c" * 40
HASH, OTHER_HASH = "sha256:e0733874a0a976d70336accd9d215c0227780865340425cf6fa0de0968a844f3", "sha256:" + "d" * 64


def stated():
    """The sample's target and lock, with more said in both."""
    target, lock = PROJECT.target("sample"), PROJECT.lock("sample")
    lib, pin = target.components["lib"], lock.components["lib"]
    lib.commit, lib.submodules = COMMIT, False
    lib.version = pin.version = "1.0"
    lib.inputs = {"extra": Source(git="../extra", ref=COMMIT[:8])}
    git = GitPin(url="../extra", ref=COMMIT[:8], ref_kind="commit", commit=COMMIT)
    pin.build.inputs = {"extra": SourcePin(source_checksum=source_checksum(lib.inputs["extra"]), git=git)}
    target.components["replaced"].sha256 = HASH.removeprefix("sha256:")
    target.components["vllm"].commit = lock.components["vllm"].declared_commit = COMMIT
    target.dependencies, lock.unchecked_requirements = {"dep": Dependency(use="<2", reason="r")}, ["dep"]
    target.apt = lock.apt = ["zlib1g=1.2"]
    lock.debs = [DebPin("zlib1g", "1.2", "pool/z.deb", HASH)]
    for name, component in target.components.items():
        lock.components[name].source_checksum = source_checksum(component)
    lock.target_checksum = target_checksum(target)
    return target, lock


def test_a_lock_that_says_what_its_target_says_is_fresh():
    assert freshness(PROJECT, "sample", *stated()).state == "fresh"


@pytest.mark.parametrize(
    ("place", "value", "both"),
    [
        ("components.lib.git.commit", OTHER, (COMMIT, OTHER)),
        ("components.lib.git.ref", "next", ("main", "next")),
        ("components.lib.git.url", "../fork", ("../git/lib", "../fork")),
        ("components.lib.git.submodules", [SubmodulePin("third", "u", OTHER)], ("false", "third")),
        ("components.lib.version", "2.0", ("1.0", "2.0")),
        ("components.lib.build_only", True, ("false", "true")),
        ("components.lib.patches", [ProjectFile("a.patch", HASH)], ("none", "a.patch")),
        ("components.lib.build.args", {"NIC": "cx7"}, ("none", "cx7")),
        ("components.lib.build.network", "crates", ("none", "crates")),
        ("components.lib.build.subdir", "python", ("none", "python")),
        ("components.lib.build.inputs.extra.git.commit", OTHER, (COMMIT[:8], OTHER)),
        ("components.replaced.wheel.sha256", OTHER_HASH, (HASH, OTHER_HASH)),
        ("components.replaced.wheel.version", "1.0", ("==1.0+rocm7.2", "replaced 1.0")),
        ("components.replaced.wheel.filename", "replaced-3-py3-none-any.whl", ("==1.0+rocm7.2", "replaced-3-")),
        ("components.vllm.declared_commit", OTHER, (COMMIT, OTHER)),
        ("components", {}, ("lib, replaced, vllm", "none")),
        ("packages.0.version", "2.1", ("dep<2", "dep 2.1")),
        ("debs.0.version", "1.3", ("1.2", "1.3")),
        ("base.reference", "other:2", ("sample-base:1", "other:2")),
        ("hardware", "mi300x", ("mi355x", "mi300x")),
        ("platform", "linux/arm64", ("linux/amd64", "linux/arm64")),
        ("env.PATH", "/x", ("/opt/bin:${PATH}", "/x")),
        ("remove", ["torch"], ("none", "torch")),
        ("remove_paths", ["/opt"], ("none", "/opt")),
        ("unchecked_requirements", ["dep", "torch"], ("dep,", "dep, torch")),
    ],
)
def test_a_lock_that_says_otherwise_is_stale_and_both_are_named(place, value, both):
    target, lock = stated()
    *path, last = place.split(".")
    holder = lock
    for step in path:
        holder = (
            holder[int(step)] if step.isdigit() else holder[step] if isinstance(holder, dict) else getattr(holder, step)
        )
    if isinstance(holder, dict):
        holder[last] = value
    else:
        setattr(holder, last, value)
    sides = [line.partition(" and the lock has") for line in freshness(PROJECT, "sample", target, lock).stale]
    assert any(both[0] in ours and both[1] in theirs for ours, _, theirs in sides), sides
