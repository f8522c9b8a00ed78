"""What a cluster's enroot, and its own settings, can do to a run. pyxis and enroot are a stand-in, and Slurm is real."""

import json
import os
import re
import shutil
import signal
from pathlib import Path

import pytest

from tests.support import pyxis
from tests.support.bench import SITE_PACKAGES, SLEEPER, python
from tests.support.engine import run_program
from tests.support.slurm import Cluster, wait_for

SHOW_ALPHA = python("import alpha, os; print(alpha.VALUE, os.environ.get('MINE'), os.environ.get('PYTHONPATH'))")
ON_BOTH_NODES = {"services": {"far": SLEEPER | {"node": "1"}}, "benchmark": SLEEPER}


class Site:
    """The cluster's side of enroot."""

    def __init__(self, folder, scratch):
        self.folder = folder
        self.scratch = scratch

    def write(self, name, text):
        (self.folder / name).write_text(text)
        (self.folder / name).chmod(0o755)

    def events(self, kind):
        lines = (self.folder / "events").read_text().splitlines()
        return sorted(line for line in lines if line.split()[1] == kind)

    def left_behind(self):
        return [*self.folder.glob("data/*/pyxis_*"), *self.scratch.glob("imagebuilder-*")]


@pytest.fixture(scope="module")
def cluster():
    cluster = Cluster(SelectTypeParameters="CR_Core_Memory", DefMemPerCPU=100)
    yield cluster
    cluster.stop()


@pytest.fixture
def site(bench, built, cluster, tmp_path):
    site = Site(tmp_path / "pyxis", tmp_path / "scratch")
    site.scratch.mkdir()
    pyxis.install(site.folder, cluster.bin / "srun")
    bench.env |= cluster.env | {"PATH": f"{site.folder}:{cluster.env['PATH']}", "TMPDIR": site.scratch}
    site.settings = {"slurm": {}, "runtime": "enroot", "squashfs": str(built.root.parent / "images")}
    bench.site(**site.settings)
    yield site
    cluster.drain()


@pytest.fixture
def working_copy(tmp_path):
    folder = tmp_path / "checkout/alpha"
    folder.mkdir(parents=True)
    (folder / "__init__.py").write_text('VALUE = "edited"')
    return folder


def test_a_users_settings_do_not_apply_and_the_clusters_are_in_the_result(bench, site, working_copy, tmp_path):
    for name, line in (("mounts.d/a.fstab", f"{working_copy} {SITE_PACKAGES}/alpha"), ("environ.d/a.env", "MINE=1")):
        (tmp_path / "config/enroot" / name).parent.mkdir(parents=True)
        (tmp_path / "config/enroot" / name).write_text(line)
    site.write("etc/mounts.d/50.fstab", f"{working_copy} /lustre none bind,ro")
    site.write("etc/environ.d/50.env", "NCCL_IB_SL=3\nBAKED=cluster\nSITE_API_KEY=sk4Jq9wZx81LmN0p")
    site.write("etc/hooks.d/50.sh", '#!/bin/sh\necho UCX_TLS=rc >> "$ENROOT_ENVIRON"')
    bench.recipe(benchmark={"command": SHOW_ALPHA})
    bench.run(env={"XDG_CONFIG_HOME": tmp_path / "config"})
    assert bench.log() == "locked None None\n"
    unplanned = bench.result()["cells"][0]["unplanned"]["benchmark"]
    assert unplanned["variables"] == {"NCCL_IB_SL": "3", "UCX_TLS": "rc", "SITE_API_KEY": "***"}
    assert list(unplanned["mounts"]) == ["/lustre"] and unplanned["mounts"]["/lustre"].endswith("checkout/alpha")
    bench("report", *bench.folders(), "--html", bench.root / "page.html")
    assert "<code>NCCL_IB_SL=3</code> in benchmark" in (bench.root / "page.html").read_text()
    assert not [file for file in bench.root.rglob("*") if file.is_file() and b"sk4Jq9" in file.read_bytes()]


