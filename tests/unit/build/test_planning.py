import shutil
from pathlib import Path

import pytest

from imagebuilder.build.compile.resources import GIB, builds_at_once, job_count, require_disk
from imagebuilder.build.failures.diagnosis import BuildFailed, diagnose
from imagebuilder.common.errors import Unavailable
from imagebuilder.image.contents.python import find_python
from imagebuilder.image.image import open_image
from imagebuilder.store.workspace import Workspace
from tests.support.cli import imagebuilder
from tests.support.images import TinyImage, python_files, symlink
from tests.unit.tools.test_engine import write_context


@pytest.mark.parametrize(
    ("cpus", "gib", "each", "jobs"),
    [(256, 16, [4, 4], 1), (256, 2048, [4] * 5, 81), (8, 512, [2], 8), (64, 2, [8, 8], 1)],
)
def test_jobs_follow_from_memory_and_together_fit_in_it(cpus, gib, each, jobs):
    builds = builds_at_once(cpus, gib * GIB, each)
    assert job_count(cpus, gib * GIB, each[0], builds) == jobs
    assert builds * jobs * each[0] <= gib or builds * jobs == 1


def test_too_little_disk_is_found_before_compiling(tmp_path):
    most = shutil.disk_usage(tmp_path).free * 3 // 4
    require_disk([(tmp_path, most), (tmp_path / "on another machine", most)])
    with pytest.raises(Unavailable, match="too little disk"):
        require_disk([(tmp_path, most), (tmp_path.parent, most)])


@pytest.mark.parametrize(
    ("line", "cause", "blames_the_source"),
    [
        ("x.c:1:10: fatal error: numa.h: No such file or directory", "numa.h is missing", True),
        ("x.cpp:1:10: fatal error: 'Python.h' file not found", "python3-dev", True),
        ("error: command 'gcc' failed: No such file or directory", "gcc is missing", True),
        ("/bin/sh: 1: cmake: not found", "cmake is missing", True),
        ("fatal: unable to access 'https://x/': Could not resolve host: x", "builds have no network", True),
        ("src/a.cu:12:3: error: expected ';'", "at src/a.cu:12", True),
        ("c++: fatal error: Killed signal terminated program cc1plus", "memory", False),
        ("tar: write error: No space left on device", "disk is full", False),
    ],
)
def test_a_failure_names_the_component_the_last_lines_and_the_likely_cause(line, cause, blames_the_source):
    log = [
        "#7 [2/2] RUN make",
        f"#7 1.234 {line}",
        'ERROR: failed to solve: process "make" did not complete successfully: exit code: 2',
    ]
    error = diagnose("mori", log, Path("mori.log"))
    assert error.message.startswith("mori failed") and line in error.message and cause in error.hint
    assert isinstance(error, BuildFailed) == blames_the_source


@pytest.mark.parametrize(
    "words", ["Cannot connect to the Docker daemon", "failed to connect to the docker API", "failed to dial gRPC"]
)
def test_an_engine_that_is_gone_blames_no_source_in_the_words_of_docker_28_or_29(words):
    assert diagnose("mori", [f"ERROR: {words} at unix:///run/docker.sock"], Path("log")).exit_code == 3


def test_the_line_at_fault_is_shown_however_much_follows_it():
    output = ["c.c:1:16: error: 'y' undeclared", *(f"warning {n}" for n in range(40))]
    output += [
        "  error: subprocess-exited-with-error",
        "  ",
        "  │ exit code: 1",
        "  cwd: /src",
        "Failed to build greet",
    ]
    shown = diagnose("greet", [f"#7 1.2 {line}" for line in output], Path("log")).message.split("\n  | ")
    assert shown[1:3] == [output[0], "…"] and shown[-1] == "warning 39"


@pytest.mark.parametrize(
    ("files", "path", "site"),
    [
        (python_files("3.12"), "/usr/local/bin", "/usr/local/lib/python3.12/site-packages"),
        (
            python_files("3.12", "/usr") | {"/etc/debian_version": ""},
            "/usr/bin",
            "/usr/local/lib/python3.12/dist-packages",
        ),
        (
            python_files("3.12", "/usr") | {"/usr/local/lib64/python3.12/site-packages/torch.py": ""},
            "/usr/bin",
            "/usr/local/lib64/python3.12/site-packages",
        ),
        (python_files("3.10", "/opt/conda"), "/opt/conda/bin:/usr/bin", "/opt/conda/lib/python3.10/site-packages"),
        (
            python_files("3.12", "/usr")
            | {"/opt/venv/bin/python3": symlink("/usr/bin/python3"), "/opt/venv/pyvenv.cfg": "home = /usr/bin\n"},
            "/opt/venv/bin:/usr/bin",
            "/opt/venv/lib/python3.12/site-packages",
        ),
    ],
)
def test_packages_go_where_the_bases_python_looks(tmp_path, files, path, site):
    with Workspace.open() as workspace:
        image = open_image(workspace, TinyImage([files], env={"PATH": path}).write_oci(tmp_path))
        assert find_python(image.view(), image.config.env).layout.site_packages == site


def test_init_keeps_the_other_pins_on_another_base_and_overwrites_nothing(tmp_path):
    imagebuilder("init", "--base", "localhost/mine:1", cwd=tmp_path)
    lock = (tmp_path / "locks/demo-cpu.lock").read_text()
    assert 'reference = "localhost/mine:1"' in lock and "vllm_router-0.1.17" in lock and "bookworm" not in lock
    assert "demo-cpu: pending" in imagebuilder("lock", "--check", cwd=tmp_path).stdout
    assert "router" in imagebuilder("run", "demo-cpu", "--dry-run", cwd=tmp_path).stdout
    assert "exists already" in imagebuilder("init", "demo-cpu", cwd=tmp_path, expect=2).stderr
    assert (tmp_path / "locks/demo-cpu.lock").read_text() == lock


def test_without_an_engine_list_still_works_and_doctor_says_what_is_wrong(tmp_path):
    env = {"DOCKER_HOST": f"unix://{tmp_path}/none.sock", "DOCKER_CONTEXT": None}
    imagebuilder("init", cwd=tmp_path)
    listed = imagebuilder("list", "--json", cwd=tmp_path, env=env).json
    assert [(t["name"], t["lock"], t["image"]) for t in listed["targets"]] == [("demo-cpu", "pending", "unknown")]
    assert [recipe["name"] for recipe in listed["recipes"]] == ["demo-cpu"]
    checks = {c["name"]: c for c in imagebuilder("doctor", "--json", env=env, expect=1).json["checks"]}
    assert checks["engine"]["state"] == "failed" and "none.sock" in checks["engine"]["detail"]
    assert checks["git"]["state"] == "ok"


def test_doctor_passes_a_machine_that_has_no_docker(tmp_path):
    (tmp_path / "git").symlink_to(shutil.which("git"))
    (tmp_path / "config.json").write_text('{"currentContext": "none"}')
    write_context(tmp_path, "none", f"unix://{tmp_path}/none.sock")
    env = {"PATH": tmp_path, "DOCKER_CONFIG": tmp_path, "DOCKER_HOST": None, "DOCKER_CONTEXT": None}
    states = {check["name"]: check["state"] for check in imagebuilder("doctor", "--json", env=env).json["checks"]}
    assert (states["engine"], states["buildx"]) == ("absent", "absent")
