"""A week of nights, against a git server, a package index and a registry on loopback."""

import json
import os
import signal
import subprocess

import pytest

from tests.support.cli import COMMAND
from tests.support.engine import docker, inspect_image
from tests.support.git import git_over_http

BUILD = "FROM base\nRUN --mount=from=src,target=/src sh /src/build.sh\n"
SMOKE = "target: {name}\nbenchmark:\n  command: [sh, -c, 'test \"$(cat /opt/engine)\" != crashes']\n"


def engine_files(text, builds=True):
    return {
        "build.sh": f"mkdir -p /rootfs/opt && echo {text} > /rootfs/opt/engine"
        if builds
        else "echo 'x.c:1:1: error: no'; exit 1"
    }


class Week:
    """`app` follows a branch and a range of versions, and has a smoke recipe. `plain` follows only the range."""

    def __init__(self, project, plain, registry, git_server):
        self.project, self.app, self.plain, self.registry = project, project.name, plain, registry
        self.repo = project.repo("engine", engine_files("one"))
        project.wheel("cache", "1.0.dev1")
        project.wheel("frozen", "1.0")
        project.write({"dockerfiles/engine.Dockerfile": BUILD, "recipes/smoke.yaml": SMOKE.format(name=self.app)})
        wheels = '[components.cache]\nwheel = "cache>=1.0.dev0"\n[components.frozen]\nwheel = "frozen"\nhold = "2.0 is slower"\n'
        project.target(
            f'[nightly]\nsmoke = "smoke"\n[components.engine]\ngit = "{git_server}/engine"\nref = "main"\n{wheels}'
        )
        project.target(wheels, name=plain)
        self.options = ["nightly", self.app, self.plain, "--registry", f"{registry.address}/team", "--json"]

    def night(self, *more, expect=0):
        report = self.project(*self.options, *more, expect=expect).json
        assert report == json.loads((self.project.root / ".imagebuilder/nightly/report.json").read_text())
        self.markdown = (self.project.root / ".imagebuilder/nightly/report.md").read_text()
        self.assert_lock_and_tags_name_one_verified_image()
        return report["targets"]

    def assert_lock_and_tags_name_one_verified_image(self):
        for name in (self.app, self.plain):
            pushed = f"docker://{self.registry.address}/team/{name}:latest"
            assert self.project.verify(name=name)["image_id"] == self.project.verify(pushed, name=name)["image_id"]

    def pinned(self):
        return self.project.lock()["components"]["engine"]["git"]["commit"], self.project.versions()["cache"]


@pytest.fixture
def week(real, unique_name, make_registry):
    with git_over_http(real.folder / "git") as address:
        yield Week(real, unique_name("plain"), make_registry(), address)


@pytest.mark.timeout(1500)
def test_a_week(week, make_registry):
    project, repo = week.project, week.repo
    assert [t["status"] for t in week.night()] == ["promoted", "promoted"]

    # A quiet night.
    project.wheel("frozen", "2.0")
    app, plain = week.night()
    assert (app["status"], app["attempts"], app["lost"], plain["attempts"]) == ("unchanged", [], [], [])
    assert "frozen is held: `2.0 is slower`" in week.markdown

    # A good bump.
    before = repo.head
    repo.commit(message="Tidy `up` <script>")
    good = repo.commit(engine_files("two"), "Go faster")
    app, plain = week.night()
    (attempt,) = app["attempts"]
    assert (app["status"], plain["status"], attempt["rebuilt"]) == ("promoted", "unchanged", ["engine"])
    assert [(r["before"], r["after"], r["count"]) for r in attempt["ranges"]] == [(before, good, 2)]
    assert "Tidy `up` <script> ``" in week.markdown and week.pinned() == (good, "1.0.dev1")

    # One component stops building while another moves, whose old nightly wheel is deleted.
    broken = repo.commit(engine_files("", builds=False), "Break the build")
    project.wheel("cache", "1.0.dev2")
    (project.index.folder / "cache-1.0.dev1-py3-none-any.whl").unlink()
    app, plain = week.night(expect=1)
    failed, retried = app["attempts"]
    assert (failed["failure"]["stage"], failed["failure"]["component"], retried["held"]) == (
        "build",
        "engine",
        ["engine"],
    )
    assert (app["status"], plain["status"], week.pinned()) == ("promoted", "promoted", (good, "1.0.dev2"))
    assert broken in (project.root / failed["kept_as"]).read_text() and "imagebuilder bisect" in week.markdown

    # It builds again, and fails its smoke recipe. The other target is promoted, and this one's wheel is deleted.
    repo.commit(engine_files("three"), "Mend the build")
    culprit = repo.commit(engine_files("crashes"), "Crash")
    project.wheel("cache", "1.0.dev3")
    (project.index.folder / "cache-1.0.dev2-py3-none-any.whl").unlink()
    app, plain = week.night("--bisect", expect=1)
    assert (app["status"], app["attempts"][0]["failure"]["stage"], plain["status"]) == ("failed", "smoke", "promoted")
    assert app["culprit"] == f"engine broke it at {culprit}: Crash" and week.pinned() == (good, "1.0.dev2")
    assert app["lost"] == [{"what": "cache (cache-1.0.dev2-py3-none-any.whl)", "survives_in": "store"}]

    # The branch is force-pushed, on a night when the registry refuses pushes.
    repo.git("reset", "--hard", before)
    rewritten = repo.commit(engine_files("four"), "Start again")
    repo.drop_unreachable()
    storage = {
        "filesystem": {"rootdirectory": str(week.registry.storage)},
        "maintenance": {"readonly": {"enabled": True}},
    }
    read_only = make_registry({"storage": storage})
    app, _ = week.night("--registry", f"{read_only.address}/team", expect=3)
    failure = app["attempts"][0]["failure"]
    assert (app["status"], failure["stage"], failure["component"], app["attempts"][0]["pushed"]) == (
        "inconclusive",
        "push",
        None,
        None,
    )
    assert {"what": f"engine at {good}", "survives_in": "store"} in app["lost"] and week.pinned() == (good, "1.0.dev2")

    # A kill -9 in the middle of promotion: the tags have moved, and the lock has not.
    kill_once_the_tag_has_moved(week)
    assert week.pinned() == (good, "1.0.dev2")
    project.verify(expect=1)
    repo.commit(engine_files("crashes"))
    app, _ = week.night(expect=1)
    assert (app["status"], [a["purpose"] for a in app["attempts"]]) == ("repaired", ["candidate", "repair"])
    assert app["attempts"][0]["ranges"][0]["before"] == good

    repo.git("reset", "--hard", rewritten)
    app, _ = week.night()
    assert (app["status"], app["attempts"][0]["rebuilt"], week.pinned()) == ("promoted", [], (rewritten, "1.0.dev3"))