def test_a_clusters_mount_or_hook_that_covers_the_images_files_taints_before_the_benchmark(bench, site, working_copy):
    # No process loads either as code, so only the comparison with the plan can tell.
    site.write("etc/mounts.d/50.fstab", f"{working_copy} /lib/python3.11/wsgiref\n{working_copy} /usr/share/perl5")
    hook = f'#!/bin/sh\ncd "$ENROOT_ROOTFS"; cp -p {working_copy}/__init__.py usr/bin/tac; rm -f usr/bin/nl'
    site.write("etc/hooks.d/50.sh", hook)
    bench.recipe(services={"api": SLEEPER}, benchmark={"command": "touch ran"})
    assert "tainted" in bench.run(expect=1).stderr
    tainted = {taint["path"] for taint in bench.result()["cells"][0]["tainted"]}
    assert tainted == {"/usr/lib/python3.11/wsgiref", "/usr/share/perl5", "/usr/bin/tac", "/usr/bin/nl"}
    assert not list(bench.root.rglob("ran")) and not site.left_behind()


def test_what_a_hook_adds_is_in_the_result_and_taints_if_it_displaces_the_images(bench, site):
    # The link is one that ldconfig might make.
    harmless = "touch bin/site-tool lib/libsite.so share/notes; ln -sf libz.so.1 lib/libz.so.9"
    site.write("etc/hooks.d/50.sh", f'#!/bin/sh\ncd "$ENROOT_ROOTFS/usr/local"; {harmless}')
    bench.recipe(benchmark={"command": "true"})
    bench.run()
    added = bench.result()["cells"][0]["unplanned"]["benchmark"]
    assert added["files"] == ["/usr/local/bin/site-tool", "/usr/local/lib/libsite.so"]

    harmful = {"/usr/local/bin/tac", "/usr/local/lib/libbz2.so.9", "/etc/ld.so.preload"}
    site.write("etc/hooks.d/50.sh", "\n".join(["#!/bin/sh", *(f'touch "$ENROOT_ROOTFS{path}"' for path in harmful)]))
    bench.recipe("displaced", benchmark={"command": "true"})
    bench.run(name="displaced", expect=1)
    assert {taint["path"] for taint in bench.result("displaced")["cells"][0]["tainted"]} == harmful


def test_only_the_drivers_own_files_are_left_out_of_the_result(bench, site, working_copy):
    driver = ["/usr/lib/libcuda.so.580.1", "/usr/lib/libEGL_nvidia.so.0", "/usr/lib/firmware/nvidia/580.1/gsp.bin"]
    others = ["/usr/lib/libcudart.so.12", "/usr/local/nvidia/lib/libnccl.so.2"]
    site.write("etc/mounts.d/50.fstab", "\n".join(f"{working_copy}/__init__.py {path}" for path in driver + others))
    bench.recipe(benchmark={"command": "true"})
    bench.run()
    assert list(bench.result()["cells"][0]["unplanned"]["benchmark"]["mounts"]) == others


def test_a_cluster_cannot_give_a_container_namespaces_of_its_own(bench, site):
    site.write("etc/enroot.conf", "ENROOT_UNSHARE_NET yes\nENROOT_UNSHARE_IPC yes")
    links = ["/proc/self/ns/net", "/proc/self/ns/ipc"]
    bench.recipe(benchmark={"command": ["readlink", *links]})
    bench.run()
    assert bench.log().split() == list(map(os.readlink, links))


def test_a_users_defaults_for_slurm_neither_pin_nor_prepare_a_process(bench, site):
    site.write("prolog", "#!/bin/sh\necho export OF_THE_PROLOG=1")
    defaults = {"SLURM_CPU_BIND": "map_cpu:0", "SLURM_MEM_BIND": "local", "SLURM_TASK_PROLOG": site.folder / "prolog"}
    bench.recipe(benchmark={"command": "env"})
    bench.run(env=defaults)
    assert "BAKED=image" in bench.log() and not re.search("map_cpu|MEM_BIND|PROLOG", bench.log())


