"""The real vLLM stack from PyPI: its images, its parsers and its compiles."""

import json
import os
import re
import subprocess
import time

import pytest

from tests.integration.targets.parsers import commands, rejected_in
from tests.integration.targets.real_wheels import built_on_debian
from tests.integration.targets.rehearsal import output_of
from tests.integration.targets.sdists import unpack_sdist
from tests.support.cli import COMMAND
from tests.support.engine import docker, new_name
from tests.support.git import Repo
from tests.support.projects import SITE
from tests.support.shipped import ShippedCopy
from tests.unit.plan.planning import KIMI, ROOT, Recipes, shipped_plan

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(24 * 3600)]

# The image's wheels hold a whole CUDA toolkit, once it has the names that compilers look for.
TOOLKIT = f"""
FROM base
WORKDIR /rootfs{SITE}/nvidia/cu13
RUN <<'END'
set -eu
wheels={SITE}/nvidia/cu13
mkdir -p lib/stubs
ln -s $wheels /rootfs/usr/local/cuda
ln -s lib lib64
for library in $(cd $wheels/lib && ls *.so.*); do ln -sf "$library" "lib/${{library%%.so.*}}.so"; done
gcc -shared -xc /dev/null -Wl,-soname,libcuda.so.1 -o lib/stubs/libcuda.so
END
"""
# The image's nvcc is newer than its CUDA runtime, which torch's CMake files refuse.
NVCC = [f"nvidia-{name}==13.0.*" for name in ("cuda-nvcc", "cuda-crt", "nvvm", "cuda-cccl")]
# FlashInfer's wheel carries CUTLASS's headers.
CUTLASS = f"""
set(CUTLASS_DIR {SITE}/flashinfer/data/cutlass CACHE PATH "")
set(CUTLASS_INCLUDE_DIR ${{CUTLASS_DIR}}/include CACHE PATH "")
set(CUTLASS_TOOLS_UTIL_INCLUDE_DIR ${{CUTLASS_DIR}}/tools/util/include CACHE PATH "")
"""
PROGRAMS = ("vllm serve /model", "python3 -m dynamo.vllm", "vllm bench serve", "vllm-router", "lmcache server")
# Wrong on purpose: a parser that let these through would show nothing.
CONTROLS = [(program, [["--no-such-option"]]) for program in PROGRAMS] + [
    ("vllm serve /model", [["--kv-transfer-config", '{"kv_connector":"NixlConnector","kv_role":"nonsense"}']]),
    ("vllm serve /model", [["--compilation-config", '{"cudagraph_mode":"NONSENSE"}']]),
]
# What the vLLM layer can derive and no shipped recipe uses.
ACROSS_NODES = "target: gpu\nmodel: {name: m}\nvllm: {roles: {serve: {tp: 8, pp: 2}}}\nbenchmark: {command: x}"
NOT_IN_THE_RELEASES = {
    "vllm-router --moriio-dp-size 8",
    'python3 -m dynamo.vllm --attention-config {"use_trtllm_ragged_deepseek_prefill":true}',
}
WITH_GPU_CODE = ("vllm", "lmcache")


def test_vllm_gb200(engine, tmp_path):
    with built_on_debian(tmp_path / "store", "vllm-gb200", "linux/arm64", WITH_GPU_CODE) as image:
        assert docker("inspect", "--format={{.Architecture}}", image) == "arm64"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("h100") / "store"


@pytest.fixture(scope="module")
def h100_image(engine, store):
    with built_on_debian(store, "vllm-h100", "linux/amd64", WITH_GPU_CODE) as image:
        yield image


def test_vllm_h100(h100_image):
    script = "python3 -c 'import torch, vllm; print(vllm.__version__, torch.version.cuda)'"
    assert re.fullmatch(r"0\.\d+\.\d+ 13\.\d", output_of(h100_image, script).splitlines()[-1])


