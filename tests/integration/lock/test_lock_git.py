import shutil

import pytest

from tests.support.packages import source_files

FILES_ONLY = "FROM scratch\nCOPY --from=src . /rootfs/opt/lib\n"


@pytest.fixture
def repo(tiny):
    tiny.write({"dockerfiles/lib.Dockerfile": FILES_ONLY})
    return tiny.repo("lib", {"data": "one"})


def follow(tiny, repo, ref, more=""):
    tiny.target(f'[components.lib]\ngit = "{repo.path}"\nref = "{ref}"\n{more}')


def pinned(tiny):
    return tiny.lock()["components"]["lib"]["git"]


def test_every_kind_of_ref_becomes_its_full_commit(tiny, repo):
    commits = {}
    for name in ("light", "annotated", "1e3", "pull", "short", "upper"):
        commits[name] = repo.commit({"data": name})
        if name in ("light", "annotated", "1e3"):
            repo.tag(name, annotated=name == "annotated")
    tip = repo.commit()
    repo.git("update-ref", "refs/pull/7/head", commits["pull"])
    refs = {name: commits[name] for name in ("light", "annotated", "1e3")} | {
        "main": tip,
        "refs/pull/7/head": commits["pull"],
        commits["short"][:8]: commits["short"],
        commits["upper"].upper(): commits["upper"],
        repo.git("rev-parse", "annotated"): commits["annotated"],
    }
    tables = [
        f'[components.c{n}]\ngit = "{repo.path}"\nref = "{ref}"\ndockerfile = "lib"\n' for n, ref in enumerate(refs)
    ]
    tiny.target("".join(tables))
    tiny("lock")
    assert [pin["git"]["commit"] for pin in tiny.lock()["components"].values()] == list(refs.values())


def test_locking_twice_gives_the_same_bytes_and_only_update_moves_a_branch(tiny, repo):
    follow(tiny, repo, "main")
    tiny("lock")
    first = tiny.lock_path().read_bytes()
    tiny.lock_path().unlink()
    shutil.rmtree(tiny.store)
    tiny("lock")
    assert tiny.lock_path().read_bytes() == first

    old, new = repo.head, repo.commit({"data": "two"})
    follow(tiny, repo, "main", '[env]\nA = "b"\n')
    tiny("lock")
    assert pinned(tiny)["commit"] == old
    assert f"{old[:12]}) → ({new[:12]}" in tiny("lock", tiny.name, "--update", "lib").stdout
    assert pinned(tiny)["commit"] == new


def test_a_moved_tag_is_reported_with_both_commits_and_the_pin_stays(tiny, repo):
    repo.tag("v1", annotated=True)
    follow(tiny, repo, "v1")
    tiny("lock")
    before, old, new = tiny.lock_path().read_bytes(), repo.head, repo.commit({"data": "two"})
    repo.tag("v1", annotated=True)
    warning = tiny("lock").stderr
    assert "has moved" in warning and old in warning and new in warning
    assert tiny.lock_path().read_bytes() == before
    shutil.rmtree(tiny.store)
    assert tiny.build()["verdict"]["components"][0]["commit"] == old
    tiny("lock", "--update")
    assert pinned(tiny)["commit"] == new


def test_a_force_pushed_commit_is_fetched_by_id_and_never_replaced_by_the_tip(tiny, repo):
    first, dropped = repo.head, repo.commit({"data": "two"})
    follow(tiny, repo, "main")
    tiny("lock")
    repo.git("reset", "--hard", first)
    repo.commit({"data": "rewritten"})
    shutil.rmtree(tiny.store)
    tiny("fetch")

    repo.drop_unreachable()
    tiny("fetch")  # the store still has it
    shutil.rmtree(tiny.store)
    failure = tiny("build", tiny.name, expect=3).stderr
    assert dropped in failure and str(repo.path) in failure and "gone" in failure


def test_submodules_are_pinned_through_relative_urls_and_can_be_chosen(tiny, repo):
    inner, outer, unwanted = (tiny.repo(name, {"name": name}) for name in ("inner", "outer", "unwanted"))
    outer.add_submodule("../inner", "deep")
    repo.add_submodule("../outer", "third party/outer")
    repo.add_submodule("../unwanted", "unwanted")
    pins = [("third party/outer", outer.head), ("third party/outer/deep", inner.head)]
    outer.commit({"name": "later"})
    shutil.rmtree(unwanted.path)
    follow(tiny, repo, "main", 'submodules = ["third party/outer"]')
    tiny("lock")
    assert [(s["path"], s["commit"]) for s in pinned(tiny)["submodules"]] == pins
    follow(tiny, repo, "main", 'submodules = ["nowhere"]')
    assert "no submodule at 'nowhere'" in tiny("lock", expect=2).stderr


def test_refs_that_name_nothing_or_two_things_are_refused(tiny, repo):
    follow(tiny, repo, "mian")
    assert "did you mean 'main'" in tiny("lock", expect=2).stderr
    repo.tag("both")
    repo.commit()
    repo.git("branch", "both")
    follow(tiny, repo, "both")
    assert "both a tag and a branch" in tiny("lock", expect=2).stderr
    assert not tiny.lock_path().exists()


