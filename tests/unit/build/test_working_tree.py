"""Which of a component's patches a working tree is given."""

import contextlib

import pytest

from imagebuilder.build.compile.working_tree import WorkingTree
from imagebuilder.common.errors import Refused
from imagebuilder.model.lock import ProjectFile
from imagebuilder.store.store import Store
from tests.support.git import Repo
from tests.support.packages import write_files

PATCH = b"--- a/f\n+++ b/f\n@@ -1,3 +1,4 @@\n one\n two\n+added\n three\n"


def built(tmp_path, commits, now, patch=PATCH):
    repo = Repo(tmp_path / "repo")
    for text in commits:
        repo.commit({"f": text.replace(" ", "\n") + "\n"})
    write_files(repo.path, {"f": now.replace(" ", "\n") + "\n"})
    tree, copy = WorkingTree(repo.path), tmp_path / "copy"
    tree.copy_to(copy)
    with contextlib.closing(Store(tmp_path / "store")) as store:
        tree.add_patches(store, "x", [ProjectFile("p.patch", store.add(patch))], copy)
    return " ".join((copy / "f").read_text().split())


@pytest.mark.parametrize(
    ("commits", "now", "expected"),
    [
        (["one two three"], "one two three", "one two added three"),
        (["one two three"], "one two added three", "one two added three"),
        (["one two three"], "one TWO added three", "one TWO added three"),
        (["one two added three", "one two ADDED three"], "one two ADDED three", "one two ADDED three"),
    ],
)
def test_a_patch_is_applied_once_however_the_tree_came_by_it(tmp_path, commits, now, expected):
    assert built(tmp_path, commits, now) == expected


def test_a_patch_that_the_tree_neither_has_nor_takes_stops_the_build(tmp_path):
    with pytest.raises(Refused, match="does not apply"):
        built(tmp_path, ["one two three"], "other")
    removal = PATCH.replace(b"+added", b"-added").replace(b"-1,3 +1,4", b"-1,4 +1,3")
    with pytest.raises(Refused, match="does not apply"):
        built(tmp_path / "again", ["one TWO added three"], "one TWO added three", removal)
