"""`run` and `exec` on one machine."""

import hashlib
import json

import pytest

from imagebuilder.model.project import Project
from imagebuilder.run.options import RunOptions
from imagebuilder.run.runner import run_command, run_recipe
from imagebuilder.store.workspace import Workspace
from tests.support.bench import FETCH, SITE_PACKAGES, python, server, url
from tests.support.engine import docker

SWAP = f"RUN echo 'VALUE = \"swapped\"' > {SITE_PACKAGES}/alpha/__init__.py"
SHOW = python("import alpha; print(alpha.VALUE)")


def test_the_smallest_recipe_records_the_verified_image(bench):
    bench.recipe(benchmark={"command": SHOW})
    printed = bench.run("--json").json
    result, verified = bench.result(), bench("verify", bench.target, "--json").stdout
    image = result["images"][bench.target]
    assert (result["status"], result["verified"], result["tainted"]) == ("passed", True, False)
    assert image["image_id"] in verified
    assert [(component["name"], component["version"]) for component in image["components"]] == [("alpha", "1.0")]
    assert result["hosts"][0]["runtime"].startswith("docker ")
    assert result["expanded_recipe"]["deployments"][0]["cells"][0]["benchmark"]["argv"] == SHOW
    assert printed == {"folder": str(bench.folders()[0]), **result}
    assert bench.log() == "locked\n"
    assert not bench.containers()


def test_on_a_mismatch_nothing_starts_unless_the_result_is_marked(bench, derive_image):
    swapped = derive_image(f"{bench.target}:latest", [SWAP])
    bench.recipe(benchmark={"command": SHOW})
    assert "alpha/__init__.py" in bench.run("--image", swapped, expect=1).text
    assert not (bench.root / "results").exists()
    assert "(unverified)" in bench.run("--image", swapped, "--unverified").stdout
    assert not bench.result()["verified"]
    assert bench.log() == "swapped\n"


def test_a_tag_that_moves_during_the_run_changes_nothing(bench, derive_image, unique_name):
    swapped, tag = derive_image(f"{bench.target}:latest", [SWAP]), f"{unique_name()}:latest"
    docker("tag", f"{bench.target}:latest", tag)
    (bench.root / "gate").mkdir()
    waiting = ["sh", "-c", "echo asleep; until [ -e /gate/open ]; do sleep 0.1; done; echo opened; exec sleep 600"]
    bench.recipe(
        mounts=[{"source": "gate", "destination": "/gate"}],
        services={"wait": {"command": waiting, "ready": {"log": "opened"}}},
        benchmark={"command": SHOW},
    )
    launcher = bench.launch("--image", tag)
    bench.wait_for_log("asleep")
    docker("tag", swapped, tag)
    (bench.root / "gate/open").touch()
    assert launcher.wait() == 0, launcher.stdout.read()
    assert bench.log() == "locked\n"


def test_exec_passes_output_through_and_fails_with_its_command(bench):
    done = bench("exec", bench.target, "--", "sh", "-c", "printf 'a ${{ b }}'; printf oops >&2; exit 4", expect=1)
    assert done.stdout == "a ${{ b }}"
    assert "oops" in done.stderr and "status 4" in done.stderr


def test_the_library_tells_a_failed_benchmark_from_no_answer(bench, monkeypatch):
    monkeypatch.setenv("IMAGEBUILDER_CACHE", str(bench.env["IMAGEBUILDER_CACHE"]))
    bench.recipe(benchmark={"command": ["sh", "-c", "trap '' TERM; kill 0; sleep 0.2"]})
    with Workspace.open() as workspace:
        project = Project(bench.root)
        passed = run_recipe(workspace, project, "bench", RunOptions())
        failed = run_command(workspace, project, bench.target, ["no-such-program"], RunOptions())
        bench.site(devices=["/dev/no-such-device"])
        unanswered = run_recipe(workspace, project, "bench", RunOptions())
    assert (passed.failure, passed.result.status) == (None, "passed")
    assert failed.benchmark_failed and "not found" in failed.failure.message
    assert not unanswered.benchmark_failed and unanswered.failure.exit_code == 3


def test_values_arrive_as_typed_and_secrets_are_recorded_nowhere(bench):
    awkward = '{"a": [1, 2], \'b\': "$HOME `id`"}  é\nsecond line'
    dump = "import json, os, sys; json.dump([dict(os.environ), sys.argv[1:]], open('seen', 'w'))"
    digest = "import hashlib; print(hashlib.md5(os.environ.pop('PASS').encode()).hexdigest())"
    bench.site(env={"SITE": "site", "TYPED": "site"})
    bench.recipe(
        env={"AWKWARD": awkward, "SITE": "recipe", "BAKED": "recipe"},
        secrets=["PASS"],
        benchmark={"command": python(f"import os; print(os.environ['PASS']); {digest}; {dump}", awkward, "", ":")},
    )
    assert "PASS" in bench.run(expect=2).stderr
    done = bench.run("-e", "TYPED=a=b c", env={"PASS": "open-sesame", "OF_THE_HOST": "1"})
    env, arguments = json.loads(next(bench.root.rglob("seen")).read_text())
    assert arguments == [awkward, "", ":"]
    assert [env[name] for name in ("AWKWARD", "SITE", "BAKED", "TYPED")] == [awkward, "site", "recipe", "a=b c"]
    assert "OF_THE_HOST" not in env
    assert bench.log() == f"***\n{hashlib.md5(b'open-sesame').hexdigest()}\n"
    assert "open-sesame" not in done.text
    assert not [file for file in bench.root.rglob("*") if file.is_file() and b"open-sesame" in file.read_bytes()]


