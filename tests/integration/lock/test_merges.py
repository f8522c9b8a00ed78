"""`lock` finishes what a real `git merge` leaves in a lock."""

import pytest

from tests.support.git import Repo

TARGET = """
packages = [{packages}]

[components.first]
wheel = "first{first}"

# Keeps git from seeing two edits as one.
[components.second]
wheel = "second{second}"
"""


class Branches:
    def __init__(self, tiny):
        self.tiny = tiny
        self.repo = Repo(tiny.root / "locks/.repository")
        (self.repo.path / ".git").rename(tiny.root / ".git")
        self.repo.path = tiny.root

    def commit(self, *options, packages="", first="==1.0", second="==1.0"):
        self.tiny.target(TARGET.format(packages=packages, first=first, second=second))
        self.tiny("lock", *options)
        self.repo.commit()

    def fork(self):
        self.repo.git("switch", "--create", "theirs")

    def back(self):
        self.repo.git("switch", "main")

    def merge(self, style="merge"):
        with pytest.raises(Exception, match="exit status 1"):
            self.repo.git("-c", f"merge.conflictStyle={style}", "merge", "theirs")
        assert self.repo.git("diff", "--name-only", "--diff-filter=U") == f"locks/{self.tiny.name}.lock"


@pytest.fixture
def branches(tiny):
    for name in ("first", "second", "shared"):
        tiny.wheel(name, "1.0", requires=["shared"] * (name != "shared"))
    return Branches(tiny)


@pytest.mark.parametrize("style", ["merge", "diff3"])
def test_unrelated_pins_are_merged_and_nothing_else_moves(tiny, branches, style):
    branches.commit()
    for name in ("first", "second"):
        tiny.wheel(name, "2.0", requires=["shared", f"new-for-{name}"])
        tiny.wheel(f"new-for-{name}", "1.0")
    branches.fork()
    branches.commit(second="==2.0")
    branches.back()
    branches.commit(first="==2.0")
    for name in ("shared", "new-for-first", "new-for-second"):
        tiny.wheel(name, "9.0")
    branches.merge(style)
    assert f"`imagebuilder lock {tiny.name}` finishes the merge" in tiny("verify", expect=2).stderr
    assert "commit this lock" in tiny("lock").stdout
    expected = {"first": "2.0", "second": "2.0", "shared": "1.0", "new-for-first": "1.0", "new-for-second": "1.0"}
    assert tiny.versions() == expected
    assert tiny.build("--locked")["ok"]


def test_pins_that_cannot_stand_together_are_refused_and_the_file_stays(tiny, branches):
    branches.commit()
    tiny.wheel("first", "2.0", requires=["shared<2"])
    tiny.wheel("second", "2.0", requires=["shared>=2"])
    tiny.wheel("shared", "2.0")
    branches.fork()
    branches.commit(second="==2.0")
    branches.back()
    branches.commit(first="==2.0")
    branches.merge()
    conflicted = tiny.lock_path().read_bytes()
    assert "requirements conflict" in tiny("lock", expect=1).stderr
    assert tiny.lock_path().read_bytes() == conflicted


def test_one_pin_that_both_sides_moved_is_not_chosen_in_silence(tiny, branches):
    branches.commit(first="")
    branches.fork()
    tiny.wheel("first", "2.0")
    branches.commit("--update", first="")
    branches.back()
    tiny.wheel("first", "3.0")
    branches.commit("--update", first="")
    branches.merge()
    assert "pin first differently" in tiny("lock", expect=2).stderr
    tiny("lock", "--update", "first")
    assert tiny.versions()["first"] == "3.0"


def test_half_removed_markers_are_refused(tiny, branches):
    branches.commit()
    tiny.lock_path().write_text("<<<<<<< HEAD\n" + tiny.lock_path().read_text())
    assert "git checkout --ours" in tiny("lock", expect=2).stderr
