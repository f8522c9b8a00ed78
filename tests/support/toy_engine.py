"""A toy inference engine, whose rate depends on each kind of thing that a real engine's does."""

from tests.support.kernels import compile_c
from tests.support.packages import make_wheel

PINNED_RATE = 100
"""What it prints with nothing but the image."""

ENGINE = '''
import ctypes, importlib.metadata, json, os, pathlib, subprocess
from engine import scheduler

def number_in(variable, name):
    """The number in a file of the folder that the variable names, or 1 if there is no such file."""
    path = pathlib.Path(os.environ.get(variable, "/nowhere"), name)
    return json.loads(path.read_text()) if path.exists() else 1

def rate():
    for plugin in importlib.metadata.entry_points(group="engine.plugins"):
        plugin.load()()
    found = 100 * scheduler.BATCH * ctypes.CDLL("libtransfer.so.1").speed()
    found *= int(subprocess.check_output("engine-router"))
    found *= int(os.environ.get("ENGINE_STREAMS", 1))
    found *= number_in("ENGINE_MODEL", "model.safetensors") * number_in("ENGINE_TUNED", "moe-tuning.json")
    if kernel := os.environ.get("ENGINE_KERNEL"):
        found *= ctypes.CDLL(kernel).boost()
    return found

def main():
    print("rate", rate(), flush=True)
'''
ROUTER = "#!/bin/sh\necho {}\n"
# The exported function calls another, which a preloaded library can take over.
TRANSFER = "int copy_speed(void) {{ return {}; }} int speed(void) {{ return copy_speed(); }}"


def sources(batch=1):
    """The engine's Python files. With another batch size, they are someone's working copy."""
    return {
        "engine/__init__.py": ENGINE,
        "engine/__main__.py": "import engine\nengine.main()\n",
        "engine/scheduler.py": f"BATCH = {batch}\n",
    }


def transfer_library(path, speed=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    return compile_c(path, TRANSFER.format(speed), "-Wl,-soname,libtransfer.so.1")


def pinned_wheel(folder, scratch):
    """The wheel that the image is built from: the package, a shared library and two programs."""
    files = sources()
    files["engine/lib/libtransfer.so.1"] = transfer_library(scratch / "libtransfer.so.1")
    files["engine-1.0.data/scripts/engine-router"] = ROUTER.format(1)
    return make_wheel(folder, "engine", "1.0", files, scripts={"engine-serve": "engine:main"})
