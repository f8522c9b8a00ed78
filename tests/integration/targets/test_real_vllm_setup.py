"""The shipped vLLM Dockerfile and `compile-paths`, on the real sources of vLLM.

No torch for ROCm can be had, so torch and CMakeLists.txt are stand-ins. setup.py and all else are upstream's.
"""

import json
import shutil

import pytest
import tomli

from tests.integration.targets.sdists import unpack_sdist
from tests.support.engine import docker
from tests.support.programs import DEV_HOME, SCRIPTS
from tests.support.projects import SITE, Scratch

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(1800)]

ROOT = SCRIPTS.parent
TORCH = {
    "torch/__init__.py": "from torch import version\n",
    "torch/version.py": "cuda = xpu = None\nhip = '7.2.53211'\n",
    "torch/utils/cpp_extension.py": "CUDA_HOME = ROCM_HOME = None\n",
    "torch-2.13.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: torch\nVersion: 2.13.0\n",
    "torch-2.13.0.dist-info/RECORD": "",
}
# It has the targets that setup.py asks for, and one that upstream's list of precompiled files lacks, as a fork may.
CMAKE = """\
cmake_minimum_required(VERSION 3.26)
project(vllm_extensions C)
foreach(module cumem_allocator spinloop fs_io_C _rocm_C _C _C_stable_libtorch _moe_C_stable_libtorch _fork_C)
  add_library(${module} MODULE csrc/stand_in.c)
  set_target_properties(${module} PROPERTIES PREFIX "" SUFFIX .abi3.so)
  install(TARGETS ${module} LIBRARY DESTINATION vllm COMPONENT ${module})
endforeach()
add_custom_target(triton_kernels)
install(DIRECTORY $ENV{TRITON_KERNELS_SRC_DIR}/ DESTINATION vllm/third_party/triton_kernels COMPONENT triton_kernels)
"""
ROCM_MODULE = '    ext_modules.append(CMakeExtension(name="vllm._rocm_C"))\n'
# How vLLM is built in one step, to compare with.
ONE_STEP = """\
FROM base
ARG VERSION
ENV VLLM_VERSION_OVERRIDE=$VERSION VLLM_TARGET_DEVICE=rocm CARGO_NET_OFFLINE=true
ENV TRITON_KERNELS_SRC_DIR=/inputs/triton/python/triton_kernels/triton_kernels
COPY --from=inputs . /inputs
COPY --from=src . /src
WORKDIR /src
RUN python3 -m pip wheel --no-index --no-deps --no-build-isolation --wheel-dir /wheels .
"""


@pytest.mark.parametrize("version", ["0.26.0", "0.27.0"])
def test_a_change_to_python_compiles_nothing_and_gives_the_wheel_of_a_whole_build(
    tmp_path, unique_name, derive_image, version
):
    tools = (DEV_HOME / "tools/rehearsal/image").read_text().strip()
    base = derive_image(tools, [f"COPY site {SITE}"], {f"site/{path}": text for path, text in TORCH.items()})
    project = Scratch(tmp_path, unique_name("vllm"), base)
    project.close()
    project.use_the_real_index()
    repo = project.repo("vllm")
    unpack_sdist("vllm", version, repo.path)
    (repo.path / "PKG-INFO").unlink()
    shutil.rmtree(repo.path / "vllm.egg-info")
    setup = (repo.path / "setup.py").read_text()
    assert ROCM_MODULE in setup
    setup = setup.replace(ROCM_MODULE, ROCM_MODULE + ROCM_MODULE.replace("_rocm_C", "_fork_C"))
    repo.commit({"CMakeLists.txt": CMAKE, "csrc/stand_in.c": "int kernel;\n", "setup.py": setup})
    triton = project.repo("triton", {"python/triton_kernels/triton_kernels/matmul.py": ""})
    paths = tomli.loads((ROOT / "locks/kimik3-mi300x-mori.toml").read_text())["components"]["vllm"]["compile-paths"]

    def build(dockerfile, release, more=""):
        """Return what was said, and the hash of each installed file."""
        project.write({"dockerfiles/vllm.Dockerfile": dockerfile})
        component = f'git = "{repo.path}"\nversion = "{release}"\nrequires = []\ninputs.triton.git = "{triton.path}"'
        project.target(f"[components.vllm]\n{component}\n{more}", hardware="mi300x")
        project("lock", "--update")
        # verify refuses it, since none of what vLLM requires is there.
        done = project("build", project.name, "--json", expect=1)
        image = done.json["targets"][0]["image_id"]
        script = f"cd {SITE}; find vllm vllm-*/METADATA vllm-*/WHEEL -type f -exec sha256sum {{}} +"
        lines = docker("run", "--rm", image, "sh", "-ec", script).splitlines()
        docker("rmi", image)
        return done.stderr, {path: digest for digest, path in (line.split(maxsplit=1) for line in lines)}

    shipped = (ROOT / "dockerfiles/vllm.Dockerfile").read_text()
    divided = f"compile-paths = {json.dumps(paths)}"
    said, _ = build(shipped, "1.0", divided)
    assert "building vllm.compile" in said and "names no file" not in said

    repo.commit({"vllm/added.py": "", "requirements/common.txt": "numpy\n", "README.md": "New"})
    said, files = build(shipped, "2.0", divided)
    print(said)
    assert "building vllm.compile" not in said
    assert "Building C object" not in (project.store / f"logs/{project.name}/vllm.log").read_text()
    assert {"vllm/added.py", "vllm/_fork_C.abi3.so", "vllm/third_party/triton_kernels/matmul.py"} <= files.keys()
    assert files == build(ONE_STEP, "2.0")[1]
