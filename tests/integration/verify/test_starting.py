"""Images whose files are all as locked, and that would still not start. Each verdict is held against a real start."""

import pytest

from tests.support import cli
from tests.support.engine import docker
from tests.support.packages import wheel_files
from tests.support.projects import SITE, errors


@pytest.fixture
def as_a_user(monkeypatch):
    """From then on, commands see themselves as user 1000, and so start their containers as that user."""
    wrapper = ["unshare", "--user", "--map-user=1000", "--map-group=1000"]
    return lambda: monkeypatch.setattr(cli, "COMMAND", [*wrapper, *cli.COMMAND])


def refused(project):
    """The errors of a build that verify refuses, and its image."""
    built = project.build(expect=1)
    docker("rmi", built["image_id"], check=False)
    return errors(built["verdict"])


def test_a_script_for_an_interpreter_that_only_the_build_had(real):
    script = {"tool/__init__.py": "", "tool-1.0.data/scripts/tool": "#!/tmp/build-env/bin/python\n"}
    real.wheel("tool", "1.0", files=script)
    real.target('[env]\nLD_PRELOAD = "libgone.so"\n[components.tool]\nwheel = "tool"')
    assert [(error["check"], error["path"]) for error in refused(real)] == [
        ("start-up", "libgone.so"),
        ("start-up", "/usr/local/bin/tool"),
    ]


def test_a_python_behind_a_closed_folder_fails_for_those_whom_it_stops(real, derive_image, as_a_user):
    move = "mkdir -p /root/py/bin && mv /usr/bin/python3.11 /root/py/bin"
    link = "ln -s /usr/lib /root/py/lib && ln -s /root/py/bin/python3.11 /usr/bin"
    real.target("prebuilt = true", base=derive_image(real.base, [f"RUN {move} && {link} && chmod 700 /root"]))
    real("lock")
    [warning] = [f for f in real.verify()["findings"] if f["check"] == "permissions"]
    assert (warning["severity"], warning["path"]) == ("warning", "/root")
    as_a_user()
    assert "/root has mode 700" in real("exec", real.name, "--", "python3", "-V", expect=1).stderr
    assert "status 126" in real("exec", real.name, "--unverified", "--", "python3", "-V", expect=1).stderr


@pytest.mark.parametrize(
    ("gone", "check"), [("/usr/lib/python3.11/encodings", "start-up"), ("/usr/lib/*/libexpat.so*", "loadability")]
)
def test_a_python_that_cannot_start_in_an_image_with_nothing_to_import(real, derive_image, gone, check):
    real.target("prebuilt = true", base=derive_image(real.base, [f"RUN rm -r {gone}"]))
    real("lock")
    assert errors(real.verify(expect=1), check)
    real("exec", real.name, "--unverified", "--", "python3", "-c", "pass", expect=1)


def test_a_package_that_was_installed_with_a_strict_umask(real, derive_image, as_a_user):
    files = {f"site/{path}": content for path, content in wheel_files("pkg", "1.0").items()}
    lines = [f"COPY site {SITE}", f"RUN chmod 640 {SITE}/pkg/__init__.py"]
    table = "prebuilt = true\n[components.pkg]\nfrom-base = true"
    as_a_user()
    real.target(table, base=derive_image(real.base, lines, files))
    real("lock")
    [error] = errors(real.verify(expect=1))
    assert (error["check"], error["component"], error["path"]) == ("permissions", "pkg", f"{SITE}/pkg/__init__.py")
    real.target(table, base=derive_image(real.base, [*lines, f"RUN chgrp 1000 {SITE}/pkg/__init__.py"], files))
    real("lock")
    real("exec", real.name, "--", "python3", "-c", "import pkg")


def test_an_image_with_no_shell(real, derive_image):
    real.target("prebuilt = true", base=derive_image(real.base, ["RUN rm /bin/sh"]))
    real("lock")
    assert [(error["check"], error["path"]) for error in errors(real.verify(expect=1))] == [("start-up", "/bin/sh")]
    assert real("exec", real.name, "--unverified", "--", "python3", "-V", expect=None).status != 0


def test_triton_on_a_base_with_no_compiler_is_told_the_line_to_add(real):
    real.wheel("triton", "3.8.0")
    real.target('packages = ["triton"]', hardware="h100")
    [error] = refused(real)
    assert error["hint"] == 'add apt = ["gcc", "libc6-dev", "libpython3.11-dev"] to the target'


class TestAComponentsOwnPackages:
    TABLE = '[components.infer]\nwheel = "infer-python"\n'

    @pytest.fixture(autouse=True)
    def wheel(self, real):
        broken = "raise RuntimeError('infer-cubin has another version')"
        strays = ["tests/__init__.py", "scripts/release.py", "setup.py", "_infer_build.py", "plugins/other/__init__.py"]
        real.wheel(
            "infer-python", "2.0", files={"infer/__init__.py": broken, "sound.py": ""} | dict.fromkeys(strays, "1/0")
        )

    def test_are_imported_and_a_list_drops_all_but_the_one_with_its_name(self, real):
        real.target(self.TABLE)
        [error] = errors(real.build(expect=1)["verdict"])
        assert error["message"] == "import infer fails: RuntimeError: infer-cubin has another version"
        real.target(self.TABLE + 'imports = ["sound"]')
        assert errors(real.build(expect=1)["verdict"])[0]["message"] == error["message"]
        real.target('[components.helpers]\nwheel = "infer-python"\nimports = ["sound"]')
        assert real.build()["verdict"]["deferred"] == []

    def test_are_left_to_the_node_on_gpu_hardware_and_not_tried_here_twice(self, real):
        real.target(self.TABLE, hardware="h100")
        [deferred] = real.build()["verdict"]["deferred"]
        assert deferred["module"] == "infer" and "infer-cubin has another version" in deferred["reason"]
        records = {path: path.stat().st_ino for path in (real.store / "records/import-errors").iterdir()}
        assert real.verify()["deferred"] == [deferred]
        assert {path: path.stat().st_ino for path in records} == records


def test_the_images_own_driver_is_held_against_the_nodes(real, derive_image, monkeypatch, tmp_path):
    compat = "/usr/local/cuda/compat"
    install = (
        f"RUN mkdir -p {compat} && cd {compat} && echo x > libcuda.so.575.57.08 && ln -s libcuda.so.5* libcuda.so.1"
    )
    real.target(
        "prebuilt = true", hardware="h100", base=derive_image(real.base, [install, f"ENV LD_LIBRARY_PATH={compat}"])
    )
    real("lock")
    assert "warning: [cuda-driver]" in real("verify").stdout
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")

    def launch(driver, *options):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho 'GPU-{real.name}, 9.0, {driver}, NVIDIA H100'\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        return real("exec", real.name, "--gpus", "1", *options, "--", "true", expect=None)

    outcome = launch("580.65.06")
    assert outcome.status == 1 and "575.57.08" in outcome.stderr and "newer 580.65.06" in outcome.stderr
    # These get as far as the engine, which has no GPU to give.
    assert "could not select device driver" in launch("535.104.05").stderr
    assert "could not select device driver" in launch("580.65.06", "-e", "LD_LIBRARY_PATH=/opt").stderr


def test_the_real_mpi4py_needs_an_mpi_library_and_pytest_gives_way_to_py(real):
    real.use_the_real_index()
    real.target('packages = ["mpi4py==4.1.2", "pytest", "py"]')
    assert [(error["check"], error["message"].split(",")[0]) for error in refused(real)] == [
        ("loadability", "needs libmpi.so.12"),
        ("loadability", "needs libmpi.so.40"),
    ]
