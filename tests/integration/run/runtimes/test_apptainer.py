"""What is particular to Apptainer. The real one runs every test here."""

import os
import shutil

from imagebuilder.model.labels import lock_tag
from imagebuilder.model.lock_file import read_lock
from tests.support.bench import FETCH, SLEEPER, python, server, url
from tests.support.engine import docker, new_name
from tests.support.hub import FILES, NAME, READ_MODEL, Hub
from tests.support.kernels import compile_c
from tests.support.places import only, processes_with
from tests.support.slurm import wait_for


def count_unpacking(placed):
    """Return a function that gives the node of each unpacking so far, be it ours or Apptainer's."""
    calls = placed.root / "unpacked"
    calls.touch()
    note = f'case "$*" in *" -d"*) echo "${{SLURMD_NODENAME:-here}}" >> {calls};; esac'
    placed.stub("unsquashfs", f'{note}; exec {shutil.which("unsquashfs")} "$@"')
    return lambda: sorted(calls.read_text().split())


@only("apptainer-slurm")
def test_two_nodes_unpack_once_each_and_scancel_leaves_nothing(placed, users_cluster):
    unpacked = count_unpacking(placed)
    far = server("b", "two", node="1", after=["first"])
    far["ready"] = {"command": python(FETCH, url("b"))}
    placed.recipe(
        ports=["a", "b"],
        sweep={"n": [1, 2]},
        services={"first": server("a", "one"), "second": far},
        benchmark={"command": python(FETCH, url("a"), "http://${{ nodes[1].address }}:${{ port.b }}")},
    )
    mark = f"{placed.root}-mark"
    sleeper = {"command": ["sh", "-c", "echo asleep; sleep 600; :", mark]}
    placed.recipe("long", services={"far": sleeper | {"node": "1"}}, benchmark=SLEEPER)
    placed.hand_over()
    placed.run()
    result = placed.result()
    assert placed.log(cell=1) == "got one two\n"
    assert (result["executor"], result["verified"]) == ("slurm+apptainer", True)
    assert [host["name"] for host in result["hosts"]] == ["n1", "n2"]
    assert unpacked() == ["n1", "n2"]
    assert not list(placed.scratch.iterdir())

    placed.run("--detach", name="long")
    placed.wait_for_log("asleep", name="long", count=2)
    users_cluster.drain()
    assert placed.result("long")["status"] == "cancelled"
    wait_for(lambda: not processes_with(mark) and not list(placed.scratch.iterdir()), "the nodes to be cleared")


@only("apptainer")
def test_a_user_with_no_engine_runs_a_pushed_image_and_repeats_the_run(placed, registry):
    lock = lock_tag(read_lock(placed.root / "locks" / f"{placed.target}.lock").digest)
    pushed = f"{registry}/apptainer/{placed.target}:{lock}"
    docker("tag", f"{placed.target}:latest", pushed)
    docker("push", pushed)
    docker("rmi", pushed)
    hub = Hub()
    hub.publish(FILES)
    placed.env |= hub.env(placed.root.parent / "hf")
    placed.root = placed.root.rename(placed.root.with_name('it\'s a "b", c:d $(e)'))
    placed.site(squashfs="../images", registry=f"{registry}/apptainer")
    placed.recipe(model={"name": NAME, "revision": "main"}, benchmark={"command": READ_MODEL})
    placed("fetch", NAME)
    hub.stop()
    placed.run()
    assert placed.log() == "from the hub first shard\n"
    assert (placed.result()["executor"], placed.result()["verified"]) == ("apptainer", True)

    placed.site(squashfs="../images")
    shutil.rmtree(placed.env["IMAGEBUILDER_CACHE"])
    again = placed("rerun", placed.folders()[0], "--json").json
    assert (again["status"], again["origin"]["departures"]) == ("passed", [])
    assert "import alpha" in placed("exec", placed.target, "-e", "BREAK_ALPHA=1", "--", "true", expect=1).stderr

    [squashfs] = placed.root.parent.glob("images/*.sqsh")
    with squashfs.open("r+b") as file:
        file.seek(4096)
        file.write(b"damage")
    assert "is not the squashfs that was verified" in placed("exec", placed.target, "--", "true", expect=1).stderr


@only("apptainer-root")
def test_an_image_that_can_be_mounted_is_not_unpacked_and_apptainers_failure_is_no_verdict(placed):
    unpacked = count_unpacking(placed)
    script = "printf 'a ${{ b }}'; printf oops >&2; echo > /usr/bin/ls"
    done = placed("exec", placed.target, "--", "sh", "-c", script, expect=1)
    assert done.stdout == "a ${{ b }}"
    assert "oops" in done.stderr and "Read-only file system" in done.stderr
    assert unpacked() == []

    real = shutil.which("apptainer", path=placed.env["PATH"])
    without = placed.env["PATH"].rpartition(":")[0]
    assert (
        "apptainer is not installed"
        in placed("exec", placed.target, "--", "true", env={"PATH": without}, expect=3).text
    )
    # The real program fails, over a mount whose source is gone.
    placed.stub("apptainer", f'case "$*" in *doomed*) export APPTAINER_BIND=/gone;; esac; exec {real} "$@"')
    failed = placed("exec", placed.target, "--", "echo", "doomed", expect=3)
    assert "could not start" in failed.stderr and "/gone" in failed.stderr


