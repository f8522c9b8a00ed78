"""`lock` finishes what a real `git merge` leaves in a lock."""

import pytest
import tomli_w

from tests.support.engine import docker
from tests.support.git import Repo
from tests.support.projects import errors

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


def test_markers_that_were_added_are_refused_and_the_hint_brings_the_sides_back(tiny, branches):
    branches.commit()
    tiny.wheel("second", "2.0")
    branches.fork()
    branches.commit(second="==2.0")
    branches.back()
    branches.commit(first="<2")
    branches.merge()
    branches.repo.git("add", "--all")
    command = tiny("lock", expect=2).stderr.split("`")[3]
    branches.repo.git(*command.split()[1:])
    tiny("lock")
    assert tiny.versions() == {"first": "1.0", "second": "2.0", "shared": "1.0"}


def test_a_revert_takes_a_dependency_back(tiny, branches):
    branches.commit()
    tiny.wheel("shared", "2.0")
    tiny.wheel("zzz", "1.0")
    branches.commit("--update", "shared")
    update = branches.repo.head
    branches.commit(packages='"zzz"')
    with pytest.raises(Exception, match="exit status 1"):
        branches.repo.git("revert", "--no-edit", update)
    tiny("lock")
    assert tiny.versions() == {"first": "1.0", "second": "1.0", "shared": "1.0", "zzz": "1.0"}


class GitBranches(Branches):
    """Its target has one component, from a repository whose branch `release` stays where it began."""

    def __init__(self, tiny):
        tiny.write({"dockerfiles/lib.Dockerfile": "FROM scratch\nCOPY --from=src . /rootfs/opt/lib\n"})
        self.upstream = tiny.repo("lib", {"data": "one"})
        self.upstream.git("branch", "release")
        self.first = self.upstream.head
        super().__init__(tiny)

    def commit(self, *options, ref="main", more=""):
        self.tiny.target(f'[components.lib]\ngit = "{self.upstream.path}"\nref = "{ref}"\n{more}')
        self.tiny("lock", *options)
        self.repo.commit()


@pytest.fixture
def updated(tiny):
    """The other branch has moved the component, and upstream has gone on since."""
    branches = GitBranches(tiny)
    branches.commit()
    branches.fork()
    branches.second = branches.upstream.commit({"data": "two"})
    branches.commit("--update")
    branches.upstream.commit({"data": "three"})
    branches.back()
    return branches


def test_a_commit_is_not_put_under_the_other_sides_ref(tiny, updated):
    updated.commit(ref="release")
    updated.merge()
    tiny("lock")
    pin = tiny.lock()["components"]["lib"]["git"]
    assert (pin["ref"], pin["commit"]) == ("release", updated.first)


def test_a_new_input_goes_with_the_other_sides_commit(tiny, updated):
    extra = tiny.repo("extra", {"data": "one"})
    pinned = extra.head
    updated.commit(more=f'inputs.extra = {{git = "{extra.path}"}}')
    extra.commit({"data": "two"})
    updated.merge()
    tiny("lock")
    pin = tiny.lock()["components"]["lib"]
    assert (pin["git"]["commit"], pin["build"]["inputs"]["extra"]["git"]["commit"]) == (updated.second, pinned)


@pytest.fixture
def clashing(tiny, branches):
    """Two branches whose changes of the lock lie on other lines, and do not fit together."""
    branches.commit()
    tiny.wheel("first", "2.0", requires=["shared<2"])
    tiny.wheel("shared", "2.0")
    branches.fork()
    branches.commit("--update", "shared")
    branches.back()
    branches.commit(first="==2.0")
    return branches


def test_git_cannot_join_pins_that_were_never_resolved_together(tiny, clashing):
    clashing.merge()
    tiny("lock")
    assert tiny.versions() == {"first": "2.0", "second": "1.0", "shared": "1.0"}


def test_a_merge_that_was_settled_without_lock_is_stale(tiny, clashing):
    clashing.repo.git("merge", "--strategy-option=ours", "--no-edit", "theirs")
    assert tiny.versions()["shared"] == "2.0"
    assert "merged or edited by hand" in tiny("lock", "--check", expect=1).stdout
    tiny.build("--locked", expect=1)
    tiny("lock")
    assert tiny.versions()["shared"] == "1.0"
    assert tiny.build("--locked")["ok"]


