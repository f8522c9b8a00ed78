"""An environment must not lead from the verified image to code that the host mounts."""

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
        ("/x", {"LD_AUDIT": "/x/audit.so"}),
        ("/x/lib/python3.11", {"PYTHONHOME": "/x"}),
    ],
)
def test_a_mount_from_which_code_is_certain_to_load_is_refused(check, destination, env):
    with pytest.raises(Refused, match="unverified code"):
        check("own", destination, env)


def test_a_harness_of_ones_own_and_the_images_libraries_are_allowed(check):
    check("own", "/x", {"PYTHONPATH": "/x", "LD_PRELOAD": "libjemalloc.so:/opt/rocm/lib/a.so"}, "/x/tool.py", "/x")
    check("src", "/x", {"PATH": "/x/bin:/usr/bin", "LD_LIBRARY_PATH": "/x/lib"})


@pytest.mark.parametrize("name", ["PYTHONPATH", "LD_PRELOAD", "PATH"])
def test_a_search_path_cannot_pass_as_a_secret(tmp_path, name):
    Recipes(tmp_path).refuses(f"target: cpu\n{BENCHMARK}", f"{name} chooses which code runs", BadInput, env=[name])
