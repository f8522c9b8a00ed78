"""`doctor --site` on a real Slurm of two nodes, as an ordinary user."""

import pytest

from tests.support.bench import SITE_PACKAGES

ON_A_CLUSTER = pytest.mark.parametrize("placed", ["enroot", "apptainer-slurm"], indirect=True)
UNDER_APPTAINER = pytest.mark.parametrize("placed", ["apptainer-slurm"], indirect=True)


def doctor(placed, *arguments, expect):
    """Return the checks' lines, by name and state."""
    placed.hand_over()
    checks = placed("doctor", "--site", "site.yaml", "--json", *arguments, expect=expect).json["checks"]
    found = {}
    for check in checks:
        key = check["name"], check["state"]
        found[key] = found.get(key, "") + f"{check['detail']} ({check['hint']})\n"
    return found


@ON_A_CLUSTER
def test_a_sound_cluster_passes_with_containers_on_both_nodes_and_nothing_is_left(placed):
    found = doctor(placed, expect=0)
    assert placed.target in found["image", "ok"]
    assert f"on n1, n2: {placed.place.runtime} " in found["runtime", "ok"]
    assert "on n1, n2" in found["containers", "ok"]
    assert not [path for path in placed.root.glob("results/**/*") if path.is_file()]


@UNDER_APPTAINER
def test_one_job_names_every_fault_of_the_site_file_with_its_remedy(placed):
    mounts = [{"source": "/absent/data", "destination": "/data"}]
    faults = {"rdma-devices": ["mlx5_7"], "host-libraries": ["/absent/lib*.so"], "models": {"org/m": "/absent/m"}}
    placed.site(interface="absent0", devices=["/dev/absent0"], mounts=mounts, **faults)
    found = doctor(placed, expect=1)
    causes = {"address": "absent0", "rdma": "mlx5_7 is not there", "host-libraries": "/absent/lib*.so"}
    causes |= {"devices": "/dev/absent0", "mounts": "/absent/data", "models": "/absent/m"}
    assert {name for name, state in found if state == "failed"} == set(causes)
    for name, cause in causes.items():
        assert "on n1, n2" in found[name, "failed"] and cause in found[name, "failed"]
        assert "(None)" not in found[name, "failed"]
    assert ("containers", "absent") in found


@UNDER_APPTAINER
def test_what_slurm_would_refuse_takes_no_job_and_a_job_that_cannot_start_is_explained(placed):
    placed.site(slurm={"partition": "absent"})
    assert "partition" in doctor(placed, expect=1)["slurm", "failed"]
    assert not (placed.root / "results").exists()

    placed.site(slurm={"python": "/absent/python"})
    said = doctor(placed, expect=1)["job", "failed"]
    assert "/absent/python" in said and "slurm.python" in said


@pytest.mark.parametrize("placed", ["enroot"], indirect=True)
def test_a_container_that_cannot_run_comes_with_the_remedy_for_its_cause(placed):
    def failure():
        return doctor(placed, "--nodes", "1", expect=1)["containers", "failed"]

    pyxis = placed.root.parent / "pyxis"
    (pyxis / "etc/mounts.d/50.fstab").write_text(f"{placed.root}/locks {SITE_PACKAGES}/alpha")
    assert "the cluster's settings" in failure()
    placed.site(**{"jit-cache": "/proc/absent"})
    assert "set `jit-cache`" in failure()
    (pyxis / "srun").unlink()
    assert "needs the plugin pyxis" in failure()


@UNDER_APPTAINER
def test_without_an_image_the_nodes_are_still_checked(placed):
    placed.env["PATH"] = placed.env["PATH"].rpartition(":")[0]
    placed.site(slurm={"request-gpus": False}, **{"gpus-per-node": 8})
    found = doctor(placed, placed.gpu_target, "--nodes", "1", expect=1)
    assert placed.gpu_target in found["image", "failed"]
    assert "on n1: apptainer is not installed" in found["runtime", "failed"]
    assert "offers 0 GPUs" in found["gpus", "failed"]
    assert ("containers", "absent") in found


@pytest.mark.parametrize("placed", ["apptainer"], indirect=True)
def test_a_fault_that_only_a_container_meets_is_found_on_one_machine_too(placed):
    placed.prefix = (*placed.prefix, "prlimit", "--nofile=1024:1024")
    placed.hand_over()
    said = placed("doctor", "--site", "site.yaml", expect=1).stdout
    assert "only 1024 files may be open" in said
    assert not list(placed.root.glob("results/**/result.json"))
