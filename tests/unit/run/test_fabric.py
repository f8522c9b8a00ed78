"""What a GPU process gets of its node's fabric, and when a run across nodes is refused for the lack of it."""

import pytest

from imagebuilder.common.progress import Progress
from imagebuilder.model.plan import Binding, Deployment, Plan, Process, Variable
from imagebuilder.model.result import ImageRecord
from imagebuilder.model.site import Site
from imagebuilder.run.checks.links import check_links
from imagebuilder.run.deployment import RunningDeployment
from imagebuilder.run.job import Job, JobImage, WrongNode
from imagebuilder.run.machine import Machine
from imagebuilder.run.node import Node
from imagebuilder.run.runtimes.launches import prepare_launch
from imagebuilder.tools.docker.containers import host_options
from imagebuilder.tools.host import fabric
from imagebuilder.tools.host.fabric import Fabric
from imagebuilder.tools.host.gpus import Gpu

GB200 = Gpu(vendor="nvidia", architecture="sm_100", name="GB200", index="0", host_index="0", uuid="GPU-a")


def two_workers(folder, links, **env):
    """Return a deployment with a worker on each of two nodes, of which nothing has started."""
    variables = {name: Variable(value, "recipe") for name, value in env.items()}
    workers = [Process(name=f"w{n}", target="t", argv=["serve"], node=n, gpus=[0], env=variables) for n in (0, 1)]
    deployment = Deployment(name="d", nodes=2, services=workers, cells=[])
    record = ImageRecord(image_id="sha256:0")
    image = JobImage(target="t", record=record, platform="linux/arm64", hardware="gb200", env={})
    plan = Plan(recipe="r", target="t", images={}, deployments=[deployment])
    job = Job(plan=plan, site=Site(), images={"t": image}, folder=str(folder))
    nodes = [Node(name, Machine("run"), None) for name in ("n1", "n2")]
    for node in nodes:
        node.facts = node.machine.describe(None, None, [])
        node.facts.gpus, node.facts.fabric = [GB200], links
    binding = Binding(run="run", addresses=["a", "b"], hostnames=["n1", "n2"])
    return RunningDeployment(job, nodes, deployment, binding, folder, Progress(), None)


def test_only_the_channels_that_can_be_opened_count(tmp_path, monkeypatch):
    monkeypatch.setattr(fabric, "IMEX_CHANNELS", str(tmp_path))
    (tmp_path / "channel7").touch()
    (tmp_path / "channel0").symlink_to("absent")
    assert fabric.find_fabric().imex_channels == [7]


def test_a_gpu_process_gets_the_channel_and_the_adapters_with_no_setting(tmp_path):
    running = two_workers(tmp_path, Fabric(has_verbs_devices=True, imex_channels=[7]))
    worker = running.deployment.services[0]
    spec = prepare_launch(running.job, running.nodes[0], running.binding, worker, tmp_path, tmp_path / "out", []).spec
    assert spec.env["NVIDIA_IMEX_CHANNELS"] == "7"
    devices = [device["PathOnHost"] for device in host_options(spec)["Devices"]]
    assert devices == ["/dev/infiniband", "/dev/nvidia-caps-imex-channels/channel7"]


def test_nvlink_between_nodes_needs_a_channel(tmp_path):
    check_links(two_workers(tmp_path, Fabric(imex_channels=[0]), NCCL_MNNVL_ENABLE="1"), set())
    with pytest.raises(WrongNode, match="on n1: w0 has NCCL_MNNVL_ENABLE=1"):
        check_links(two_workers(tmp_path, Fabric(), NCCL_MNNVL_ENABLE="1"), set())


@pytest.mark.parametrize("sockets", [{"NCCL_IB_DISABLE": "1"}, {"NCCL_NET": "Socket"}])
def test_a_recipes_own_adapter_is_checked_unless_it_asks_for_sockets(tmp_path, sockets):
    links = Fabric(adapters={"mlx5_0": [1]})
    with pytest.raises(WrongNode, match="mlx5_1 is not there"):
        check_links(two_workers(tmp_path, links, NCCL_IB_HCA="mlx5_1"), set())
    check_links(two_workers(tmp_path, links, NCCL_IB_HCA="mlx5_1", **sockets), set())
