"""Runs through a real Slurm of two nodes on loopback."""

import json
import shutil
import signal
from pathlib import Path

import pytest

from imagebuilder.model.labels import lock_tag
from imagebuilder.model.lock_file import read_lock
from imagebuilder.tools.host.reservations import claim
from tests.support import pyxis
from tests.support.bench import FETCH, SITE_PACKAGES, SLEEPER, python, server, url
from tests.support.engine import docker, run_program
from tests.support.hub import FILES, NAME, READ_MODEL, SHARDS, Hub
from tests.support.slurm import Cluster, wait_for

NO_ENGINE = {"DOCKER_HOST": "unix:///nonexistent/docker.sock"}
TWO_NODES = {
    "ports": ["a", "b"],
    "services": {"first": server("a", "one"), "second": server("b", "two", node="1", after=["first"])},
    "benchmark": {"command": python(FETCH, url("a"), "http://${{ nodes[1].address }}:${{ port.b }}")},
}
SLEEPERS = {"services": {"far": SLEEPER | {"node": "1"}}, "benchmark": SLEEPER}


@pytest.fixture(scope="module")
def started_cluster():
    cluster = Cluster()
    yield cluster
    cluster.stop()


@pytest.fixture
def cluster(started_cluster, bench):
    bench.env |= started_cluster.env
    bench.site(slurm={"partition": "bench", "time": "10"})
    yield started_cluster
    started_cluster.drain()


def test_two_nodes_from_a_registry_and_a_submitting_host_with_no_engine(bench, cluster, registry, containerd_engine):
    lock = lock_tag(read_lock(bench.root / "locks" / f"{bench.target}.lock").digest)
    pushed = f"{registry}/{bench.target}:{lock}"
    docker("tag", f"{bench.target}:latest", pushed)
    docker("push", pushed)
    docker("rmi", pushed)
    # The nodes' engine lacks the image, and the submitting host has none.
    nodes_engine = f"--export=ALL,DOCKER_HOST={containerd_engine['DOCKER_HOST']}"
    bench.site(slurm={"sbatch-options": [nodes_engine]}, registry=registry)
    bench.root = bench.root.rename(bench.root.with_name("100%j it's $(here)"))
    bench.recipe(**TWO_NODES)
    # Nor has the store, from which the nodes would load it first.
    said = bench.run(env={**NO_ENGINE, "IMAGEBUILDER_CACHE": bench.root / "empty store"}).stderr
    result = bench.result()
    assert bench.log() == "got one two\n"
    assert (result["status"], result["executor"]) == ("passed", "slurm+docker")
    assert [host["name"] for host in result["hosts"]] == ["n1", "n2"]
    assert f"submitted job {result['job_id']}" in said and "second is ready" in said
    pulled = result["images"][bench.target]["registry_reference"]
    assert pulled.startswith(f"{registry}/{bench.target}@sha256:")
    # Fails if it is not there, or a container still uses it.
    docker("rmi", pulled, env=containerd_engine)


def test_scancel_leaves_no_container_and_a_closed_terminal_leaves_the_job(bench, cluster):
    bench.recipe(**SLEEPERS)
    launcher = bench.launch()
    bench.wait_for_log("asleep", count=2)
    launcher.send_signal(signal.SIGHUP)
    launcher.wait()
    [job] = cluster.jobs()
    assert len(bench.containers()) == 4  # Each node also has one that keeps its PID namespace.
    assert f"is job {job}, which is RUNNING" in bench.run("--resume", expect=1).stderr
    cluster.ask("scancel", job)
    wait_for(lambda: not cluster.jobs() and not bench.containers(), "the job and its containers to go")
    assert bench.result()["status"] == "cancelled"


def test_ctrl_c_cancels_the_job(bench, cluster):
    bench.recipe(**SLEEPERS)
    launcher = bench.launch()
    bench.wait_for_log("asleep", count=2)
    launcher.send_signal(signal.SIGINT)
    assert launcher.wait() == 130
    assert not cluster.jobs()
    wait_for(lambda: not bench.containers(), "the containers to go")
    assert bench.result()["status"] == "cancelled"


