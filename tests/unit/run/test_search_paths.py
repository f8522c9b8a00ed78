"""An environment must not lead from the verified image to code that the host mounts."""

import zipfile

import pytest

from imagebuilder.common.errors import BadInput, Refused
from imagebuilder.image.index.entry import Entry, Kind
from imagebuilder.image.index.view import View
from imagebuilder.model.plan import Mount, Process, Variable
from imagebuilder.model.result import ImageRecord
from imagebuilder.run.checks.mounts import check_mounts
from imagebuilder.run.job import JobImage
from tests.unit.plan.planning import BENCHMARK, Recipes

SITE = "/usr/lib/python3.11/site-packages"


@pytest.fixture
def check(tmp_path):
    names = ("src/alpha/__init__.py", "ext/alpha.abi3.so", "own/tool.py", "own/alpha/notes.txt")
    for name in (*names, "home/.local/lib/python3.11/site-packages/alpha.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    with zipfile.ZipFile(tmp_path / "own/alpha.whl", "w") as wheel:
        wheel.writestr("alpha/__init__.py", "")
    view = View.of_entries({f"{SITE}/alpha.py": Entry(Kind.FILE, 0), "/link": Entry(Kind.SYMLINK, 0, link="/x")})
    image = JobImage(
        target="t",
        record=ImageRecord(image_id="sha256:0"),
        platform="linux/amd64",
        hardware="cpu",
        env={"PATH": "/usr/local/sbin:/usr/bin", "LD_LIBRARY_PATH": "/opt/rocm/lib:"},
        python_folders=["/usr/lib/python3.11", SITE],
    )

    def check(source, destination, env, script="-V", workdir=None):
        variables = {name: Variable(value, "-e") for name, value in {"PYTHONNOUSERSITE": "1", **env}.items()}
        mounts = [Mount(str(tmp_path / source), destination)]
        process = Process(name="p", target="t", argv=["python3", script], env=variables, mounts=mounts, workdir=workdir)
        check_mounts([process], image, view)

    return check


@pytest.mark.parametrize(
    ("destination", "env"),
    [
        ("/x", {"LD_PRELOAD": "libc.so.6 /x/fast.so"}),
        ("/x", {"LD_PRELOAD": "/link/fast.so"}),
        ("/x", {"LD_PRELOAD": "/results/fast.so"}),
        ("/x", {"LD_LIBRARY_PATH": "/x/lib:/opt/rocm/lib"}),
        ("/x/libfast.so", {"LD_LIBRARY_PATH": "/x"}),
        ("/x", {"PATH": "/x/bin:/usr/bin"}),
        ("/x/lib/python3.11", {"PYTHONHOME": "/x"}),
        ("/usr/local/sbin", {}),
        ("/opt/rocm", {}),
    ],
)
def test_no_program_or_library_comes_from_a_mount(check, destination, env):
    with pytest.raises(Refused, match="unverified code"):
        check("own", destination, env)


@pytest.mark.parametrize(
    "case",
    [
        ("src", "/x", {"PYTHONPATH": "/link"}),
        ("ext", "/x", {"PYTHONPATH": "/x"}),
        ("src/alpha", "/x/alpha", {"PYTHONPATH": "/x"}),
        ("own/tool.py", "/x/alpha.py", {}, "-V", "/x"),
        ("own", "/x", {"PYTHONPATH": "/x/alpha.whl"}),
        ("src", "/x", {}, "/x/main.py"),
        ("home", "/h", {"HOME": "/h", "PYTHONNOUSERSITE": ""}),
    ],
)
def test_no_mount_hides_a_package(check, case):
    with pytest.raises(Refused, match="in place of the verified alpha"):
        check(*case)


def test_a_harness_of_ones_own_and_the_images_libraries_are_allowed(check):
    check("own", "/x", {"PYTHONPATH": "/x", "LD_PRELOAD": "libjemalloc.so:/opt/rocm/lib/a.so"}, "/x/tool.py", "/x")
    check("home", "/h", {"HOME": "/h"})
    check("src", "/x", {"PATH": "/opt/bin:.:/usr/bin"})


@pytest.mark.parametrize("name", ["PYTHONPATH", "LD_PRELOAD", "PATH"])
def test_a_search_path_cannot_pass_as_a_secret(tmp_path, name):
    Recipes(tmp_path).refuses(f"target: cpu\n{BENCHMARK}", f"{name} chooses which code runs", BadInput, env=[name])
