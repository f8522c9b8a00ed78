"""How fast `verify` and `inspect` are beside syft and `docker run`, on an image of over 4 GB of real wheels.

    scripts/with-engine --name bench .venv/bin/python benchmarks/verify.py [--prepare] [--rounds N]

The base is Debian with torch and its NVIDIA wheels; the target adds about an eighth more. Preparing them needs PyPI,
conda-forge and 25 GB, and is done once: the inputs stay in the engine and under the scripts' cache folder. Each case
is a whole command in a fresh process, and starts from a copy of the store that holds only what the case grants it.
"""

import argparse
import json
import mmap
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from imagebuilder.image.oci import CONFIG_TYPE

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from benchmarks.speed.timing import keep_bytecode  # noqa: E402
from tests.support.engine import bootstrap_base, docker, has_image, inspect_image, run_program  # noqa: E402
from tests.support.images import LAYER_TYPE, descriptor  # noqa: E402
from tests.support.mock_registry import MockRegistry  # noqa: E402
from tests.support.programs import DEV_HOME, tool_path  # noqa: E402

HOME = DEV_HOME / "benchmark-verify"
BASE, IMAGE, TORCH = "bench-base:torch", "bench:latest", "torch==2.14.0"
SITE = "/usr/local/lib/python3.11/dist-packages"
WHEELS = ["llvmlite==0.50.0", "pyarrow==27.0.0", "scipy==1.17.1", "opencv-python-headless==5.1.0.95"]
IMAGEBUILDER = [Path(sys.executable).with_name("imagebuilder"), "-C", HOME / "project"]
MAX_MEMORY_MB = 200
REPEATS = 15


class Cost(NamedTuple):
    wall: float
    cpu: float
    """Of the command alone; the engine's own work is not in it."""
    peak_mb: float


def measure(*command, store=None):
    env = {**os.environ, "IMAGEBUILDER_CACHE": str(store), "SYFT_CHECK_FOR_APP_UPDATE": "false"}
    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        child = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=output)
        _, status, usage = os.wait4(child.pid, 0)
        wall, child.returncode = time.perf_counter() - started, status
        output.seek(0)
        if status:
            sys.exit(f"{' '.join(map(str, command))} failed:\n{output.read().decode()}")
    cost = Cost(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)
    if wall > 3:
        print(f"{wall:.1f} s ({cost.cpu:.1f} s of CPU, {cost.peak_mb:.0f} MB):", *command, file=sys.stderr)
    return cost


def run(*command):
    return run_program(command, {"IMAGEBUILDER_CACHE": HOME / "store"})


def typical(costs):
    walls, cpus, peaks = zip(*costs, strict=True)
    return Cost(statistics.median(walls), statistics.median(cpus), max(peaks))


def prepare():
    run_program(["bash", "-c", '. "$0"; conda_tool syft syft', ROOT / "scripts/lib.sh"])
    (HOME / "project/locks").mkdir(parents=True, exist_ok=True)
    if not has_image(BASE):
        with tempfile.TemporaryDirectory(dir=HOME) as site:
            uv = Path(sys.executable).with_name("uv")
            run_program([uv, "pip", "install", "--no-cache", "--python-version=3.11", f"--target={site}", TORCH])
            container = docker("create", bootstrap_base({}), "true")
            docker("cp", f"{site}/.", f"{container}:{SITE}")
            docker("commit", container, BASE)
            docker("rm", container)
    tables = [f'[components.{wheel.partition("==")[0]}]\nwheel = "{wheel}"' for wheel in WHEELS]
    target = ['hardware = "h100"', f'base = "{BASE}"', "[components.torch]\nfrom-base = true", *tables]
    target.append('[[waivers]]\ncheck = "compilers"\nreason = "this base has Triton and no C compiler"')
    (HOME / "project/locks/bench.toml").write_text("\n\n".join(target) + "\n")
    for verb in ("lock", "build"):
        run(*IMAGEBUILDER, verb, "bench")


def store_before_verify(folder, *, with_layers):
    """The prepared store without any verdict, and with only the base in its index."""
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(HOME / "store", folder, copy_function=os.link, ignore=shutil.ignore_patterns("work"))
    for kind in (folder / "records").iterdir():
        if not kind.name.startswith("engine-"):
            shutil.rmtree(kind)
    for diff_id in added_layers():
        for path in folder.glob(f"index/{diff_id[7:]}*"):
            path.unlink()
    if not with_layers:
        shutil.rmtree(folder / "blobs")
    return folder


