"""`nightly` and `bisect` with a recipe that has `compare`. The figures are planted, so nothing is timed."""

import json
import shutil

import pytest

from tests.support.bench import python
from tests.support.engine import docker

# `turn` counts the benchmarks of the test so far, by the names in a folder, which are no input.
REPORT = """
import json, os, random, sys
turn = len(os.listdir("/count"))
os.mkdir(f"/count/{turn}")
speed = float(open("/opt/engine").read())
noise = random.Random(turn).gauss(1, 0.01)
exec(sys.argv[1])
json.dump({"speed": speed}, open("/results/out.json", "w"))
"""


def plant(project, code="pass", **more):
    """Write the recipe. `code` runs in each benchmark, and may change `speed`."""
    recipe = {
        "target": project.name,
        "compare": {"metric": "speed", "better": "higher", "margin": "3%"},
        "mounts": [{"source": str(project.folder / "count"), "destination": "/count", "writable": True}],
        "benchmark": {"command": python(REPORT, code), "metrics": "json"},
    }
    project.write({"recipes/bench.yaml": json.dumps(recipe | more)})


def turns_taken(project):
    return len(list((project.folder / "count").iterdir()))


def track(project, names=("engine",), settings='compare = "bench"'):
    """Lock components that each install one file, which for `engine` is the image's speed."""
    (project.folder / "count").mkdir()
    repos = {name: project.repo(name, {"value": "100"}) for name in names}
    for name in names:
        project.write({f"dockerfiles/{name}.Dockerfile": f"FROM scratch\nCOPY --from=src value /rootfs/opt/{name}\n"})
    components = "".join(f'[components.{name}]\ngit = "{repo.path}"\n' for name, repo in repos.items())
    project.target(f"[nightly]\n{settings}\n{components}")
    project("lock")
    shutil.copy(project.lock_path(), project.root / "good.lock")
    plant(project)
    return repos


def night(project, *options, expect=0):
    return project("nightly", "--json", *options, expect=expect).json["targets"][0]


def verdicts(outcome):
    return [(check["against"], check["result"]["verdict"]) for check in outcome["attempts"][0]["comparisons"]]


def bisect(project, *options, expect=0):
    project("lock", "--update")
    locks = ["--good", "good.lock", "--bad", project.lock_path()]
    return project("bisect", project.name, *locks, "--recipe", "bench", *options, expect=expect)


def test_small_steps_are_promoted_until_they_add_up_against_the_anchor(real):
    engine = track(real)["engine"]
    lock, anchor = f"locks/{real.name}.lock", f"locks/{real.name}.anchor.lock"
    real.build()
    engine.commit({"value": "98"})
    first = night(real)
    assert (first["status"], verdicts(first)) == ("promoted", [(lock, "passed")])
    assert (real.root / anchor).read_text() == (real.root / "good.lock").read_text()
    assert "engine sha256:" in (real.root / anchor).with_suffix(".built").read_text()

    promoted = real.lock_path().read_text()
    engine.commit({"value": "96"})
    second = night(real, expect=1)
    assert (second["status"], verdicts(second)) == ("failed", [(lock, "passed"), (anchor, "regressed")])
    assert real.lock_path().read_text() == promoted
    assert docker("inspect", "--format", "{{.Id}}", f"{real.name}:latest").strip() == first["attempts"][0]["image_id"]
    report = (real.root / ".imagebuilder/nightly/report.md").read_text()
    assert "| default | speed | 100 | 96 | -4.0% |" in report and f"delete {anchor}" in report
    assert f"--good {anchor} --bad .imagebuilder/nightly/{real.name}/candidate.lock --recipe bench" in report


def test_undecided_promotes_nothing_and_blames_nobody(real):
    track(real, settings='compare = "bench"\ncompare-runs = 6')["engine"].commit({"value": "100.0"})
    plant(real, "speed *= noise ** 10")
    outcome = night(real, "--bisect", expect=3)
    failure = outcome["attempts"][0]["failure"]
    assert (failure["stage"], outcome["culprit"], turns_taken(real)) == ("compare", None, 6)
    assert "undecided" in failure["message"] and "compare-runs" in failure["hint"]
    assert real.lock_path().read_text() == (real.root / "good.lock").read_text()


@pytest.mark.parametrize(
    ("settings", "recipe", "message"),
    [
        ('compare = "bnch"', {}, "no recipe 'bnch'"),
        ('compare = "bench"', {"compare": None}, "does not say what to compare"),
        ('compare = "bench"', {"target": "other"}, "says nothing about the speed of"),
        ('compare = "bench"\ncompare-runs = 2', {}, "from 6 to"),
    ],
)
def test_wrong_settings_are_refused_before_anything_is_built(tiny, settings, recipe, message):
    track(tiny, names=(), settings=settings)
    tiny.target(name="other")
    plant(tiny, **recipe)
    outcome = night(tiny, tiny.name, expect=2)
    assert outcome["attempts"] == [] and message in outcome["problems"][0]["message"]


def test_a_night_finds_the_component_and_the_commit_under_noise(real):
    repos = track(real, names=("cache", "engine"))
    repos["cache"].commit({"value": "new"})
    commits = [repos["engine"].commit({"value": speed}, f"Go at {speed}") for speed in ("100.0", "90", "90.0")]
    plant(real, "speed *= noise")
    outcome = night(real, "--bisect", expect=1)
    assert outcome["culprit"].startswith(f"engine slowed it at {commits[1]}: Go at 90 (speed in default is ")
    assert "98% sure" in outcome["culprit"]

    # By hand, the same search is resumed, and only runs the good end once more.
    turns = turns_taken(real)
    found = bisect(real, "--json").json
    assert (found["commits"][0]["id"], found["builds"], turns_taken(real)) == (commits[1], 1, turns + 1)
    assert found["slowdown"]["size"] == pytest.approx(0.1, abs=0.02)


def test_a_gpu_that_turns_slow_or_fails_blames_no_commit(real):
    track(real)["engine"].commit({"value": "100.0"})
    plant(real, "speed *= 0.8 if turn else 1; assert turn != 3")
    assert "no commit is blamed: the good lock ran before, and now fails" in bisect(real, expect=3).stderr
    assert "4 runs do not show whether" in bisect(real, "--max-runs", "4", expect=3).stderr
    assert "not slower by half the margin" in bisect(real, expect=1).stderr


def test_a_commit_that_cannot_be_measured_leaves_a_range(real):
    engine = track(real)["engine"]
    commits = [engine.commit({"value": speed}) for speed in ("broken", "80")]
    found = bisect(real, "--json", expect=1).json
    assert [commit["id"] for commit in found["commits"]] == commits and "cannot be told apart" in found["summary"]


def test_a_bad_lock_that_fails_outright_gets_the_plain_search(real):
    culprit = track(real)["engine"].commit({"value": "broken"})
    assert bisect(real).stdout.startswith(f"engine broke it at {culprit}")


def test_a_gpu_that_dies_during_the_plain_search_blames_no_commit(real):
    engine = track(real)["engine"]
    engine.commit({"value": "100.0"})
    culprit = engine.commit({"value": "broken"})
    # The innocent commit and the two runs after it fail. Then the machine has been mended.
    plant(real, "assert not 2 <= turn <= 4", compare=None)
    assert "no commit is blamed: the good lock was good, and is no longer" in bisect(real, expect=3).stderr
    assert bisect(real).stdout.startswith(f"engine broke it at {culprit}")
