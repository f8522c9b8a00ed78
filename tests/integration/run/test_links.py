"""A run that would lose its fast links does not start. Slurm and the containers are real, and sysfs is a folder."""

import pytest

from tests.support.bench import SLEEPER
from tests.support.slurm import Cluster


@pytest.fixture(scope="module")
def cluster():
    cluster = Cluster()
    yield cluster
    cluster.drain()
    cluster.stop()


def test_a_node_without_the_adapter_or_an_image_without_verbs_starts_no_service(bench, cluster, tmp_path):
    for adapter, state in {"mlx5_0": "4: ACTIVE", "mlx5_1": "1: DOWN"}.items():
        port = tmp_path / "sys/class/infiniband" / adapter / "ports/1"
        port.mkdir(parents=True)
        (port / "state").write_text(f"{state}\n")
    bench.env |= cluster.env | {"SYSFS_PATH": tmp_path / "sys"}
    bench.recipe(services={"near": SLEEPER, "far": SLEEPER | {"node": "1"}}, benchmark={"command": "true"})

    bench.site(slurm={}, **{"rdma-devices": ["mlx5_0", "mlx5_1"]})
    assert "mlx5_1 is not active (active: mlx5_0)" in bench.run(expect=1).stderr

    bench.site(slurm={}, **{"rdma-devices": ["mlx5_0"]})
    said = bench.run(expect=1).stderr
    assert "on n1: near would fall back from RDMA to sockets" in said
    assert "cannot load libibverbs" in said and "ibverbs-providers" in said and "no /dev/infiniband" in said
    assert {log.name for log in bench.root.glob("results/*/*/services/*/*.log")} == {"near.rdma.log", "far.rdma.log"}
    assert not bench.containers()


def test_a_node_without_one_of_the_sites_devices_is_refused(bench):
    bench.site(devices=["/dev/absent0"])
    bench.recipe(benchmark={"command": "true"})
    assert "the node has no /dev/absent0" in bench.run(expect=3).stderr