LOAD = """
import ctypes, json, os
libraries = {name: ctypes.CDLL(name).whose() for name in ("libcuda.so.1", "libnvidia-ml.so.1")}
try:
    ctypes.CDLL("libGL.so.1")
except OSError:
    libraries["libGL.so.1"] = None
json.dump([libraries, os.environ["CUDA_VISIBLE_DEVICES"], os.environ["LD_LIBRARY_PATH"]], open("seen", "w"))
"""


@only("apptainer-root")
def test_a_process_with_gpus_gets_the_nodes_driver_and_no_other_library_of_the_node(placed, built, slim_base):
    target = new_name("h100")
    text = f'hardware = "h100"\nbase = "{slim_base}"\n[env]\nLD_LIBRARY_PATH = "/usr/local/cuda/lib64"\n'
    (placed.root / f"locks/{target}.toml").write_text(text)
    with_engine = {**built.env, "DOCKER_HOST": docker("context", "inspect", "--format={{.Endpoints.docker.Host}}")}
    placed("lock", target, env=with_engine)
    placed("build", target, env=with_engine)
    placed.site(squashfs="images")
    placed("export", target, env=with_engine)
    docker("rmi", f"{target}:latest")

    # Apptainer finds the driver in the loader's cache.
    listed = ""
    for name in ("libcuda.so.1", "libnvidia-ml.so.1", "libGL.so.1"):
        library = compile_c(placed.root / name, "int whose(void) { return 42; }", f"-Wl,-soname,{name}")
        listed += f"\t{name} (libc6,x86-64) => {library}\n"
    placed.stub("ldconfig", f"printf '3 libs found in cache\n{listed}'")
    gpus = "".join(f"GPU-{target}-{number}, 9.0, 580.65.06, NVIDIA H100\n" for number in range(3))
    placed.stub("nvidia-smi", f"case $1 in --query-gpu=uuid,comp*) printf '{gpus}';; esac")
    placed.target = target
    no_driver = ["sh", "-c", "! python3 -c 'import ctypes; ctypes.CDLL(\"libcuda.so.1\")' && echo up && sleep 600"]
    placed.recipe(
        services={"cpu": {"command": no_driver, "ready": {"log": "up\n"}}},
        benchmark={"command": python(LOAD), "gpus": "2"},
    )
    placed.run(env={"CUDA_VISIBLE_DEVICES": "1,2"})
    libraries, visible, library_path = placed.seen()
    assert libraries == {"libcuda.so.1": 42, "libnvidia-ml.so.1": 42, "libGL.so.1": None}
    assert visible == "1,2"
    assert library_path.startswith("/usr/local/cuda/lib64:")
    [cell] = placed.result()["cells"]
    assert (cell["tainted"], cell["unobserved"]) == ([], [])
    assert "/.singularity.d/libs/libcuda.so.1" in [code["path"] for code in cell["outside_code"]]


@only("apptainer")
def test_amd_gpus_are_shared_out_and_the_images_own_rocm_runs(placed, built):
    placed.target = built.gpu_target
    built("export", placed.target, "--squashfs", placed.root / "images", env={"IMAGEBUILDER_CONFIG": os.devnull})
    placed.site(squashfs="images")
    (placed.root / "libamdhip64.so").touch()
    placed.stub(
        "ldconfig", f"printf '1 libs found in cache\n\tlibamdhip64.so (libc6) => {placed.root}/libamdhip64.so\n'"
    )
    placed.stub("rocm_agent_enumerator", "yes gfx950 | head -n 4")
    show = "echo on $HIP_VISIBLE_DEVICES$ROCR_VISIBLE_DEVICES$LD_LIBRARY_PATH $(ls /.singularity.d/libs 2>/dev/null)"
    show += "; ulimit -s"
    service = {"command": ["sh", "-c", f"{show}; sleep 600"], "ready": {"log": "on "}}
    placed.recipe(
        services={"gpu": service | {"gpus": "2"}, "cpu": service},
        benchmark={"command": ["sh", "-c", show], "gpus": "1"},
    )
    placed.hand_over()
    placed.run(env={"ROCR_VISIBLE_DEVICES": "1,2,3", "APPTAINER_ROCM": "1"})
    assert [placed.log(name).splitlines()[0] for name in ("gpu", "cpu", "benchmark")] == ["on 1,2", "on -1", "on 3"]
    assert placed.log().splitlines()[1] == "65536"
