"""What links this machine's GPUs to other machines': RDMA adapters, and NVLink's IMEX channels."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

import msgspec

VERBS_DEVICES = "/dev/infiniband"
IMEX_CHANNELS = "/dev/nvidia-caps-imex-channels"


class Fabric(msgspec.Struct, kw_only=True):
    """One machine's share of a cluster's fast network."""

    adapters: dict[str, list[int]] = {}
    """The active ports of each RDMA adapter, by a name such as `mlx5_0`."""
    has_verbs_devices: bool = False
    imex_channels: list[int] = []
    """Those that this user may open."""


def find_fabric() -> Fabric:
    """Return what the kernel lists."""
    # libibverbs takes sysfs from the same variable.
    adapters = Path(os.environ.get("SYSFS_PATH", "/sys"), "class/infiniband")
    return Fabric(
        adapters={adapter.name: _active_ports(adapter) for adapter in sorted(adapters.glob("*"))},
        has_verbs_devices=any(Path(VERBS_DEVICES).glob("uverbs*")),
        imex_channels=_imex_channels(),
    )


def _active_ports(adapter: Path) -> list[int]:
    ports = []
    for state in adapter.glob("ports/*/state"):
        with contextlib.suppress(OSError):
            if state.read_text().strip() == "4: ACTIVE":
                ports.append(int(state.parent.name))
    return sorted(ports)


def _imex_channels() -> list[int]:
    channels = []
    for file in Path(IMEX_CHANNELS).glob("channel[0-9]*"):
        # Slurm keeps other jobs' channels from us by its control group, which only opening one shows.
        with contextlib.suppress(OSError), file.open("rb"):
            channels.append(int(file.name.removeprefix("channel")))
    return sorted(channels)
