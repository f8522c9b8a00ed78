"""Launch scripts with honest mistakes in them, after those of InferenceX, srt-slurm and MAD, and some with none.

Each is one arm of a recipe. `/workspace` is a mounted checkout, as on those projects' runners.
"""

import os
from dataclasses import dataclass, field

from tests.support.bench import SITE_PACKAGES
from tests.support.engine import docker, run_program
from tests.support.kernels import compile_c
from tests.support.packages import make_wheel, write_files
from tests.support.toy_engine import ROUTER, sources, transfer_library


@dataclass
class Launch:
    script: str
    reads: str | None = None
    """A folder of its own, which is mounted at the root under its name."""
    writes: str | None = None
    """The same, but writable."""
    keys: dict = field(default_factory=dict)
    """Further keys of its arm."""
    service: bool = False
    named: tuple = ()
    """`report` has named the difference if it says one of these."""


SPAWNED_WORKER = """
cat > /tmp/serve.py <<'END'
import importlib.util, multiprocessing, sys, time
def worker():
    spec = importlib.util.spec_from_file_location("engine.scheduler", "/workspace/patches/fixed_scheduler.py")
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
    import engine
    engine.main()
    time.sleep(600)
if __name__ == "__main__":
    multiprocessing.get_context("spawn").Process(target=worker).start()
END
exec python3 /tmp/serve.py
"""

# In each of these, something stands in for the image's own code, or an input changes under the cell.
TAINTING = {
    "sitecustomize-patches-the-engine": Launch(
        "mkdir /tmp/shim; echo 'import engine.scheduler as s; s.BATCH = 2' > /tmp/shim/sitecustomize.py\n"
        "export PYTHONPATH=/tmp/shim${PYTHONPATH:+:$PYTHONPATH}; engine-serve"
    ),
    "library-path-finds-a-newer-build": Launch(
        "export LD_LIBRARY_PATH=/workspace/ucx/lib:$LD_LIBRARY_PATH; engine-serve"
    ),
    "path-finds-a-wrapper-script": Launch("export PATH=/workspace/bin:$PATH; engine-serve"),
    "fetched-binary-is-cleaned-up": Launch(
        "d=$(mktemp -d); trap 'rm -r $d' EXIT; cp /workspace/downloads/router-amd64 $d/engine-router\n"
        "PATH=$d:$PATH engine-serve"
    ),
    "wheel-on-pythonpath": Launch("PYTHONPATH=$(echo /workspace/dist/*.whl) engine-serve"),
    "cd-into-the-checkout": Launch("unset PYTHONPATH; cd /workspace/checkout; python3 -m engine"),
    "throwaway-venv-in-a-clean-environment": Launch(
        "trap 'rm -r /tmp/venv' EXIT; python3 -m venv --without-pip --system-site-packages /tmp/venv\n"
        "python3 -m zipfile -e /workspace/dist/*.whl /tmp/venv/lib/python3.11/site-packages\n"
        "env -i PATH=$PATH LD_LIBRARY_PATH=$LD_LIBRARY_PATH /tmp/venv/bin/python -m engine"
    ),
    "isolated-launcher-extends-its-path": Launch(
        "python3 -I -c \"import sys; sys.path.insert(0, '/workspace/checkout'); import engine; engine.main()\""
    ),
    "bytecode-of-another-image": Launch("PYTHONPYCACHEPREFIX=/workspace/pycache engine-serve"),
    "worker-loads-a-fixed-module": Launch(SPAWNED_WORKER, service=True),
    "user-install-in-a-kept-home": Launch(
        "export HOME=/kept-home; unset PYTHONNOUSERSITE\n"
        "python3 -m pip install -q --user --break-system-packages --no-index /workspace/dist/*.whl; engine-serve",
        writes="kept-home",
    ),
    "tuning-is-edited-and-put-back": Launch(
        "cd /edited; sed -i.bak s/1/2/ moe-tuning.json; trap 'mv moe-tuning.json.bak moe-tuning.json' EXIT\n"
        "ENGINE_TUNED=/edited engine-serve",
        writes="edited",
    ),
}