def test_a_job_that_is_cancelled_while_it_waits_is_no_verdict(bench, cluster):
    bench.site(slurm={"sbatch-options": ["--hold"]})
    bench.recipe(benchmark={"command": "true"})
    launcher = bench.launch()
    cluster.ask("scancel", *wait_for(cluster.jobs, "the job"))
    assert launcher.wait() == 3
    assert bench.result()["status"] == "cancelled"
    bench.site(slurm={"partition": "nowhere"})
    assert "Invalid partition" in bench.run(expect=3).stderr


def test_a_secret_that_a_shell_put_into_a_command_waits_in_no_file_and_still_arrives(bench, cluster):
    secret = 'Zq7w"x/Kp9v'
    bench.site(slurm={"sbatch-options": ["--hold"]})
    check = python("import os, sys; print(sys.argv[1] == os.environ['ENDPOINT'], sys.argv[1])", "${{ typed }}")
    bench.recipe(vars={"typed": ""}, secrets=["ENDPOINT"], benchmark={"command": check})
    bench.run("--detach", "--set", f"typed={secret}", env={"ENDPOINT": secret})
    assert list(bench.root.rglob("job.json"))
    assert not [file for file in bench.root.rglob("*") if file.is_file() and b"Zq7w" in file.read_bytes()]
    cluster.ask("scontrol", "release", *cluster.jobs())
    wait_for(lambda: not cluster.jobs(), "the job to end")
    assert bench.log() == "True ***\n"


def test_a_detached_job_finishes_its_own_record_and_a_taint_on_the_far_node_fails_it(bench, cluster):
    patch = ["sh", "-c", f"echo >> {SITE_PACKAGES}/alpha/__init__.py; echo done; exec sleep 600"]
    bench.recipe(
        services={"far": {"command": patch, "node": "1", "ready": {"log": "done"}}}, benchmark={"command": "true"}
    )
    assert bench.run("--detach", "--json").json["status"] in ("pending", "running")
    wait_for(lambda: not cluster.jobs(), "the job to end")
    assert (bench.result()["status"], bench.result()["tainted"]) == ("failed", True)


def test_neither_a_profiles_defaults_nor_the_job_that_submits_reach_the_run(bench, cluster):
    profile = {"SQUEUE_PARTITION": "other", "SRUN_OUTPUT": "/dev/null", "SBATCH_ARRAY_INX": "1-2"}
    outer = {"SLURM_JOB_ID": "9999", "SLURM_MEM_PER_CPU": "1", "SLURM_MEM_PER_NODE": "1", "SLURM_CPUS_PER_TASK": "64"}
    bench.recipe(benchmark={"command": "echo ran"})
    bench.run(env=profile | outer)
    assert bench.log() == "ran\n"


def test_an_import_that_fails_on_the_node_stops_the_run_before_any_service(bench, cluster):
    bench.recipe(env={"BREAK_ALPHA": "1"}, services={"api": {"command": "touch ran"}}, benchmark={"command": "true"})
    refused = bench.run(expect=1).stderr
    assert "on n1" in refused and "import alpha" in refused and "no driver" in refused
    assert not list(bench.root.rglob("ran"))


@pytest.fixture
def enroot(bench, cluster, tmp_path):
    """Gives the options of each container so far."""
    folder = tmp_path / "pyxis"
    pyxis.install(folder, cluster.bin / "srun")
    bench.env["PATH"] = f"{folder}:{bench.env['PATH']}"
    bench.site(slurm={}, runtime="enroot", squashfs="images")
    yield lambda: [json.loads(line) for line in (folder / "calls.jsonl").read_text().splitlines()]
    cluster.drain()
    shutil.rmtree(folder)
    shutil.rmtree(bench.root / "images", ignore_errors=True)


