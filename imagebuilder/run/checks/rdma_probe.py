"""Opens each RDMA adapter as NCCL or UCX would, and prints what happened as one line of JSON.

The text of this file runs in a container, on any Python 3, and so uses only the standard library.
"""

import ctypes
import glob
import json
import os
import resource

MARK = "imagebuilder-rdma "


def open_adapters() -> "dict[str, str]":
    """Return why each adapter that libibverbs has a provider for cannot be opened, or "" if it can."""
    verbs = ctypes.CDLL("libibverbs.so.1", use_errno=True)
    verbs.ibv_get_device_list.restype = ctypes.POINTER(ctypes.c_void_p)
    verbs.ibv_get_device_name.restype = ctypes.c_char_p
    verbs.ibv_open_device.restype = ctypes.c_void_p
    count = ctypes.c_int(0)
    devices = verbs.ibv_get_device_list(ctypes.byref(count))
    errors = {}
    for index in range(count.value):
        device = ctypes.c_void_p(devices[index])
        name = verbs.ibv_get_device_name(device).decode()
        errors[name] = ""
        if not verbs.ibv_open_device(device):
            errors[name] = os.strerror(ctypes.get_errno())
    return errors


def report() -> "dict[str, object]":
    """Return the fields of `rdma.RdmaReport`."""
    found = {
        "has_devices": bool(glob.glob("/dev/infiniband/uverbs*")),
        "locked_bytes": resource.getrlimit(resource.RLIMIT_MEMLOCK)[0],
    }
    try:
        return {**found, "adapters": open_adapters()}
    except (OSError, AttributeError) as error:
        return {**found, "library_error": str(error)}


if __name__ == "__main__":
    print(MARK + json.dumps(report()), flush=True)