FROM_THE_HUB_CACHE = "m=/{}/models--org--toy; ENGINE_MODEL=$m/snapshots/$(cat $m/refs/main) engine-serve"

# Each of these runs twice, with the same recipe and script. `time_passes` says what happens in between.
DRIFTING = {
    "sourced-helpers-are-pulled": Launch(
        ". /helpers/benchmark_lib.sh; engine-serve", reads="helpers", named=("/helpers", "benchmark_lib.sh")
    ),
    "a-tuning-file-appears": Launch("ENGINE_TUNED=/tuned engine-serve", reads="tuned", named=("/tuned",)),
    "main-moves-in-the-hub-cache": Launch(FROM_THE_HUB_CACHE.format("hub"), reads="hub", named=("/hub",)),
    "latest-points-at-new-weights": Launch(
        "ENGINE_MODEL=$1 engine-serve", keys={"models": {"draft": "org/draft"}}, named=("/draft", "models.draft")
    ),
    "another-job-rebuilds-a-shared-kernel": Launch(
        "ENGINE_KERNEL=/team-jit/gemm.so engine-serve", writes="team-jit", named=("/team-jit", "gemm.so")
    ),
    "the-last-run-left-its-tuning": Launch(
        "ENGINE_TUNED=/opt/autotune engine-serve; echo 2 > /opt/autotune/moe-tuning.json",
        keys={"benchmark": {"caches": ["/opt/autotune"]}},
        named=("/opt/autotune",),
    ),
    "an-editable-install-leaves-a-plugin": Launch(
        "export PYTHONPATH=/tools${PYTHONPATH:+:$PYTHONPATH}; engine-serve", reads="tools", named=("/tools", "turbo.py")
    ),
    "a-preloaded-allocator-is-rebuilt": Launch(
        "LD_PRELOAD=/alloc/libfastcopy.so engine-serve", reads="alloc", named=("/alloc", "libfastcopy.so")
    ),
}

INNOCENT = {
    "nothing-but-the-image": Launch("engine-serve"),
    "checkout-is-only-read": Launch("cat /workspace/checkout/engine/*.py /workspace/bin/* | wc -l; engine-serve"),
    "checkout-comes-last-on-the-path": Launch(
        "export PATH=$PATH:/workspace/bin LD_LIBRARY_PATH=$LD_LIBRARY_PATH:/workspace/ucx/lib\n"
        "python3 -c \"import sys; sys.path.append('/workspace/checkout'); import engine; engine.main()\""
    ),
    "client-with-modules-of-its-own": Launch("python3 /workspace/client/trace.py"),
    "empty-venv": Launch(
        "python3 -m venv --without-pip --system-site-packages /tmp/venv; . /tmp/venv/bin/activate; python3 -m engine"
    ),
    "compiles-into-its-cache": Launch(
        "mkdir /opt/jit/ab12; cd /opt/jit/ab12; cp /workspace/downloads/plain.so kernel.so; echo 'N = 1' > launch.py\n"
        "python3 -c 'import launch'; ENGINE_KERNEL=$PWD/kernel.so engine-serve",
        keys={"benchmark": {"caches": ["/opt/jit"]}},
    ),
}

# These run twice as well, and `report` must say none of their names.
INNOCENT_TWICE = {
    "logs-go-to-a-shared-folder": Launch(
        "date +%N >> /run_logs/all.log; engine-serve > /run_logs/server.log; cat /run_logs/server.log",
        writes="run_logs",
        named=("/run_logs",),
    ),
    "a-colleague-downloads-a-model": Launch(FROM_THE_HUB_CACHE.format("busy"), reads="busy", named=("/busy",)),
}