def test_services_start_in_order_and_the_metrics_are_read(bench):
    (bench.root / "client.py").write_text(f"{FETCH}\nopen('m.json', 'w').write('{{\"score\": 3}}')\n")
    second = server("b", '{"up":[{},{}]}', after=["first"], files={"c.json": {"peer": "${{ port.a }}"}})
    second["ready"] = [{"log": "listening"}, {"port": "b"}, {"command": python(FETCH, url("a"))}, {"alive": "0.1"}]
    second["ready"].append({"port": "b", "path": "/", "count": {"key": "up", "at-least": 2}})
    bench.recipe(
        ports=["a", "b"],
        scripts={"client": "client.py"},
        services={"first": server("a", "one"), "second": second},
        benchmark={"command": ["python3", "${{ scripts.client }}", url("a"), url("b")], "metrics": "json"},
    )
    said = bench.run().stderr
    result = bench.result()
    assert said.index("first is ready") < said.index("second is ready")
    assert bench.log() == 'got one {"up":[{},{}]}\n'
    assert result["cells"][0]["metrics"]["values"] == {"score": 3}
    assert result["scripts"][0]["sha256"].endswith(hashlib.sha256((bench.root / "client.py").read_bytes()).hexdigest())
    assert not bench.containers()


def test_a_service_that_dies_ends_only_its_cell_and_resume_runs_only_that(bench):
    (bench.root / "state").mkdir()
    (bench.root / "state/2").touch()
    client = "import os, time, urllib.request as r, sys\nif os.path.exists(sys.argv[1]):\n"
    client += "  try: r.urlopen(sys.argv[2]).read()\n  finally: time.sleep(600)"
    bench.recipe(
        ports=["a"],
        sweep={"n": [1, 2, 3]},
        servers="shared",
        mounts=[{"source": "state", "destination": "/state"}],
        services={"api": server("a", "one")},
        benchmark={"command": python(client, "/state/${{ n }}", url("a", "/die"))},
    )
    failed = bench.run(expect=1).stderr
    assert "api ended with status 7" in failed and "out of memory, as asked" in failed
    before = bench.result()["cells"]
    assert [cell["status"] for cell in before] == ["passed", "failed", "passed"]
    assert before[0]["logs"]["api"] == before[1]["logs"]["api"] != before[2]["logs"]["api"]
    assert "cannot resume" in bench.run("--resume", "--unverified", expect=1).stderr

    (bench.root / "state/2").unlink()
    assert "1 of 3 cells to run" in bench.run("--resume").stderr
    after = bench.result()
    assert after["status"] == after["cells"][1]["status"] == "passed"
    assert after["cells"][::2] == before[::2]
    assert "out of memory" in (bench.folders()[0] / before[1]["logs"]["api"]).read_text()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"benchmark": {"command": "sleep 600", "timeout": "0.5"}}, "did not end within 0.5 s"),
        ({"benchmark": {"command": "true", "metrics": "vllm-bench"}}, "left no results"),
        (
            {
                "ports": ["a"],
                "services": {"api": {"command": "sleep 600", "ready": {"port": "a"}, "timeout": "0.5"}},
                "benchmark": {"command": "true"},
            },
            "api was not ready after 0.5 s: nothing listens on port",
        ),
    ],
)
def test_what_hangs_or_measures_nothing_fails(bench, body, message):
    bench.recipe(**body)
    assert message in bench.run(expect=1).stderr
    assert bench.result()["status"] == "failed"
    assert not bench.containers()


def test_caches_are_kept_for_each_image_and_role(bench):
    def counting(name):
        return {"command": ["sh", "-c", f"echo {name} >> /jit/uses; cat /jit/uses; $0", "true"], "caches": ["/jit"]}

    service = counting("service") | {"ready": {"log": "service"}}
    service["command"][-1] = "sleep 600"
    bench.site(**{"jit-cache": "jit"})
    bench.recipe(services={"api": service}, benchmark=counting("client"), sweep={"n": [1, 2]})
    bench.run()
    assert bench.log(cell=1) == "client\nclient\n"
    assert [folder.name for folder in (bench.root / "jit").iterdir()] == [
        bench.result()["images"][bench.target]["image_id"].removeprefix("sha256:")
    ]


def test_host_libraries_are_mounted_and_listed_with_hashes(bench):
    (bench.root / "libprovider.so.1").write_text("from the host")
    bench.site(**{"host-libraries": ["libprovider.so.*"]})
    bench.recipe(benchmark={"command": ["cat", str(bench.root / "libprovider.so.1")]})
    bench.run()
    [library] = bench.result()["host_libraries"]
    assert bench.log() == "from the host"
    assert library["sha256"] == f"sha256:{hashlib.sha256(b'from the host').hexdigest()}"


def test_it_runs_on_the_containerd_store_too(bench, containerd_engine, built_image_in):
    bench.env |= built_image_in(containerd_engine)
    bench.recipe(
        benchmark={"command": ["sh", "-c", f"python3 -c 'import alpha'; echo >> {SITE_PACKAGES}/alpha/__init__.py"]}
    )
    assert "alpha/__init__.py was changed" in bench.run(expect=1).stderr
    assert not bench.containers()
