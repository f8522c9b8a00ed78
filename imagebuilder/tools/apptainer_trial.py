"""Finding out what a site's apptainer.conf, or its script around Apptainer, does to a container."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable

from imagebuilder.common.errors import Unavailable
from imagebuilder.common.files import within
from imagebuilder.model.plan import Mount
from imagebuilder.tools.host.mount_table import mounts_in

TRIAL_MOUNT = Mount("/dev/shm", "/.imagebuilder-trial")
# No option overrides these settings, and Apptainer starts the command all the same. It would then
# read the image's file in place of a mounted one, or find no RDMA adapter and use sockets.
_NEEDS = {
    f"-d {TRIAL_MOUNT.destination}": "leaves out the mounts that it is given (`user bind control` in apptainer.conf)",
    f"/dev/shm -ef {TRIAL_MOUNT.destination}": "hides the node's devices (`mount dev` in apptainer.conf)",
    "-d /sys/class": "hides the node's GPUs and adapters (`mount sys` in apptainer.conf)",
    "-d /proc/self": "hides the node's processes (`mount proc` in apptainer.conf)",
    # Its "underlay" makes every folder of the image a mount, and so hides which code came from outside.
    '"$(stat -c %d /)" = "$(stat -c %d /usr/bin)"': "uses no overlay (`enable overlay` in apptainer.conf)",
    "! -w /": "makes the image writable (a script around it may add an overlay)",
}
_SHARED_NAMESPACES = ("pid", "ipc", "net")
_APPTAINERS_OWN = ("/proc", "/sys", "/dev", "/etc/passwd", "/etc/group", "/etc/resolv.conf", TRIAL_MOUNT.destination)
_OWN_INSTALL = "ask the site to change that, or put an Apptainer of your own first on PATH; conda-forge has one"


def trial_command() -> list[str]:
    """Return the command of a container that has `TRIAL_MOUNT`. `added_mounts` reads what it prints."""
    lines = [f"[ {test} ] || echo {shlex.quote(fault)}" for test, fault in _needs().items()]
    lines += [r"printf '\0'", "command -p cat /proc/self/mountinfo", "exit 0"]
    return ["/usr/bin/env", "/bin/sh", "-c", "\n".join(lines)]


def _needs() -> dict[str, str]:
    needs = dict(_NEEDS)
    for kind in _SHARED_NAMESPACES:
        link = f"/proc/self/ns/{kind}"
        test = f'"$(readlink {link})" = "{os.readlink(link)}"'
        needs[test] = f"cuts a container off from the others (a script around it may add --{kind})"
    return needs


def added_mounts(trial_output: bytes) -> tuple[str, ...]:
    """Return where the site mounts something of its own. Refuse containers that are not what a run needs."""
    complaints, _, mount_table = os.fsdecode(trial_output).partition("\0")
    faults = [fault for fault in _needs().values() if fault in complaints]
    mounts = mounts_in(mount_table)
    if any(mount.place == "/" and "/overlay-images/" in mount.options for mount in mounts):
        faults.append("lays other files over the image (a script around it may add an overlay)")
    if faults:
        raise Unavailable(f"this Apptainer {faults[0]}", hint=_OWN_INSTALL)
    places = [mount.place for mount in mounts if mount.place != "/"]
    return tuple(place for place in places if not any(within(place, own) for own in _APPTAINERS_OWN))


def require_uncovered(mounts: Iterable[Mount], added: tuple[str, ...]) -> None:
    """Refuse a mount that one of the site's would hide, in whole or in part. Apptainer makes the site's last."""
    for mount in mounts:
        for place in added:
            if within(place, mount.destination) or within(mount.destination, place):
                raise Unavailable(
                    f"a script around this Apptainer mounts {place}, over the run's own {mount.destination}",
                    hint=f"choose another place for that mount if it is yours; else {_OWN_INSTALL}",
                )
