import json

import pytest

from imagebuilder.inspect.inventory import inspect_image
from tests.support.cli import imagebuilder
from tests.support.images import distribution_files, python_files

COMMIT = "68e42f5f461556596ae294200f1a3f13378c8582"
OTHER = "862bfd8ca4db78b9cbcbcf9ec6013638e3ae6543"
DIRECT_URL = json.dumps({"url": "https://example.com/x.git", "vcs_info": {"commit_id": OTHER}})
STACK = {
    **python_files(),
    **distribution_files("amd-aiter", "0.1.17.dev395+g68e42f5f4"),
    **distribution_files("torch", "2.11.0+gitd0c8b1f"),
    **distribution_files("torchvision", "0.24.1a0"),
    **distribution_files("vllm", "0.24.0+rocm723"),
    **distribution_files("flydsl", "0.2.4"),
    **distribution_files("lmcache", "0.5.0", {"lmcache/_version.py": "__commit_id__ = commit_id = 'gaaf7c0d30'"}),
    **distribution_files("deep_ep", "1.0", {"deep_ep-1.0.dist-info/direct_url.json": DIRECT_URL}),
    "etc/os-release": 'PRETTY_NAME="Ubuntu 22.04.5 LTS"\nID=ubuntu\n',
    "opt/rocm/.info/version": "7.2.3\n",
    "var/lib/dpkg/status": "Package: libnuma1\nStatus: install ok installed\nVersion: 2.0.14\n\n"
    "Package: gone\nStatus: deinstall ok config-files\nVersion: 1\n",
}


def test_a_foreign_image(oci):
    ref = oci(STACK, env={"HF_TOKEN": "hf_0123456789", "A": "b"})
    outcome = imagebuilder("inspect", ref, "--json")
    found = outcome.json
    assert (found["platform"], found["os"], found["python"]) == ("linux/amd64", "Ubuntu 22.04.5 LTS", "3.11")
    assert (found["toolkits"], found["system_packages"]) == ({"rocm": "7.2.3"}, {"libnuma1": "2.0.14"})
    commits = {package["name"]: package["commit"] for package in found["packages"] if package["commit"]}
    assert commits == {"amd-aiter": "68e42f5f4", "torch": "d0c8b1f", "lmcache": "aaf7c0d30", "deep-ep": OTHER}
    assert found["env"] == {"HF_TOKEN": "***", "A": "b"}
    assert (found["components"], found["versions_txt"]) == ([], None)


SITE = "usr/local/lib/python3.11/site-packages"


@pytest.mark.parametrize(
    ("files", "env"),
    [
        ({f"{SITE}/_rocm_sdk_devel/.info/version": "10.0.0"}, {"ROCM_PATH": f"/{SITE}/_rocm_sdk_devel"}),
        ({f"{SITE}/_rocm_sdk_core/.info/version": "10.0.0"}, {}),
        ({"opt/new/.info/version": "10.0.0", "opt/rocm/.info/version": "7.2.3"}, {"ROCM_PATH": "/opt/new/"}),
        ({"opt/rocm/core/.info/version": "10.0.0"}, {"ROCM_PATH": ""}),
    ],
)
def test_rocm_is_found_wherever_it_is_installed(oci, workspace, files, env):
    ref = oci({**python_files(), **files}, env=env)
    assert inspect_image(workspace, ref).toolkits == {"rocm": "10.0.0"}


@pytest.mark.parametrize(
    ("line", "state"),
    [
        ("PYTORCH_BRANCH: d0c8b1f3", "agrees"),
        ("PYTORCH_BRANCH: 6bbd260", "disagrees"),
        ("PYTORCH_VISION_BRANCH: v0.24.1", "unconfirmed"),
        ("AITER_BRANCH: v0.1.13", "disagrees"),
        ("MORI_BRANCH: v1.1.0", "disagrees"),
        ("VLLM_REF=v0.24.0", "agrees"),
        ("VLLM_REF=release/next", "unconfirmed"),
        (f"VLLM_REF=v0.24.0@{OTHER}", "unconfirmed"),
        (f"VLLM_REF=v0.23.0@{OTHER}", "disagrees"),
        (f"AITER_REF=someone/k3-for-amd@{COMMIT}", "agrees"),
        (f"AITER_REF=https://example.com/aiter.git@main@{OTHER}", "disagrees"),
        (f"AITER_COMMIT={COMMIT.upper()}", "agrees"),
        (f"DEEPEP_COMMIT={COMMIT}", "disagrees"),
        ("AITER_COMMIT=base", "unconfirmed"),
        ("AITER_VERSION=0.1.19", "disagrees"),
        ("VLLM_VERSION=0.24.0+rocm700", "disagrees"),
        ("FLYDSL_REPIN=0.2.4 (0.2.5 breaks [moe])", "agrees"),
        (f"UCX_COMMIT={COMMIT}", "unconfirmed"),
        ("AINIC_VERSION=1.117.5", "unconfirmed"),
        ("GPU_ARCH=gfx942", "unconfirmed"),
    ],
)
def test_each_form_of_line(workspace, oci, line, state):
    prose = "BASE_IMAGE: rocm/dev:7.2\nWITH_NIXL build complete\nJIT_SCRUBBED: yes (all)\nMORI_REPO: https://x\n"
    (statement,) = inspect_image(workspace, oci(STACK, {"app/versions.txt": prose + line})).versions_txt
    assert (statement.line, statement.state) == (5, state)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_stale_line_is_shown_with_what_the_files_say(oci, encoding):
    text = f"AITER_BRANCH: v0.1.13\r\nAITER_COMMIT={COMMIT}\r\nVLLM_VERSION=0.1\x1b[2J\r\n".encode(encoding)
    output = imagebuilder("inspect", oci(STACK, {"app/versions.txt": text})).stdout
    (row,) = (line for line in output.splitlines() if "AITER_BRANCH" in line)
    assert "amd-aiter 0.1.17.dev395+g68e42f5f4" in row and "a later line replaces it" in row
    assert "1 agree, 1 disagree, 1 cannot be confirmed" in output and "\x1b" not in output


def test_gpu_code_is_shown_by_distribution(workspace, oci):
    target = b"hipv4-amdgcn-amd-amdhsa--gfx950"
    numbers = (1, 56 + len(target), 4, len(target))
    bundle = b"__CLANG_OFFLOAD_BUNDLE__" + b"".join(n.to_bytes(8, "little") for n in numbers) + target + b"code"
    layer = {**distribution_files("amd-mori", "1.0", {"mori/k.hsaco": bundle}), "app/versions.txt": "GPU_ARCH=gfx942"}
    found = inspect_image(workspace, oci(STACK, layer))
    assert {p.name: p.gpu_architectures for p in found.packages if p.gpu_architectures} == {"amd-mori": ["gfx950"]}
    assert (found.versions_txt[0].state, found.versions_txt[0].found) == ("disagrees", "gfx950")


def test_an_image_with_nothing_in_it(oci):
    assert "none found" in imagebuilder("inspect", oci()).stdout