@pytest.mark.parametrize("blinding", ["rm -f usr/bin/find", "touch -d @$(date +%s) .enroot.lock"])
def test_without_find_or_fine_times_what_the_hooks_did_is_unknown_and_never_clean(bench, site, blinding):
    site.write("etc/hooks.d/50.sh", f'#!/bin/sh\ncd "$ENROOT_ROOTFS"; {blinding}')
    bench.recipe(benchmark={"command": "true"})
    bench.run()
    [cell] = bench.result()["cells"]
    assert cell.get("unplanned") is None and "did not report" in " ".join(cell["unobserved"])


def test_each_node_proves_its_own_squashfs(bench, site, tmp_path):
    shared = Path(bench("export", bench.target).stdout.strip())
    own_disk = shutil.copytree(shared.parent, tmp_path / "disk")
    with (own_disk / shared.name).open("r+b") as file:
        file.seek(-1, os.SEEK_END)  # In the padding, so that it would still unpack.
        file.write(b"x")
    site.write("n2.fstab", f"{own_disk} {shared.parent}")
    bench.recipe(services={"near": SLEEPER}, benchmark={"command": "true", "node": "1"})
    assert re.search("on n2: .* is not the squashfs that was verified", bench.run(expect=1).stderr)
    assert not site.left_behind()


def test_an_image_is_unpacked_once_a_node_and_time_counts_from_the_commands_start(bench, site):
    site.write("pyxis.conf", "seconds=2\ncontainer_scope=job")
    polite = "trap 'echo stopped; exit' TERM; date +%s.%N; sleep 600 & wait"
    far = {"command": ["sh", "-c", polite], "node": "1", "ready": {"alive": 3}}
    bench.recipe(services={"far": far}, benchmark={"command": "date +%s.%N", "timeout": 1.9})
    bench.run()
    began, stopped = bench.log("far").splitlines()[:2]
    assert float(bench.log()) - float(began) > 3 + 2 - 0.5 and stopped == "stopped"
    assert [line.split()[0] for line in site.events("create")] == ["n1", "n2"]
    assert not site.left_behind()


@pytest.mark.parametrize("ending", ["ctrl-c", "scancel", "scancel while unpacking"])
def test_nothing_is_left_behind(bench, cluster, site, ending):
    bench.recipe(**ON_BOTH_NODES)
    if ending == "scancel while unpacking":
        site.write("pyxis.conf", "seconds=600")
    launcher = bench.launch()
    wait_for(lambda: len(list(site.folder.glob("data/*/pyxis_*"))) == 2, "both nodes to unpack")
    if ending != "scancel while unpacking":
        bench.wait_for_log("asleep", count=2)
    if ending == "ctrl-c":
        launcher.send_signal(signal.SIGINT)
        assert launcher.wait() == 130
        assert not site.left_behind()
    else:
        cluster.ask("scancel", *cluster.jobs())
        assert launcher.wait() == 3
        wait_for(lambda: not site.left_behind(), "the nodes to be cleared")
    assert bench.result()["status"] == "cancelled"


def test_a_failed_start_is_no_verdict_and_what_dead_jobs_left_goes_too(bench, site):
    of_others = [site.folder / "data/n1" / name for name in ("pyxis_mine", "pyxis_imagebuilder-9999-n7_0")]
    for folder in (*of_others, site.folder / "data/n1/pyxis_imagebuilder-9999-n1_0"):
        folder.mkdir(parents=True)
    site.write("etc/mounts.d/50.fstab", "/no/such/folder /lustre")
    bench.recipe(benchmark={"command": "true"})
    said = bench.run(expect=3).stderr
    assert "pyxis could not start" in said and "/no/such/folder" in said
    assert sorted(site.left_behind()) == sorted(of_others)