def test_the_real_parsers_take_the_shipped_commands(h100_image, tmp_path):
    planned = list(commands([*map(shipped_plan, KIMI), Recipes(tmp_path).plan(ACROSS_NODES)], PROGRAMS))
    assert {program for program, _ in planned} == set(PROGRAMS)
    rejected = rejected_in(h100_image, planned + CONTROLS)

    controls = {f"{program} {' '.join(words)}" for program, (words,) in CONTROLS}
    assert controls <= rejected.keys()
    assert rejected.keys() - controls == NOT_IN_THE_RELEASES, json.dumps(rejected, indent=1)
    manual = (ROOT / "docs/shipped-recipes.md").read_text("utf-8")
    assert [command for command in NOT_IN_THE_RELEASES if f"`{command}`" not in manual] == []


@pytest.fixture
def from_source(h100_image, store, tmp_path):
    project = ShippedCopy(tmp_path, new_name("from-source"), {"IMAGEBUILDER_CACHE": str(store)})
    (project.root / "dockerfiles/cuda.Dockerfile").write_text(TOOLKIT)
    cuda = {"git": str(Repo(tmp_path / "cuda", {"README": ""}).path), "build-only": True}
    project.table = {"hardware": "h100", "base": h100_image, "components": {"cuda": cuda}}
    return project


def test_lmcache_compiles_its_cuda_extension(from_source, unique_name):
    lmcache = {"sdist": "lmcache==0.5.7.post1", "needs": ["cuda"], "imports": ["lmcache.cuda_ops"], "gpu-code": True}
    from_source.components["lmcache"] = {**lmcache, "build-requires": NVCC}

    findings = from_source.build(unique_name("lmcache"))["verdict"]["findings"]

    assert any(f["component"] == "lmcache" and f["message"].startswith("has GPU code for sm_90") for f in findings)


def test_vllm_configures_and_compiles_its_first_kernel(from_source, store, tmp_path):
    """The whole build takes days on two cores. The attention kernels are left out, as only GitHub has them."""
    source = Repo(tmp_path / "vllm")
    unpack_sdist("vllm", "0.33.0", source.path)
    cmake, setup = ((source.path / name).read_text() for name in ("CMakeLists.txt", "setup.py"))
    cmake = re.sub(r"include\(cmake/external_projects/(?!triton)\S+\)", "", cmake)
    cmake = re.sub(r'FATAL_ERROR(?=\s+"GCC >= 13)', "WARNING", cmake)  # only those projects need it
    setup = setup.replace("=ext_modules,", '=[module for module in ext_modules if "libtorch" in module.name],')
    source.commit({"CMakeLists.txt": cmake, "setup.py": setup})
    triton = Repo(tmp_path / "triton", {"python/triton_kernels/triton_kernels/__init__.py": ""})
    cutlass = Repo(tmp_path / "cutlass", {"CMakeLists.txt": CUTLASS})
    from_source.components["vllm"] = {
        "git": str(source.path),
        "requires": [],
        "needs": ["cuda"],
        "build-requires": ["nvidia-cutlass", *NVCC],
        "inputs": {"triton": {"git": str(triton.path)}, "vllm_cutlass": {"git": str(cutlass.path)}},
    }
    from_source("lock")
    log = store / "logs" / from_source.target / "vllm.log"
    command = [*COMMAND, "build", from_source.target, "--jobs", "1"]
    build = subprocess.Popen(command, cwd=from_source.root, env=os.environ | from_source.env)
    try:
        # Ninja prints a step when it has ended, and any failure of it before the next.
        while not (log.exists() and re.search(r"(?s)\] Building CUDA object.*\] Building", log.read_text())):
            assert build.poll() is None
            time.sleep(1)
    finally:
        build.terminate()
        build.wait()
    assert "FAILED" not in log.read_text()
    assert re.search(r"CUDA target architectures: 9\.0$", log.read_text(), re.MULTILINE)
