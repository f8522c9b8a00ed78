import shutil

import pytest

from tests.support.engine import docker
from tests.support.packages import make_wheel

BUILD = "FROM base\nRUN --mount=from=src,target=/src test ! -e /src/broken && mkdir -p /rootfs/opt && cp /src/value /rootfs/opt/{name}\n"
COPY = "FROM scratch\nCOPY --from=src value /rootfs/opt/{name}\n"


def track(project, names, dockerfile=COPY, more=""):
    repos = {name: project.repo(name, {"value": "good"}) for name in names}
    project.write({f"dockerfiles/{name}.Dockerfile": dockerfile.format(name=name) for name in names})
    project.target(more + "".join(f'[components.{name}]\ngit = "{repo.path}"\n' for name, repo in repos.items()))
    project("lock")
    shutil.copy(project.lock_path(), project.root / "good.lock")
    return repos


def bisect(project, *judge, expect=0):
    project("lock", "--update")
    return project(
        "bisect", project.name, "--json", "--good", "good.lock", "--bad", project.lock_path(), *judge, expect=expect
    )


def test_one_bad_commit_among_64_with_three_components_moved_takes_at_most_12_builds(real):
    repos = track(real, ["aiter", "mori", "vllm"])
    repos["aiter"].commit()
    repos["mori"].commit()
    commits = [
        repos["vllm"].commit({"value": f"{'bad' if number >= 41 else 'good'} {number}"}, f"Step {number}")
        for number in range(64)
    ]
    judge = ["--", "grep", "good", "/opt/vllm"]
    found = bisect(real, *judge).json
    assert (found["changes"], found["commits"]) == (["vllm"], [{"id": commits[41], "subject": "Step 41"}])
    assert found["builds"] <= 12

    # Resuming: what was answered is not built again.
    (folder,) = (real.root / ".imagebuilder/bisect").iterdir()
    max(folder.glob("*.json"), key=lambda path: path.stat().st_mtime_ns).unlink()
    again = bisect(real, *judge)
    assert (again.json["builds"], again.json["commits"]) == (1, found["commits"]) and "building" not in again.stderr


def test_commits_that_do_not_build_are_skipped_unless_building_is_the_question(real):
    repo = track(real, ["vllm"], BUILD)["vllm"]
    unbuildable = repo.commit({"broken": ""})
    real("lock", "--update")
    assert bisect(real).json["commits"][0]["id"] == unbuildable

    (repo.path / "broken").unlink()
    hidden = repo.commit({"value": "bad"})
    outcome = bisect(real, "--", "grep", "good", "/opt/vllm", expect=1).json
    assert [commit["id"] for commit in outcome["commits"]] == [unbuildable, hidden] and not outcome["found"]
    assert "skip" in [step["answer"] for step in outcome["steps"]]


def test_a_required_signature_is_not_asked_of_the_images_that_bisect_builds(real):
    bad = track(real, ["vllm"])["vllm"].commit({"value": "bad"})
    real.env |= {"IMAGEBUILDER_VERIFY_KEY": "env://TEAM_KEY", "TEAM_KEY": "never read: no image is in a registry"}
    assert bisect(real, "--", "grep", "good", "/opt/vllm").json["commits"][0]["id"] == bad
    real.write({"recipes/smoke.yaml": f"target: {real.name}\nbenchmark:\n  command: ['true']\n"})
    real.target('[nightly]\nsmoke = "smoke"')
    assert real("nightly", "--json").json["targets"][0]["status"] == "promoted"
    assert "[signature]" in real("run", "smoke", expect=1).stderr


def test_two_changes_that_fail_only_together_are_not_blamed_on_one(real):
    for repo in track(real, ["one", "two"]).values():
        repo.commit({"value": "new"})
    outcome = bisect(real, "--", "grep", "good", "/opt/one", "/opt/two", expect=1).json
    assert outcome["changes"] == ["one", "two"] and "no single change explains" in outcome["summary"]
    assert "does not fail" in bisect(real, expect=1).stderr


@pytest.mark.parametrize("culprit", ["base", "dependencies"])
def test_the_base_or_a_dependency_is_blamed_with_its_package_diff(tiny, tiny_base, culprit):
    tiny.base = tiny_base(("numpy", "1.0", {"numpy/__init__.py": ""}))
    tiny.wheel("dep", "1.0")
    tiny.wheel("pkg", "1.0", requires=["dep"])
    track(tiny, [], more='[components.pkg]\nwheel = "pkg"\n')
    tiny.wheel("pkg", "2.0", requires=["dep"])
    if culprit == "base":
        docker(
            "tag", tiny_base(("numpy", "2.0"), platform="linux/amd64", env={"HF_TOKEN": "hf_" + "a1B2" * 9}), tiny.base
        )
    else:
        make_wheel(tiny.index.folder, "dep", "2.0", files={"pkg/__init__.py": "a second owner"})
    found = bisect(tiny).json
    assert found["changes"] == [culprit]
    assert any(("numpy" if culprit == "base" else "dep") in line and "2.0" in line for line in found["details"])


def test_a_fault_that_only_a_mix_of_the_locks_has_is_not_taken_for_the_bad_locks(tiny):
    """A file moves from `two` to `one`, so the new `one` clashes with the old `two`. The real fault is in `zed`."""
    for name, files in (("one", {}), ("two", {"moved.py": "two"}), ("zed", {})):
        tiny.wheel(name, "1.0", files={f"{name}/__init__.py": "", **files})
    track(tiny, [], more="".join(f'[components.{name}]\nwheel = "{name}"\n' for name in ("one", "two", "zed")))
    for name, files in (("one", {"moved.py": "one"}), ("two", {}), ("zed", {"two/__init__.py": "a second owner"})):
        tiny.wheel(name, "2.0", files={f"{name}/__init__.py": "", **files})
    assert bisect(tiny).json["changes"] == ["zed"]


def test_a_commit_to_which_a_refreshed_patch_does_not_apply_is_not_blamed(tiny):
    def patch(line):
        return {"fix.patch": f"--- a/value\n+++ b/value\n@@ -1 +1 @@\n-{line}\n+patched\n"}

    repo = tiny.repo("vllm", {"value": "old\n", "needed": ""})
    tiny.write({"dockerfiles/vllm.Dockerfile": "FROM scratch\nCOPY --from=src needed /rootfs/opt/\n", **patch("old")})
    tiny.target(f'[components.vllm]\ngit = "{repo.path}"\npatches = ["fix.patch"]')
    tiny("lock")
    shutil.copy(tiny.lock_path(), tiny.root / "good.lock")
    repo.commit()
    repo.commit({"value": "new\n"})
    (repo.path / "needed").unlink()
    culprit = repo.commit()
    tiny.write(patch("new"))
    assert [commit["id"] for commit in bisect(tiny).json["commits"]] == [culprit]