def test_a_commit_left_behind_by_an_edit_of_the_ref_is_refused(tiny, repo):
    old = repo.head
    repo.tag("v1")
    new = repo.commit()
    repo.tag("v2")
    follow(tiny, repo, "v1", f'commit = "{old}"')
    tiny("lock")
    follow(tiny, repo, "v2", f'commit = "{old}"')
    assert new in tiny("lock", expect=1).stderr


def test_follow_takes_the_newest_release_tag_on_update(tiny, repo):
    for tag in ("v0.9", "v0.10", "v0.11rc1", "v0.12-rocm"):
        repo.commit()
        repo.tag(tag)
    follow(tiny, repo, "v0.9", 'follow = "v*"')
    tiny("lock")
    assert pinned(tiny)["ref"] == "v0.9"
    tiny("lock", "--update")
    assert (pinned(tiny)["ref"], pinned(tiny)["commit"]) == ("v0.10", repo.git("rev-parse", "v0.10"))


def test_what_is_out_of_reach_is_pending_only_on_request_and_is_completed_later(tiny, repo):
    other = tiny.repo("other", {"data": "one"})
    away = repo.path.rename(repo.path.with_name("away"))
    follow(tiny, repo, "main", f'[components.other]\ngit = "{other.path}"\ndockerfile = "lib"')
    said = tiny("lock", expect=3).stderr
    assert "check the address" in said and "IMAGEBUILDER_MIRRORS" in said
    assert not tiny.lock_path().exists()
    tiny("lock", "--allow-pending")
    assert "commit" not in pinned(tiny)
    check = tiny("lock", "--check", "--json").json["targets"][0]
    assert check["state"] == "pending" and "the source of lib" in check["pending"]
    assert "pending" in tiny("build", tiny.name, "--locked", expect=1).stderr
    assert "pending" in tiny("verify", tiny.name, expect=1).stderr

    kept = other.head
    other.commit()
    away.rename(repo.path)
    assert "commit this lock" in tiny("fetch").stderr
    assert pinned(tiny)["commit"] == repo.head
    assert tiny.lock()["components"]["other"]["git"]["commit"] == kept
    assert tiny("lock", "--check", "--json").json["targets"][0]["state"] == "fresh"


def test_a_mirror_redirects_sources_and_leaves_no_trace_in_the_lock(tiny, repo):
    tiny.target('[components.lib]\ngit = "http://127.0.0.1:1/team/lib"')
    tiny("lock", env={"IMAGEBUILDER_MIRRORS": f"http://127.0.0.1:1/team/={repo.path.parent}/"})
    assert pinned(tiny)["url"] == "http://127.0.0.1:1/team/lib" and pinned(tiny)["commit"] == repo.head
    assert str(repo.path.parent) not in tiny.lock_path().read_text()


def test_locking_runs_no_code_of_the_source(tiny, tmp_path):
    witness = tmp_path / "ran"
    setup = f"open({str(witness)!r}, 'w')\nsetup(name='Tool', version='2.0', install_requires=['dep'])"
    repo = tiny.repo("tool", {"setup.py": setup})
    for name in ("dep", "setuptools", "wheel", "pip"):
        tiny.wheel(name, "1.0")
    tiny.target(f'[components.thing]\ngit = "{repo.path}"')
    tiny("lock")
    assert tiny.versions() == {"thing": "2.0", "dep": "1.0"}
    assert tiny.lock()["components"]["thing"]["distribution"] == "tool"
    assert not witness.exists()


def test_what_does_and_does_not_make_a_lock_stale(tiny):
    repo = tiny.repo("tool", source_files("tool", "1.0"))
    tiny.wheel("pip", "1.0")
    tiny.write({"dockerfiles/tool.Dockerfile": FILES_ONLY})
    tiny.target(f'[components.tool]\ngit = "{repo.path}"\n')
    tiny("lock")
    harmless = 'imports = ["tool"]\nhold = "why"\n[nightly]\nsmoke = "x"\n[[waivers]]\ncheck = "gpu-code"\nreason = "r"'
    tiny.target(f'# a comment\n[components.Tool]\ngit = "{repo.path}"  \n{harmless}', hardware="CPU")
    for path in ("dockerfiles/tool.Dockerfile", f"locks/{tiny.name}.toml", f"locks/{tiny.name}.lock"):
        tiny.write({path: (tiny.root / path).read_text().replace("\n", "\r\n").encode("utf-16")})
    assert "fresh" in tiny("lock", "--check").stdout

    tiny.write({"dockerfiles/tool.Dockerfile": FILES_ONLY + "COPY --from=src . /rootfs/more\n"})
    assert "dockerfiles/tool.Dockerfile, which builds tool, has changed" in tiny("lock", "--check", expect=1).stdout
    for command in (["build", tiny.name, "--locked"], ["verify", tiny.name], ["exec", tiny.name, "--", "true"]):
        assert "dockerfiles/tool.Dockerfile" in tiny(*command, expect=1).stderr
