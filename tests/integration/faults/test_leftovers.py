"""What earlier commands leave behind: partial files, the tags of old bases, and cells that never passed."""

import os
import subprocess
import sys

import pytest

from imagebuilder.common.files import atomic_file, write_atomically
from tests.integration.faults.aftermath import results_of
from tests.support.engine import docker, has_image

KILLED_WRITER = """
import os, pathlib, sys
from imagebuilder.common.files import atomic_file
with atomic_file(pathlib.Path(sys.argv[1])) as file:
    file.write(b"half")
    file.flush()
    os.kill(os.getpid(), 9)
"""


def test_a_killed_writer_leaves_the_old_file_whole(tmp_path):
    lock = tmp_path / "app.lock"
    lock.write_text("old")
    assert subprocess.run([sys.executable, "-c", KILLED_WRITER, lock]).returncode == -9
    (partial,) = tmp_path.glob(".app.lock.*.partial")
    assert (lock.read_text(), partial.read_text()) == ("old", "half")
    write_atomically(lock, "new")
    assert (lock.read_text(), set(tmp_path.iterdir())) == ("new", {lock, partial})


def test_an_interrupted_writer_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), atomic_file(tmp_path / "app.lock") as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert os.listdir(tmp_path) == []


def test_two_writers_of_one_file_do_not_disturb_each_other(tmp_path):
    with atomic_file(tmp_path / "app.lock") as slow:
        write_atomically(tmp_path / "app.lock", "before its first byte")
        slow.write(b"slow")
        slow.flush()
        write_atomically(tmp_path / "app.lock", "after it")
    assert (tmp_path / "app.lock").read_text() == "slow"


def build_on_each(tiny, bases):
    """Returns the tags that the builds gave the bases. Only the last base's lock is still in a file."""
    tiny.write({"dockerfiles/lib.Dockerfile": "FROM scratch\nCOPY --from=src data /rootfs/opt/\n"})
    component = f'[components.lib]\ngit = "{tiny.repo("lib", {"data": "x"}).path}"'
    tags = []
    for base in bases:
        tiny.target(component, base=base)
        tiny.build()
        tags.append(f"localhost/imagebuilder/base:{tiny.lock()['base']['id'][7:]}")
    return tags


def test_prune_keeps_the_only_copy_of_a_base(tiny, tiny_base):
    tags = build_on_each(tiny, [tiny.base, tiny_base()])
    docker("rmi", tiny.base)
    at_once = ("prune", "--json", "--keep-replaced", "0")
    for options in (["--dry-run"], []):
        pruned = tiny(*at_once, *options)
        assert pruned.json["untagged"] == [] and f"docker rmi {tags[0]}" in pruned.stderr
    # With another name, the base outlives ours.
    docker("tag", tags[0], tiny.base)
    assert tiny(*at_once).json["untagged"] == tags[:1]
    assert has_image(tiny.base) and not has_image(tags[0])
    docker("rmi", tags[1])


def test_prune_removes_the_tag_of_a_base_that_no_lock_in_use_has(tiny, tiny_base, registry):
    pushed = f"{registry}/{tiny.base}"
    docker("tag", tiny.base, pushed)
    docker("push", pushed)
    tags = build_on_each(tiny, [pushed, tiny_base()])
    at_once = ("prune", "--json", "--keep-replaced", "0")
    assert tiny("prune", "--json").json["untagged"] == [], "the replaced lock is still in use"
    assert tiny(*at_once, "--dry-run").json["untagged"] == tags[:1]
    # A container that uses a base keeps its last name from going, and the next prune tries again.
    container = docker("create", tags[0], "-")
    docker("rmi", tiny.base, pushed)
    assert "stays for now" in tiny(*at_once).stderr and has_image(tags[0])
    docker("rm", container)
    assert tiny(*at_once).json["untagged"] == tags[:1]
    assert [has_image(tag) for tag in tags] == [False, True]
    docker("rmi", tags[1])


def test_resuming_after_a_failed_cell_has_left_the_recipe(world):
    run = [*world.prepare("run"), "--resume"]
    world.set_steps(benchmark="cat /opt/data; test ${{ n }} = 1")
    world(*run, expect=1)
    for narrowed in (["--only", "n-1"], ["--set", "n=1"]):
        assert "have still not passed: n-2" in world(*run, *narrowed, expect=1).stderr
    recipe = world.root / "recipes/bench.yaml"
    recipe.write_text(recipe.read_text().replace("[1, 2]", "[1]"))
    assert "no longer has n-2" in world(*run).stderr
    (result,) = results_of(world)
    assert (result.status, [cell.name for cell in result.cells]) == ("passed", ["n-1"])
    assert [cell["name"] for part in result.expanded_recipe["deployments"] for cell in part["cells"]] == ["n-1"]
    assert (world.root / "results/bench" / result.run_id / "cells/n-2/benchmark.log").exists()
