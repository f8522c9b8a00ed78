"""The real CUDA stack from PyPI. Each image takes 25 GB of disk, and 10 GB more while the engine loads it."""

import os
import re
import subprocess
import time

import pytest

from tests.integration.targets.rehearsal import output_of
from tests.integration.targets.sdists import unpack_sdist
from tests.support.cli import COMMAND
from tests.support.engine import bootstrap_base, docker, new_name
from tests.support.git import Repo
from tests.support.projects import SITE
from tests.support.shipped import ShippedCopy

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
# An empty library stands for the node's driver.
FIRST_USE = """
mkdir -p /.singularity.d/libs
gcc -shared -xc /dev/null -o /.singularity.d/libs/libcuda.so.1
FLASHINFER_CUDA_ARCH_LIST=9.0a python3 -c '
from flashinfer.jit.page import gen_page_module
module = gen_page_module()
module.build(verbose=False)
print(module.jit_library_path.exists())'
"""


def wheel_hashes(lock):
    wheels = [*lock["packages"], *(pin["wheel"] for pin in lock["components"].values() if "wheel" in pin)]
    return {wheel["name"]: wheel["sha256"] for wheel in wheels}


def build_on_debian(folder, store, target, platform, with_gpu_code=("vllm", "lmcache")):
    """The committed wheel pins, on the bootstrapped base. Returns the image's name."""
    project, image = ShippedCopy(folder, target, {"IMAGEBUILDER_CACHE": store}), new_name(target)
    committed = wheel_hashes(project.lock())
    # The shipped base has Python's headers already.
    project.table |= {"base": bootstrap_base(platform=platform), "apt": ["libpython3.11-dev"]}
    built = project.build(image)
    assert wheel_hashes(project.lock()) == committed
    notes = {f["component"]: f["message"] for f in built["verdict"]["findings"] if f["severity"] == "note"}
    assert all(notes[name].startswith("has GPU code for sm_") for name in with_gpu_code)
    return image


@pytest.fixture(scope="module")
def store(shared_folder):
    return shared_folder / "store"


@pytest.fixture(scope="module")
def h100_image(engine, store, tmp_path_factory):
    image = build_on_debian(tmp_path_factory.mktemp("h100"), store, "vllm-h100", "linux/amd64")
    yield image
    docker("rmi", image)


def test_vllm_h100(h100_image):
    script = "python3 -c 'import torch, vllm; print(vllm.__version__, torch.version.cuda)'"
    assert re.fullmatch(r"0\.\d+\.\d+ 13\.\d", output_of(h100_image, script).splitlines()[-1])


def test_vllm_gb200(engine, store, tmp_path):
    docker("rmi", build_on_debian(tmp_path, store, "vllm-gb200", "linux/arm64"))


@pytest.mark.parametrize(("hardware", "platform"), [("h100", "amd64"), ("b300", "amd64"), ("gb300", "arm64")])
def test_sglang(engine, store, tmp_path, hardware, platform):
    image = build_on_debian(tmp_path, store, f"sglang-{hardware}", f"linux/{platform}", ("sglang-kernel", "deepep"))
    try:
        if hardware == "h100":  # The links make a toolkit that FlashInfer can compile and link with.
            assert output_of(image, FIRST_USE).endswith("True")
    finally:
        docker("rmi", image)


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
