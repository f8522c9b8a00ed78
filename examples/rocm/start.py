"""Runs in the image, and makes each component do what it can do without a GPU."""

import ctypes
import os
import socket
import subprocess
import time


def output(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def mori():
    import mori.io
    import mori.ops

    engine = mori.io.IOEngine("prefill", mori.io.IOEngineConfig(host="127.0.0.1", port=free_port()))
    return f"made the transfer engine {engine.get_engine_desc().key}"


def flydsl():
    os.environ.update(COMPILE_ONLY="1", FLYDSL_GPU_ARCH=os.environ["PYTORCH_ROCM_ARCH"])
    import flydsl.compiler as flyc
    import flydsl.expr as fx

    @flyc.kernel
    def kernel():
        fx.printf("thread {}", fx.thread_idx.x)

    @flyc.jit
    def launch():
        kernel().launch(grid=(1, 1, 1), block=(64, 1, 1))

    launch()
    return "compiled a kernel"


def mooncake():
    from mooncake.store import MooncakeDistributedStore

    port = free_port()
    command = ["mooncake_master", f"--port={port}", f"--metrics_port={free_port()}"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True) as master:
        try:
            wait_for(port)
            store = MooncakeDistributedStore()
            failed = store.setup("127.0.0.1", "P2PHANDSHAKE", 2**26, 2**24, "tcp", "", f"127.0.0.1:{port}")
            assert not failed and not store.put("key", b"a KV block")
            value = store.get("key")
            store.close()
        finally:
            os.killpg(master.pid, 9)
    return f"stored and read {value.decode()} over TCP"


def wait_for(port):
    for _ in range(600):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    raise TimeoutError(f"nothing listens on port {port}")


def cupy():
    import cupy

    try:
        return f"added on the GPU: {int(cupy.arange(4).sum())}"
    except cupy.cuda.runtime.CUDARuntimeError as error:
        return f"reached HIP, which says {error}"


def ucx():
    ctypes.CDLL("/usr/local/ucx/lib/ucx/libuct_rocm.so")
    ctypes.CDLL("/usr/local/ucx/lib/ucx/libuct_ib_mlx5.so")
    [final] = (
        line for line in output("ucx_perftest", "-l", "-t", "tag_lat", "-n", "1000").splitlines() if "Final" in line
    )
    return f"loaded its ROCm and mlx5 modules, and sent {final.split()[1]} messages"


for component in (mori, flydsl, mooncake, cupy, ucx):
    print(f"{component.__name__}: {component()}", flush=True)
