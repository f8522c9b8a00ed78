"""Which adapters a run wants, and what a container's trial says of them."""

import os
import subprocess
import sys

import pytest

from imagebuilder.run.checks.rdma import RdmaReport, adapter_faults, chosen_adapters, container_faults, rdma_probe_argv
from imagebuilder.tools.host.fabric import Fabric

FABRIC = Fabric(adapters={"mlx5_0": [1], "mlx5_1": [], "mlx5_10": [1], "ionic_0": [1]})
# The three calls of rdma-core's verbs.h.
VERBS = """
#include <errno.h>
static const char *names[] = {"mlx5_0", "mlx5_10", 0};
const char **ibv_get_device_list(int *count) { *count = 2; return names; }
const char *ibv_get_device_name(const char *device) { return device; }
const void *ibv_open_device(const char *device) { errno = EPERM; return device == names[0] ? device : 0; }
"""


@pytest.mark.parametrize(
    ("choice", "adapters", "faults"),
    [
        ("", ["mlx5_0", "mlx5_10", "ionic_0"], []),
        ("mlx5", ["mlx5_0", "mlx5_10"], []),
        ("^=mlx5_0", ["mlx5_10", "ionic_0"], []),
        ("mlx5_0:1,ionic_0", ["mlx5_0", "ionic_0"], []),
        ("mlx5_1", [], ["mlx5_1 is not active"]),
        ("mlx5_0:2", [], ["mlx5_0:2 is not active"]),
        ("=mlx5,ionic_0", ["ionic_0"], ["mlx5 is not there"]),
        ("^mlx5,ionic", [], ["no active RDMA adapter"]),
    ],
)
def test_adapters_are_chosen_as_nccl_writes_them(choice, adapters, faults):
    assert chosen_adapters(choice, FABRIC) == adapters
    for fault, expected in zip(adapter_faults(choice, FABRIC), faults, strict=True):
        assert expected in fault.message


def test_the_trial_names_each_way_in_which_a_container_loses_an_adapter(tmp_path):
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-o", tmp_path / "libibverbs.so.1", "-"], input=VERBS, text=True)
    command = ["prlimit", "--memlock=65536", *rdma_probe_argv(sys.executable)]
    output = subprocess.check_output(command, env={**os.environ, "LD_LIBRARY_PATH": tmp_path}, text=True)
    report = RdmaReport.parse(f"a banner\n{output}")

    def faults(*adapters):
        return [fault.message for fault in container_faults(report, adapters)]

    report.has_devices = True
    assert faults("mlx5_0", "mlx5_10", "ionic_0") == [
        "the image's libibverbs has no provider that works with ionic_0",
        "mlx5_10 cannot be opened: Operation not permitted",
        "only 64 KiB of memory may be locked",
    ]
    report.locked_bytes = -1
    assert faults("mlx5_0") == []
    report.has_devices = False
    assert faults("mlx5_0") == ["the container has no /dev/infiniband/uverbs*"]