def test_devices_arrive_where_dev_is_restricted_and_only_for_those_who_asked(bench, site, tmp_path):
    # n1 gets a /dev with files in the places of an AMD GPU's, and n2 has none.
    dev = tmp_path / "dev"
    (dev / "dri").mkdir(parents=True)
    for name in ("kfd", "dri/renderD128", "fabric", "other"):
        (dev / name).touch()
    lines = [f"/dev/{name} {dev}/{name}" for name in pyxis.RESTRICTED_DEVICES]
    site.write("n1.fstab", "\n".join([*lines, f"{dev} /dev"]))
    site.write("etc/enroot.conf", "ENROOT_RESTRICT_DEV y")
    bench.stub("rocm_agent_enumerator", "echo gfx950")
    bench.site(**site.settings | {"slurm": {"request-gpus": False}}, devices=["/dev/fabric"])
    bench.target = bench.gpu_target
    show = "echo $(ls -d /dev/kfd /dev/dri/* /dev/fabric /dev/other 2> /dev/null) on $HIP_VISIBLE_DEVICES"
    worker = {"command": ["sh", "-c", f"{show}; exec sleep 600"], "gpus": "1", "ready": {"log": " on "}}
    bench.recipe(services={"worker": worker}, benchmark={"command": ["sh", "-c", show]})
    bench.run()
    assert bench.log("worker").splitlines()[0] == "/dev/dri/renderD128 /dev/fabric /dev/kfd on 0"
    assert bench.log() == "/dev/fabric on -1\n"
    bench.recipe("far", services={"worker": worker}, benchmark={"command": "true", "node": "1"})
    assert re.search("on n2: .*/dev/fabric", bench.run(name="far", expect=3).stderr)


def test_hooks_get_the_sites_variables_and_what_they_then_rewrite_is_seen(bench, site):
    bench.site(**site.settings, env={"MELLANOX_VISIBLE_DEVICES": "0,2", "MELLANOX_MOUNT_DRIVER": "1"})
    site.write("etc/hooks.d/50.sh", '#!/bin/sh\n[ -z "$MELLANOX_MOUNT_DRIVER" ] || echo >> $ENROOT_ROOTFS/usr/bin/tac')
    bench.recipe(benchmark={"command": "true"})
    bench.run(expect=1)
    assert set(site.events("hook")) == {"n1 hook MELLANOX_MOUNT_DRIVER=1 MELLANOX_VISIBLE_DEVICES=0,2"}
    # What enroot's own hooks write is no taint.
    assert [taint["path"] for taint in bench.result()["cells"][0]["tainted"]] == ["/usr/bin/tac"]


@pytest.mark.parametrize(("options", "megabytes"), [([], "1000"), (["--mem=300"], "300")])
def test_a_whole_node_comes_with_all_its_memory_unless_the_site_names_some(bench, cluster, site, options, megabytes):
    bench.site(**site.settings | {"slurm": {"sbatch-options": options}})
    bench.recipe(benchmark=SLEEPER)
    bench.run("--detach")
    wait_for(lambda: cluster.ask("squeue", "-h", "--states=RUNNING"), "the job to start")
    assert f"AllocMem={megabytes} " in cluster.ask("scontrol", "show", "node", "n1")


def test_a_cluster_may_hide_its_nodes_and_steps(bench, cluster, site):
    # Under PrivateData=nodes and enable_stepmgr. The first does not hold for Slurm's own user, who we are.
    bench.stub("scontrol", f'case "$*" in *"show node"*|*"show step"*) exit 1;; esac; exec {cluster.bin}/scontrol "$@"')
    bench.stub("squeue", f'case "$*" in *--steps*) exit;; esac; exec {cluster.bin}/squeue "$@"')
    bench.site(**site.settings, interface="lo")  # The names of these nodes have no addresses.
    polite = ["sh", "-c", "trap 'echo stopped; exit' TERM; echo up; sleep 600 & wait"]
    far = {"command": polite, "node": "1", "ready": {"log": "up"}}
    bench.recipe(services={"far": far}, benchmark={"command": "true"})
    bench.run()
    assert bench.log("far").split()[:2] == ["up", "stopped"]


