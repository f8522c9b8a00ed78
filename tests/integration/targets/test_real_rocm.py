"""examples/rocm: AMD's real wheels and UCX from source, on ROCm's real libraries."""

import json
import os
import subprocess

import pytest

from tests.support.cli import imagebuilder
from tests.support.engine import docker
from tests.support.programs import DEV_HOME
from tests.support.shipped import ROOT

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(3600)]

TARGET = "rocm-mi300x"
SITE = "/opt/python/lib/python3.12/site-packages"
# Kept between runs, as the other large downloads are.
STORE = {"IMAGEBUILDER_CACHE": str(DEV_HOME / "rocm-store")}
LOAD_EACH_MODULE = f"""
import ctypes, glob, json
failed = []
for path in sorted(glob.glob("{SITE}/cupy*/**/*.so", recursive=True)):
    try:
        ctypes.CDLL(path)
    except OSError:
        failed.append(path)
print(json.dumps(failed))
"""


@pytest.fixture(scope="module")
def example(engine, tmp_path_factory):
    """The project's folder, and what the command printed."""
    folder = tmp_path_factory.mktemp("rocm")
    command = [ROOT / "examples/rocm/run", folder]
    try:
        done = subprocess.run(
            command, env=os.environ | STORE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        assert done.returncode == 0, done.stdout
        yield folder, done.stdout
    finally:
        docker("rmi", TARGET, check=False)


@pytest.fixture(scope="module")
def findings(example):
    report = imagebuilder("verify", TARGET, "--json", cwd=example[0], env=STORE).json
    return report["targets"][0]["findings"]


@pytest.mark.parametrize(
    "line",
    [
        "mori: made the transfer engine prefill",
        "compilation succeeded (arch=gfx942)",
        "mooncake: stored and read a KV block over TCP",
        "cupy: reached HIP, which says hipErrorNoDevice",
        "ucx: loaded its ROCm and mlx5 modules, and sent 1000 messages",
    ],
)
def test_each_component_starts(example, line):
    assert line in example[1]


def test_ucx_found_rocm_by_its_variable(example):
    assert "--with-rocm=/opt/rocm-sdk" in docker(
        "run", "--rm", TARGET, "sh", "-c", "! test -e /opt/rocm && ucx_info -v"
    )
    assert imagebuilder("inspect", TARGET, "--json", env=STORE).json["toolkits"] == {"rocm": "6.3.3"}


def test_the_waived_modules_are_exactly_those_that_do_not_load(findings):
    waived = sorted(each["path"] for each in findings if each.get("waived") and each["check"] == "loadability")
    assert len(waived) == 6
    assert waived == json.loads(docker("run", "--rm", TARGET, "python3", "-c", LOAD_EACH_MODULE))


def test_each_warning_is_true(findings):
    warned = {(each["check"], each["path"].rpartition("/")[2]) for each in findings if each["severity"] == "warning"}
    # Debian built ROCm 5's libraries before there was an MI300X.
    assert warned == {
        ("gpu-code", "librocfft.so.0.1"),
        ("gpu-code", "librocrand.so.1.1"),
        ("loadability", "umbp_master"),
    }
    started = docker("run", "--rm", TARGET, "sh", "-c", f"{SITE}/mori/umbp_master --help 2>&1 || true")
    assert "error while loading shared libraries" in started