def test_enroot_runs_the_squashfs_of_the_verified_digest_and_no_other(bench, cluster, enroot, registry):
    # A tag beside the digest names other bytes: it must never be what runs.
    name, digests = f"{registry}/{bench.target}", []
    for target in (bench.gpu_target, bench.target):
        docker("tag", f"{target}:latest", f"{name}:v1")
        digests.append(docker("push", f"{name}:v1").partition("digest: ")[2].split()[0])
        docker("rmi", f"{name}:v1")
    bench.target = bench.gpu_target
    bench.recipe(**TWO_NODES)
    assert "is Docker running" in bench.run(env=NO_ENGINE, expect=3).stderr
    bench.run("--image", f"docker://{name}:v1@{digests[0]}", env=NO_ENGINE)
    assert bench.log() == "got one two\n"
    image_id = bench.result()["images"][bench.target]["image_id"]
    squashfs = bench.root / "images" / f"{image_id.removeprefix('sha256:')}.sqsh"
    assert {call["container-image"] for call in enroot()} == {str(squashfs)}
    assert all("container-readonly" in call and "no-container-mount-home" in call for call in enroot())
    assert "BAKED=image" in run_program(["unsquashfs", "-cat", squashfs, "etc/environment"]).stdout

    # From here on the folder and its receipt are all that the submitting host has.
    awkward = '{"a": "${HOME}, b"}\n\'c\''
    dump = "import json, os, sys, alpha; writable = os.access(alpha.__file__, os.W_OK); "
    dump += "json.dump([dict(os.environ), sys.argv[1:], writable], open('seen', 'w'))"
    bench.recipe(
        "values", env={"AWKWARD": awkward, "BAKED": "recipe"}, benchmark={"command": python(dump, awkward, ":")}
    )
    bench.run("-e", "PASS", name="values", env={**NO_ENGINE, "PASS": "open-sesame", "OF_THE_HOST": "1"})
    env, arguments, writable = json.loads(next(bench.root.rglob("seen")).read_text())
    assert (arguments, writable) == ([awkward, ":"], False)
    assert [env[name] for name in ("AWKWARD", "BAKED", "PASS", "HOME")] == [awkward, "recipe", "***", "/tmp"]
    assert "OF_THE_HOST" not in env and "pyxis" not in env["PATH"]
    covering = bench("exec", bench.target, "--mount", f"{bench.root}:/lib/python3.11", "--", "true", expect=1)
    assert "would cover verified files" in covering.stderr
    copying = "cd /tmp; echo > alpha.py; python3 -c 'import alpha'; cp /bin/sleep .; echo >> sleep; ./sleep 1"
    tainted = bench("exec", bench.target, "--", "sh", "-c", copying, env=NO_ENGINE, expect=1).stderr
    assert "/tmp/alpha.py was run in place of" in tainted and "/tmp/sleep was run in place of" in tainted

    config = bench.root / "config.toml"
    config.write_text(f'verify-key = "{config}"')
    assert "not checked for a signature" in bench.run(env={"IMAGEBUILDER_CONFIG": config}, expect=1).stderr

    without_pyxis = bench.run(name="values", env={"PATH": cluster.env["PATH"]}, expect=3)
    assert "on n1: enroot is not installed" in without_pyxis.stderr

    bench.stub("rocm_agent_enumerator", "yes gfx950 | head -n 4")
    show = ["sh", "-c", "echo on $HIP_VISIBLE_DEVICES; $0", "true"]
    worker = {"command": [*show[:-1], "sleep 600"], "gpus": "2", "ready": {"log": "on "}}
    bench.site(slurm={"request-gpus": False, "exclusive": False}, runtime="enroot", squashfs="images")
    bench.recipe("gpus", services={"worker": worker}, benchmark={"command": show, "gpus": "1"})
    with claim("gpu-1"):  # Another job on the node, where Slurm does not hand out GPUs.
        bench.run(name="gpus")
    assert [bench.log(name, "gpus").splitlines()[0] for name in ("worker", "benchmark")] == ["on 0,2", "on 3"]
    assert "import alpha.device fails" in bench.run("-e", "BREAK_DEVICE=1", name="gpus", expect=1).stderr

    with squashfs.open("r+b") as file:
        file.seek(4096)
        file.write(b"damage")
    started = len(enroot())
    assert "is not the squashfs that was verified" in bench.run(env=NO_ENGINE, expect=1).stderr
    assert len(enroot()) == started


