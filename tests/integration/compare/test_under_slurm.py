"""`compare` through a real Slurm of two nodes on loopback."""

import os
import shutil
import signal

import pytest

from tests.support import planted, pyxis
from tests.support.bench import server
from tests.support.places import path_with_apptainer
from tests.support.planted import compare, plant, turns_taken
from tests.support.slurm import Cluster, wait_for


@pytest.fixture(scope="module")
def started_cluster():
    cluster = Cluster()
    yield cluster
    cluster.stop()


@pytest.fixture
def cluster(started_cluster, bench):
    bench.env |= started_cluster.env
    bench.site(slurm={})
    yield started_cluster
    started_cluster.drain()


def test_one_job_on_two_nodes_decides_by_itself_after_the_terminal_has_closed(bench, cluster):
    wait = "while not os.path.exists('/count/0/go'): time.sleep(0.05)"
    plant(bench, wait, benchmark={"node": "1"}, ports=["http"], services={"near": server("http", "ok")})
    launcher = planted.launch(bench, "slow")
    wait_for(lambda: turns_taken(bench), "the first run")
    launcher.send_signal(signal.SIGHUP)
    launcher.wait()
    [job] = cluster.jobs()
    assert f"is job {job}" in compare(bench, "slow", expect=3).stderr
    (bench.root / "count/0/go").mkdir()
    wait_for(lambda: not cluster.jobs(), "the job to end", seconds=240)

    assert "submitted" not in compare(bench, "slow", expect=1).stderr
    assert turns_taken(bench) == 6
    for side in ("old", "new"):
        run = planted.run_of(bench, side)
        assert (run["status"], run["job_id"], [host["name"] for host in run["hosts"]]) == ("passed", job, ["n1", "n2"])


def test_a_cancelled_job_is_no_verdict_and_the_next_goes_on(bench, cluster):
    plant(bench, "if turn == 4: time.sleep(600)")
    launcher = planted.launch(bench, "new")
    wait_for(lambda: turns_taken(bench) == 5, "the fifth run", seconds=240)
    cluster.ask("scancel", *cluster.jobs())
    said, _ = launcher.communicate()
    assert launcher.returncode == 3 and said.splitlines()[-1].startswith("unmeasured")
    assert [planted.run_of(bench, side)["status"] for side in ("old", "new")] == ["cancelled"] * 2

    assert compare(bench, "new", "--json").json["verdict"] == "passed"
    assert [turn["sitting"] for turn in planted.turns(bench)] == [1, 1, 1, 1, 2, 2]


def test_bisect_measures_each_lock_in_a_job(bench, cluster):
    plant(bench)
    locks = ["--good", "old.lock", "--bad", "slow.lock"]
    found = bench("bisect", bench.target, *locks, "--recipe", "bench", "--json").json
    assert (found["changes"], found["slowdown"]["size"]) == (["alpha"], pytest.approx(0.1))
    assert len(list((bench.root / "results/bench").glob("measure-*"))) == found["slowdown"]["runs"]


@pytest.mark.parametrize("runtime", ["enroot", "apptainer"])
def test_each_side_runs_its_own_squashfs(bench, cluster, runtime, tmp_path):
    path = bench.env.get("PATH", os.environ["PATH"])
    if runtime == "enroot":
        pyxis.install(tmp_path / "pyxis", cluster.bin / "srun")
        bench.env["PATH"] = f"{tmp_path / 'pyxis'}:{path}"
    else:
        bench.env["PATH"] = path_with_apptainer(path)
    bench.site(slurm={}, runtime=runtime, squashfs="images")
    plant(bench, ports=["http"], services={"server": server("http", "ok")})
    try:
        [finding] = compare(bench, "slow", "--json", expect=1).json["findings"]
    finally:
        shutil.rmtree(bench.root / "images", ignore_errors=True)
    assert (finding["old"], finding["new"]) == ([100] * 3, [90] * 3)
    assert planted.run_of(bench, "new")["executor"] == f"slurm+{runtime}"
