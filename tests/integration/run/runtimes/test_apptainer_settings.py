"""A site's apptainer.conf, or its wrapper around the program, does not apply, is in the result, or is refused."""

import os
import shutil

from tests.support.bench import SITE_PACKAGES, python
from tests.support.packages import write_files
from tests.support.places import only
from tests.support.programs import tool_path

LOOK = """
import json, os, sys, alpha
seen = {
    "package": alpha.VALUE,
    "of the host": [path for path in sys.argv[1:] if os.path.exists(path)],
    "devices": sorted(os.listdir("/dev")),
    "shared memory": os.stat("/dev/shm").st_dev,
    "adapters": sorted(os.listdir("/sys/class")),
    "libraries": os.listdir("/.singularity.d/libs") if os.path.exists("/.singularity.d/libs") else [],
}
json.dump(seen, open("seen", "w"))
"""


def configure(placed, settings):
    """Have Apptainer read the apptainer.conf that it ships, with these settings changed."""
    real = tool_path("apptainer", "apptainer")
    shipped = (real.parent.parent / "etc/apptainer/apptainer.conf").read_text().splitlines()
    lines = [line for line in shipped if line.partition(" =")[0] not in settings]
    lines += [f"{key} = {value}" for key, value in settings.items()]
    file = placed.root / "apptainer.conf"
    file.write_text("\n".join(lines) + "\n")
    placed.stub("apptainer", f'exec {real} --config {file} "$@"')


def wrap(placed, variables):
    """Put a script around Apptainer that sets variables, as some sites' modules do."""
    placed.stub("apptainer", f'{variables} exec {tool_path("apptainer", "apptainer")} "$@"')


@only("apptainer")
def test_what_the_site_adds_to_a_container_does_not_apply(placed):
    write_files(placed.root, {"edited/__init__.py": "VALUE = 'edited'", "libamdhip64.so": "", "libcuda.so.1": ""})
    listed = "".join(f"\t{name} (libc6) => {placed.root}/{name}\n" for name in ("libamdhip64.so", "libcuda.so.1"))
    placed.stub("ldconfig", f"printf '2 libs found in cache\n{listed}'")
    adds = {"bind path": f"{placed.root}/edited:{SITE_PACKAGES}/alpha", "mount hostfs": "yes"}
    adds |= {"always use nv": "yes", "always use rocm": "yes"}
    configure(placed, adds)
    home = placed.root.parent
    placed.recipe(benchmark={"command": python(LOOK, str(home), str(placed.root))})
    placed.run()
    assert placed.seen() == {
        "package": "locked",
        "of the host": [],
        "devices": sorted(os.listdir("/dev")),
        "shared memory": os.stat("/dev/shm").st_dev,
        "adapters": sorted(os.listdir("/sys/class")),
        "libraries": [],
    }
    [cell] = placed.result()["cells"]
    assert (cell["tainted"], cell["unplanned"], cell["outside_code"], cell["unobserved"]) == ([], {}, [], [])


@only("apptainer-root")
def test_a_site_that_cannot_give_the_container_is_refused_with_its_setting(placed):
    def refusal():
        done = placed("exec", placed.target, "--", "echo", "ran", expect=3)
        assert not done.stdout
        return done.stderr

    for setting in ("user bind control", "mount dev", "mount sys", "mount proc", "enable overlay"):
        configure(placed, {setting: "no"})
        assert f"`{setting}` in apptainer.conf" in refusal()
    configure(placed, {"mount dev": "minimal"})
    assert "`mount dev" in refusal()
    wrap(placed, "APPTAINER_WRITABLE_TMPFS=1")
    assert "makes the image writable" in refusal()


@only("apptainer")
def test_a_wrappers_mount_is_in_the_result_and_taints_if_it_covers_the_image(placed):
    write_files(placed.root, {"edited/__init__.py": "VALUE = 'edited'"})
    placed.recipe(benchmark={"command": ["sh", "-c", "test -e /site/__init__.py && test -z $OF_THE_SITE"]})
    wrap(placed, f"APPTAINERENV_OF_THE_SITE=1 APPTAINER_BIND={placed.root}/edited:/site")
    placed.run()
    [cell] = placed.result()["cells"]
    added = cell["unplanned"]["benchmark"]
    assert (list(added["mounts"]), added["variables"]) == (["/site"], {})
    assert added["mounts"]["/site"].endswith("/project/edited")

    shutil.rmtree(placed.root / "results")
    wrap(placed, f"APPTAINER_BIND={placed.root}/edited:{SITE_PACKAGES}/alpha")
    placed.recipe(benchmark={"command": "true"})
    placed.run(expect=1)
    assert [taint["path"] for taint in placed.result()["cells"][0]["tainted"]] == [f"{SITE_PACKAGES}/alpha"]


@only("apptainer")
def test_a_wrapper_that_would_change_a_run_unseen_is_refused(placed):
    edit = {f"overlay/upper{SITE_PACKAGES}/alpha/__init__.py": "VALUE = 'edited'", "overlay/work/empty": ""}
    write_files(placed.root, {"data/shard": "planned", "other/shard": "other", **edit})
    placed.recipe(benchmark={"command": "touch ran", "mounts": [{"source": "data", "destination": "/in/data"}]})
    other = placed.root / "other"
    wrappers = {
        f"APPTAINER_OVERLAY={placed.root}/overlay:ro": "lays other files over the image",
        f"APPTAINER_BIND={other}/shard:/in/data/shard": "mounts /in/data/shard, over the run's own /in/data",
        f"APPTAINER_BIND={other}:/in": "mounts /in, over the run's own /in/data",
        f"APPTAINER_BIND={other}:/tmp": "mounts /tmp, over the run's own /tmp",
        "APPTAINER_PID=1": "may add --pid",
    }
    for variables, refusal in wrappers.items():
        wrap(placed, variables)
        placed.hand_over()
        assert refusal in placed.run(expect=3).stderr
    assert not list(placed.root.rglob("ran")) and not list(placed.scratch.iterdir())