def kill_once_the_tag_has_moved(week):
    """The window is a millisecond wide, so the process is made to send itself the signal there."""
    project, tagged = week.project, inspect_image(week.app)["Id"]
    env = {name: str(value) for name, value in {**os.environ, **project.env}.items() if value is not None}
    hook = "import os, imagebuilder.nightly.pipeline as p; p.write_lock = lambda *_: os.kill(os.getpid(), 9); from imagebuilder.cli.main import main; main()"
    done = subprocess.run([COMMAND[0], "-c", hook, *week.options], cwd=project.root, env=env, capture_output=True)
    assert done.returncode == -signal.SIGKILL and inspect_image(week.app)["Id"] != tagged


def test_an_upstream_that_does_not_answer_blames_no_commit(tiny):
    tiny.wheel("cache", "1.0")
    tiny.target('[components.cache]\nwheel = "cache"')
    tiny("nightly")
    before = tiny.lock_path().read_bytes()
    tiny.index.intercept = lambda request: request.send_error(403) or True
    (night,) = tiny("nightly", "--json", expect=3).json["targets"]
    assert night["status"] == "inconclusive" and not night["lost"] and tiny.lock_path().read_bytes() == before


def test_a_pin_that_is_gone_upstream_is_looked_for_in_the_shared_store(tiny, registry):
    wheel, shared = tiny.wheel("cache", "1.0"), {"IMAGEBUILDER_SHARED_STORE": f"{registry}/{tiny.name}-store"}
    tiny.target('[components.cache]\nwheel = "cache==1.0"')
    tiny("nightly", env=shared)
    wheel.unlink()
    (tiny.store / "blobs" / tiny.lock()["components"]["cache"]["wheel"]["sha256"][7:]).unlink()
    for env, status, place in (({}, 1, "nowhere"), (shared, 0, "store")):
        (night,) = tiny("nightly", "--json", env=env, expect=status).json["targets"]
        assert [pin["survives_in"] for pin in night["lost"]] == [place]


def test_only_what_is_followed_moves(tiny, tiny_base):
    repo = tiny.repo("lib", {"data": "1"})
    repo.tag("v1.0")
    repo.git("update-ref", "refs/pull/1/head", "HEAD")
    tiny.write({"dockerfiles/lib.Dockerfile": "FROM scratch\nCOPY --from=src data /rootfs/opt/\n"})
    tiny.wheel("exact", "1.0", requires=["indirect"])
    for name in ("ranged", "indirect"):
        tiny.wheel(name, "1.0")
    sources = {
        "tag": 'ref = "v1.0"',
        "pull": 'ref = "refs/pull/1/head"',
        "pattern": 'ref = "v1.0"\nfollow = "v*"',
        "branch": "",
    }
    tables = "".join(
        f'[components.{name}]\ngit = "{repo.path}"\ndockerfile = "lib"\nbuild-only = true\n{more}\n'
        for name, more in sources.items()
    )
    tiny.target(f'packages = ["exact==1.0", "ranged<3"]\n[nightly]\nfollow-base = true\ntag = "nightly"\n{tables}')
    tiny("lock")
    repo.commit()
    for ref in ("refs/tags/v1.0", "refs/tags/v1.1", "refs/pull/1/head"):
        repo.git("update-ref", ref, "HEAD")
    for name in ("exact", "ranged", "indirect"):
        tiny.wheel(name, "2.0")
    docker("tag", tiny_base(), tiny.base)
    (night,) = tiny("nightly", "--json").json["targets"]
    assert {change["name"] for change in night["attempts"][0]["moved"]} == {"base", "branch", "pattern", "ranged"}
    tiny.verify(f"{tiny.name}:nightly")


def test_rebuild_reports_what_is_not_reproducible_and_promotes_nothing(real):
    real.write({"dockerfiles/engine.Dockerfile": BUILD})
    real.target(f'[components.engine]\ngit = "{real.repo("engine", engine_files("$(date +%N)")).path}"')
    first = real.build()["image_id"]
    (night,) = real("nightly", "--rebuild", "--json").json["targets"]
    assert night["status"] == "rebuilt" and any("engine" in line for line in night["differences"])
    assert real.verify()["image_id"] == first != night["attempts"][0]["image_id"]
    docker("rmi", night["attempts"][0]["image_id"], check=False)