def test_a_profile_does_not_apply_and_a_process_can_write_where_docker_lets_it(bench, site, slim_base, derive_image):
    lines = ["COPY profile /etc/profile.d/a.sh", "COPY profile /data/seed", "VOLUME /data"]
    # enroot's hook overwrites the node's time zone in the image, which is no taint.
    lines += [f"COPY profile {Path('/etc/localtime').resolve()}", "COPY profile /etc/localtime"]
    # Nor are the cluster's homes, or the container's own /tmp.
    lines += ["COPY profile /home/ubuntu/.bashrc", "COPY profile /tmp/left"]
    site.write("etc/mounts.d/50.fstab", f"{site.scratch} /home")
    base = derive_image(slim_base, lines, {"profile": "export PYTHONPATH=/opt/other"})
    target = bench.root / "locks" / f"{bench.target}.toml"
    target.write_text(target.read_text().replace(slim_base, base))
    bench("lock", bench.target)
    # Under a name of its own, so that the image of the other tests stays.
    for file in target.parent.glob(f"{bench.target}.*"):
        file.rename(file.with_stem(base.partition(":")[0] + "-built"))
    bench.target = base.partition(":")[0] + "-built"
    bench("build", bench.target)
    script = 'touch a /var/tmp/a /data/a "$HOME/a" && pwd && ls /data && stat -fc %T /tmp && echo "[$PYTHONPATH]"'
    bench.recipe(benchmark={"command": ["sh", "-c", script], "workdir": "/not/there"})
    try:
        bench.run()
    finally:
        run_program(["docker", "rmi", f"{bench.target}:latest"])
    disk = run_program(["stat", "-fc", "%T", site.scratch]).stdout.strip()
    assert bench.log().split() == ["/not/there", "a", "seed", disk, "[]"]
    assert not site.left_behind()


def test_what_pyxis_cannot_carry_is_refused_before_a_job_is_submitted(bench, cluster, site):
    bench.recipe(secrets=["PEM"], benchmark={"command": "true"})
    said = bench.run(env={"PEM": "first-line\nLD_PRELOAD=second"}, expect=2).stderr
    assert "PEM" in said and "second" not in said
    bench.site(**site.settings | {"slurm": {"srun-options": ["--container-mounts=/a:/b"]}})
    assert "--container-mounts" in bench.run(env={"PEM": "one"}, expect=2).stderr
    assert not (bench.root / "results").exists()


def test_the_plain_sbatch_example_has_a_home_and_none_of_the_hosts_variables(bench, cluster, site, tmp_path):
    page = (Path(__file__).parents[3] / "docs/clusters.md").read_text()
    script = re.search(r"### Plain sbatch.*?```sh\n(.*?)```", page, re.DOTALL)[1]
    squashfs = bench("export", bench.target).stdout.strip()
    show = "import json, os; open(os.path.expanduser('~/a'), 'w'); print(json.dumps(dict(os.environ)))"
    script = re.sub(r"\$\(imagebuilder export[^)]*\)", squashfs, script).replace(" --gpus-per-node=8", "")
    (tmp_path / "job.sh").write_text(script.replace("vllm serve …", f'python3 -c "{show}"'))
    env = {name: str(value) for name, value in bench.env.items() if value} | {"PYTHONPATH": "/of/the/host"}
    run_program([cluster.bin / "sbatch", f"--output={tmp_path}/out", tmp_path / "job.sh"], env)
    wait_for(lambda: not cluster.jobs(), "the job to end")
    seen = json.loads((tmp_path / "out").read_text())
    assert "PYTHONPATH" not in seen and seen["BAKED"] == "image"
    assert not site.left_behind()