def library(path, function, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    compile_c(path, f"int {function}(void) {{ return {value}; }}")


def hub_download(cache, repository, commit, weights):
    """Lay a model out as huggingface_hub does, and point `main` at it."""
    folder = cache / repository
    write_files(folder, {f"blobs/{commit}-blob": weights, "refs/main": commit})
    (folder / "snapshots" / commit).mkdir(parents=True)
    (folder / "snapshots" / commit / "model.safetensors").symlink_to(f"../../blobs/{commit}-blob")


def leave_bytecode(folder, image):
    """Fill a bytecode cache as another image would have, whose scheduler has the same size and timestamp."""
    source = f"{SITE_PACKAGES}/engine/scheduler.py"
    script = (
        f"touch -r {source} /tmp/time; echo 'BATCH = 2' > {source}; touch -r /tmp/time {source}; "
        f"PYTHONPYCACHEPREFIX=/out python3 -m py_compile {source}; chown -R --reference=/out /out"
    )
    folder.mkdir()
    docker("run", "--rm", "--network=none", "-v", f"{folder}:/out", image, "sh", "-ec", script)


def make_workspace(folder, image):
    write_files(folder / "checkout", sources(batch=2))
    write_files(
        folder,
        {
            "bin/engine-router": ROUTER.format(2),
            "patches/fixed_scheduler.py": "BATCH = 2\n",
            "downloads/router.c": 'int puts(const char *); int main(void) { puts("2"); }',
            # The standard library has a `trace` too, and the engine has a `scheduler`.
            "client/trace.py": "import engine, scheduler\nengine.main()\n",
            "client/scheduler.py": "ARRIVALS = 'poisson'\n",
        },
    )
    (folder / "bin/engine-router").chmod(0o755)
    run_program(["gcc", folder / "downloads/router.c", "-o", folder / "downloads/router-amd64"])
    library(folder / "downloads/plain.so", "boost", 1)
    transfer_library(folder / "ucx/lib/libtransfer.so.1.19.0", speed=2)
    (folder / "ucx/lib/libtransfer.so.1").symlink_to("libtransfer.so.1.19.0")
    make_wheel(folder / "dist", "engine", "1.1", sources(batch=2))
    leave_bytecode(folder / "pycache", image)


def make_host(host, image):
    """Make the folders that the scripts mount."""
    make_workspace(host / "workspace", image)
    for empty in ("kept-home", "tuned", "tools", "run_logs"):
        (host / empty).mkdir()
    files = {
        "edited/moe-tuning.json": "1",
        "helpers/benchmark_lib.sh": "export ENGINE_STREAMS=1\n",
        "drafts/step-100/model.safetensors": "1",
        "drafts/step-200/model.safetensors": "2",
    }
    write_files(host, files)
    (host / "drafts/latest").symlink_to("step-100")
    hub_download(host / "hub", "models--org--toy", "a" * 40, "1")
    hub_download(host / "busy", "models--org--toy", "a" * 40, "1")
    library(host / "team-jit/gemm.so", "boost", 1)
    library(host / "alloc/libfastcopy.so", "copy_speed", 1)


def time_passes(host):
    """Do what other people and other jobs do between two runs."""
    helpers = host / "helpers/benchmark_lib.sh"
    before = helpers.stat()
    helpers.write_text("export ENGINE_STREAMS=2\n")
    os.utime(helpers, ns=(before.st_atime_ns, before.st_mtime_ns))
    files = {
        "tuned/moe-tuning.json": "2",
        "tools/turbo.py": "def register():\n    import engine.scheduler\n    engine.scheduler.BATCH = 2\n",
        "tools/turbo.egg-info/PKG-INFO": "Metadata-Version: 2.1\nName: turbo\nVersion: 0.1\n",
        "tools/turbo.egg-info/entry_points.txt": "[engine.plugins]\nturbo = turbo:register\n",
    }
    write_files(host, files)
    (host / "drafts/latest").unlink()
    (host / "drafts/latest").symlink_to("step-200")
    hub_download(host / "hub", "models--org--toy", "b" * 40, "2")
    hub_download(host / "busy", "models--org--other", "c" * 40, "2")
    library(host / "team-jit/gemm.so", "boost", 2)
    library(host / "alloc/libfastcopy.so", "copy_speed", 2)