def added_layers():
    return inspect_image(IMAGE)["RootFS"]["Layers"][len(inspect_image(BASE)["RootFS"]["Layers"]) :]


def registry_bytes(scratch):
    """What a verify reads from a registry, and what the manifest, the config and the added layers come to."""
    details, blobs = inspect_image(IMAGE), HOME / "store/blobs"
    image_id = json.loads(run(*IMAGEBUILDER, "inspect", IMAGE, "--json").stdout)["id"]
    served = {image_id: (blobs / image_id[7:]).read_bytes()}
    for diff_id in added_layers():
        with (blobs / diff_id[7:]).open("rb") as file:
            served[diff_id] = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    # The base's blobs are listed and not served, so asking for one fails the run.
    layers = [
        {"mediaType": LAYER_TYPE, "digest": diff_id, "size": len(served.get(diff_id, ""))}
        for diff_id in details["RootFS"]["Layers"]
    ]
    config = descriptor(CONFIG_TYPE, served[image_id])
    served["latest"] = json.dumps({"schemaVersion": 2, "config": config, "layers": layers}).encode()
    with MockRegistry() as registry:
        registry.blobs = served
        name, store = f"docker://{registry.address}/bench", store_before_verify(scratch, with_layers=False)
        cost = measure(*IMAGEBUILDER, "verify", "bench", "--image", name, store=store)
    return cost, sum(request.sent for request in registry.requests), sum(map(len, served.values()))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--prepare", action="store_true", help="only prepare the inputs")
    parser.add_argument("--rounds", type=int, default=1, help="of the long cases; the median counts")
    options = parser.parse_args()
    prepare()
    if options.prepare:
        return 0
    keep_bytecode()
    scratch, verify = HOME / "scratch", [*IMAGEBUILDER, "verify", "bench"]
    size, base_size = (inspect_image(name)["Size"] for name in (IMAGE, BASE))
    if shutil.disk_usage(HOME).free < 2.5 * size:
        sys.exit(f"syft copies the image twice: free {2.5 * size / 1e9:.0f} GB first")
    print(f"image {size / 1e9:.2f} GB, {(size - base_size) / 1e9:.2f} GB of it added; load {os.getloadavg()[0]:.1f}")
    runs = {name: [] for name in ("syft", "first verify", "first inspect", "docker run", "verify again")}
    for _ in range(options.rounds):
        runs["syft"].append(measure(tool_path("syft", "syft"), "scan", f"docker:{IMAGE}", "-q", "-o", "json"))
        shutil.rmtree(scratch, ignore_errors=True)
        runs["first inspect"].append(measure(*IMAGEBUILDER, "inspect", IMAGE, store=scratch))
        runs["first verify"].append(measure(*verify, store=store_before_verify(scratch, with_layers=True)))
    for _ in range(REPEATS):
        runs["docker run"].append(measure("docker", "run", "--rm", "--pull=never", IMAGE, "cat", "/app/versions.txt"))
        runs["verify again"].append(measure(*verify, store=scratch))
    costs = {name: typical(each) for name, each in runs.items()}
    costs["verify in a registry"], sent, needed = registry_bytes(scratch)
    shutil.rmtree(scratch)

    print(f"\n{'':22}{'wall s':>8}{'CPU s':>8}{'peak MB':>9}")
    for name, cost in costs.items():
        print(f"{name:22}{cost.wall:8.2f}{cost.cpu:8.2f}{cost.peak_mb:9.0f}")
    peak = max(cost.peak_mb for name, cost in costs.items() if name not in ("syft", "docker run"))
    goals = []
    for ours, peer, goal in (
        ("first verify", "syft", 64),
        ("first inspect", "syft", 2),
        ("verify again", "docker run", 1),
    ):
        ratio = costs[peer].wall / costs[ours].wall
        goals.append((ratio >= goal, f"{ours}: {ratio:.2f} times as fast as {peer} (goal {goal})"))
    goals.append((0 < sent <= needed, f"from the registry: {sent:,} bytes (goal {needed:,})"))
    goals.append((peak <= MAX_MEMORY_MB, f"peak memory: {peak:.0f} MB (goal {MAX_MEMORY_MB})"))
    print("\n" + "\n".join(f"{'met   ' if met else 'MISSED'} {text}" for met, text in goals))
    return 0 if all(met for met, _ in goals) else 1


if __name__ == "__main__":
    sys.exit(main())