def test_such_a_merge_of_locks_with_no_digest_fails_verify(tiny, clashing):
    clashing.repo.git("merge", "--strategy-option=ours", "--no-edit", "theirs")
    tiny.lock_path().write_text(tomli_w.dumps(tiny.lock()))
    [finding] = errors(tiny.build(expect=1)["verdict"])
    assert (finding["component"], finding["expected"], finding["found"]) == ("first", "shared<2", "2.0")
    tiny(*finding["hint"].split("`")[1].split()[1:])
    assert tiny.build("--locked")["ok"]


def test_a_settled_merge_whose_pins_fit_is_only_written_again(tiny, branches):
    branches.commit(first="", second="")
    for name in ("first", "second"):
        tiny.wheel(name, "2.0", requires=["shared"])
    branches.fork()
    branches.commit("--update", "second", first="", second="")
    branches.back()
    branches.commit("--update", "first", first="", second="")
    branches.repo.git("merge", "--strategy-option=ours", "--no-edit", "theirs")
    assert "commit this lock" in tiny("lock").stdout
    assert tiny.versions() == {"first": "2.0", "second": "2.0", "shared": "1.0"}
    tiny("lock", "--check")


def test_a_pin_that_one_side_moved_is_kept_though_the_other_changed_the_next_line(tiny):
    for name in ("first", "second", "shared"):
        tiny.wheel(name, "1.0", requires=["shared"] * (name == "first"))
    branches = Branches(tiny)
    branches.commit(first="", second="")
    tiny.wheel("first", "2.0")
    tiny.wheel("second", "2.0", requires=["shared"])
    branches.fork()
    branches.commit("--update", "second", first="", second="")
    branches.back()
    branches.commit("--update", "first", first="", second="")
    tiny.wheel("second", "3.0")
    branches.merge()
    tiny("lock")
    assert tiny.versions() == {"first": "2.0", "second": "2.0", "shared": "1.0"}


def test_a_wheel_that_the_other_sides_new_base_has_is_dropped(tiny, tiny_base, branches, unique_name):
    tiny.base = unique_name("moving")
    docker("tag", tiny_base(("one", "1.0")), tiny.base)
    branches.commit(second="")
    tiny.wheel("torch", "1.0")
    tiny.wheel("second", "2.0", requires=["torch"])
    branches.fork()
    branches.commit("--update", "second", second="")
    branches.back()
    docker("tag", tiny_base(("torch", "2.0+rocm")), tiny.base)
    branches.commit("--update", "base", second="")
    branches.merge()
    tiny("lock")
    assert tiny.versions() == {"first": "1.0", "second": "2.0", "shared": "1.0"}
    assert tiny.build("--locked")["ok"]


@pytest.mark.parametrize("added", [[], ["libnuma1"]])
def test_apt_is_asked_again_only_if_a_side_changed_the_system_packages(real, added):
    branches = Branches(real)

    def commit(apt, unset, variables):
        real.target(
            f"apt = {apt}\nunset-env = {unset}\n\n# Keeps git from seeing two edits as one.\n[env]\n{variables}"
        )
        real("lock")
        branches.repo.commit()

    commit(["tree"], [], "")
    branches.fork()
    commit(["tree"], [], 'A = "1"')
    branches.back()
    commit(["tree", *added], ["PATH"], "")
    branches.merge()
    offline = real("lock", "--offline", expect=3 * bool(added))
    assert ("system packages" in offline.stderr) == bool(added)
    real("lock")
    assert [deb["name"] for deb in real.lock()["debs"]] == [*added, "tree"]


def test_a_finding_names_the_component_and_markers_that_uv_leaves_out_raise_none(tiny):
    undecided = ['absent; extra == ""', 'absent; platform_release != ""', 'shared; platform_version ~= "x"']
    tiny.wheel("first", "1.0", requires=["shared", *undecided])
    tiny.wheel("shared", "1.0")
    tiny.target('components.engine = {wheel = "first"}')
    assert tiny.build()["ok"]
    tiny.lock_path().write_text(tomli_w.dumps(tiny.lock() | {"packages": []}))
    [finding] = errors(tiny.build(expect=1)["verdict"])
    assert (finding["component"], finding["expected"]) == ("engine", "shared")
    assert "--update engine" in finding["hint"]