def test_two_nodes_that_share_a_jit_cache_each_have_a_copy_and_both_add(bench, cluster, enroot):
    command = ["sh", "-c", "echo > /jit/rank${{ node.index }}; echo up; exec sleep 600"]
    workers = {"command": command, "ready": {"log": "up"}, "caches": ["/jit"], "node": "all"}
    bench.site(slurm={}, runtime="enroot", squashfs="images", **{"jit-cache": "jit"})
    bench.recipe(nodes=2, services={"worker": workers}, benchmark={"command": "true"}, sweep={"n": [1, 2]})
    bench.run()
    first, second = (cell["caches"] for cell in bench.result()["cells"])
    compiled = {cache["host"]: [file["path"] for file in cache["compiled"]] for cache in first}
    assert compiled == {"n1": ["rank0"], "n2": ["rank1"]}
    assert [(cache["found_files"], cache["compiled"]) for cache in second] == [(2, []), (2, [])]


def test_a_components_own_package_is_tried_where_a_process_has_gpus(bench, cluster, enroot):
    target = bench.root / "locks" / f"{bench.gpu_target}.toml"
    target.write_text(target.read_text().partition("imports =")[0])
    bench.stub("rocm_agent_enumerator", "echo gfx950")
    bench.site(slurm={"request-gpus": False}, runtime="enroot", squashfs="images")
    broken = ("exec", bench.gpu_target, "-e", "BREAK_ALPHA=1")
    assert "import alpha fails" in bench(*broken, "--gpus", "1", "--", "true", expect=1).stderr
    bench(*broken, "--", "true")


def test_each_node_finds_and_checks_the_weights_in_a_hub_cache(bench, cluster, enroot, tmp_path):
    hub = Hub()
    hub.publish(FILES)
    bench.env |= hub.env(tmp_path / "hf")
    bench.recipe(model={"name": NAME, "revision": "main"}, benchmark={"command": READ_MODEL, "node": "1"})
    [fetched] = bench("fetch", NAME, "--json").json["targets"]
    hub.stop()
    bench.run()
    assert bench.log() == "from the hub first shard\n"

    # It changes after the submitting host has checked it.
    bench.site(slurm={"sbatch-options": ["--hold"]}, runtime="enroot", squashfs="images")
    shutil.rmtree(bench.root / "results")
    bench.run("--detach")
    Path(fetched["folder"], SHARDS[0]).write_bytes(b"FIRST shard")
    cluster.ask("scontrol", "release", *cluster.jobs())
    wait_for(lambda: not cluster.jobs(), "the job to end")
    assert bench.result()["error"].startswith("on n2: ") and f"{SHARDS[0]} differs" in bench.result()["error"]
    assert f"{SHARDS[0]} differs" in bench.run(expect=1).stderr
    assert not cluster.jobs()


def test_a_far_node_names_what_its_service_holds_open_and_sees_its_weights_change(bench, cluster, enroot, tmp_path):
    for name in ("weights/shard", "data/held", "data/unread"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    bench.site(slurm={}, runtime="enroot", squashfs="images", models={"org/model": str(tmp_path / "weights")})
    far = {"command": ["sh", "-c", "exec 7< /data/held; echo up; exec sleep 600"], "ready": {"log": "up"}, "node": "1"}
    editor = {"source": str(tmp_path / "weights"), "destination": "/rw", "writable": True}
    bench.recipe(
        model={"name": "org/model"},
        services={"far": far | {"mounts": [{"source": str(tmp_path / "data"), "destination": "/data"}]}},
        benchmark={"command": ["sh", "-c", "echo other > /rw/shard"], "mounts": [editor]},
    )
    bench.run(expect=1)
    result = bench.result()
    [cell] = result["cells"]
    assert [file[0] for file in result["inputs"][cell["inputs"]["/data"]]["files"]] == ["held"]
    assert ("far", "/model/shard") in [(taint["process"], taint["path"]) for taint in cell["tainted"]]


def test_the_nodes_refuse_to_resume_with_other_inputs(bench, cluster):
    data = bench.root / "data"
    data.write_text("one")
    mounts = [{"source": "data", "destination": "/data"}]
    bench.recipe(sweep={"n": [1]}, mounts=mounts, benchmark={"command": ["cat", "/data"], "node": "1"})
    bench.run()
    data.write_text("two")
    assert f"{data} has the hash" in bench.run("--resume", "--set", "n=2", expect=1).stderr
    assert [cell["status"] for cell in bench.result()["cells"]] == ["passed", "pending"]
    data.write_text("one")
    bench.run("--resume", "--set", "n=2")
