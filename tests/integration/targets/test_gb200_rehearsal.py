"""kimik25-gb200 on an arm64 stand-in base. Everything is compiled on the host; only apt and the imports are emulated."""

import pytest

from tests.integration.targets.rehearsal import APT_SOURCES, Rehearsal, installed, output_of
from tests.integration.targets.upstreams import link_library, sha256
from tests.support.engine import bootstrap_base
from tests.support.kernels import compile_cuda

pytestmark = pytest.mark.timeout(1800)

ARM = "cp311-cp311-manylinux_2_28_aarch64"
SUFFIX = ".cpython-311-aarch64-linux-gnu.so"


def module(folder, name, *, gpu=None, links=(), machine="aarch64"):
    source = f"#include <stand_in.h>\nPYTHON_MODULE({name})\n"
    if gpu:
        fatbin = compile_cuda(folder / f"{name}.fatbin", [gpu], form="fatbin")
        source += rf'__asm__(".section .nv_fatbin,\"a\"\n.balign 8\n.incbin \"{fatbin}\"\n.text");'
    libraries = [link_library(folder / library, machine) for library in links]
    return link_library(folder / f"{name}.so", machine, source, *libraries).read_bytes()


def base_files(folder):
    """As vLLM's image has them: the CUDA 12 builds of Mooncake and NIXL beside CUDA 13."""
    torch = {"torch/__init__.py": "", "torch/version.py": "cuda = '13.0'\nhip = None\n"}
    vllm = {"vllm/__init__.py": "", "vllm/_C.abi3.so": module(folder, "_C", gpu="sm_100f", links=["libcuda.so.1"])}
    mooncake = {"mooncake/__init__.py": "", "mooncake/engine.so": module(folder, "engine", links=["libcudart.so.12"])}
    return {
        **APT_SOURCES,
        **installed("torch", "2.10.0+cu130", torch),
        **installed("vllm", "0.18.0+cu130", vllm),
        **installed("mooncake-transfer-engine", "0.3.10", mooncake),
        **installed("click", "8.3.1"),
        **installed("nixl", "0.9.0", requires=["nixl-cu12>=0.9.0"]),
        **installed("nixl-cu12", "1.0.0", {"nixl_ep/__init__.py": "raise ImportError('libcudart.so.12')"}),
        **installed("nixl-cu13", "1.0.0"),
        "root/usr/lib/aarch64-linux-gnu/libcudart.so.13": link_library(folder / "libcudart.so.13", "aarch64"),
    }


def deepep(folder, gpu):
    native = module(folder, "deep_ep_cpp", gpu=gpu, links=["libcuda.so.1"])
    return installed("deep-ep", "1.2.1+73b6ea4", {"deep_ep/__init__.py": "", f"deep_ep_cpp{SUFFIX}": native})


def publish(project, name, files, **options):
    component = project.components[name]
    component["sha256"] = sha256(project.upstreams.wheel(*component["wheel"].split("=="), files=files, **options))


def test_kimik25_gb200(engine, derive_image, upstreams, unique_name, shared_folder, tmp_path):
    files = base_files(tmp_path) | deepep(tmp_path, "sm_100a")
    base = derive_image(bootstrap_base(engine, platform="linux/arm64"), "COPY root /", files)
    project = Rehearsal(tmp_path, "kimik25-gb200", base, upstreams, shared_folder / "store", "aarch64")
    image = unique_name("kimik25")
    upstreams.wheel("msgpack", "1.1.2")
    upstreams.wheel("click", "8.1.8")
    dynamo = ["ai-dynamo-runtime==1.0.1", "click<8.2.0", "vllm==0.16.0; extra == 'vllm'"]
    publish(project, "dynamo", {"dynamo/frontend/__init__.py": "import dynamo._core, msgpack"}, requires=dynamo)
    publish(project, "dynamo-runtime", {"dynamo/_core.abi3.so": module(tmp_path, "_core")}, tag=ARM)
    publish(project, "nixl", {f"nixl_cu13/_bindings{SUFFIX}": module(tmp_path, "_bindings")}, tag=ARM)
    publish(project, "nixl-shim", {"nixl/_api.py": "import nixl_cu13._bindings"}, requires=["nixl-cu12>=0.9.0"])
    links = ["libcuda.so.1", "libcudart.so.13", "libibverbs.so.1", "libmlx5.so.1", "libnuma.so.1"]
    mooncake = {f"mooncake/{name}.so": module(tmp_path, name, links=links) for name in ("engine", "store")}
    publish(project, "mooncake", {"mooncake/__init__.py": "", **mooncake}, tag=ARM)

    assert "under emulation" in project("build", "--tag", image).stderr
    project.passes(image)

    assert project.lock()["remove"] == ["mooncake-transfer-engine", "nixl", "nixl-cu12", "nixl-cu13"]
    assert output_of(image, "uname -m; python3 -c 'import click; print(click.VERSION)'").split() == ["aarch64", "8.3.1"]

    # The two faults share one build, as each costs a run of apt under emulation.
    project.table["base"] = derive_image(base, "COPY root /", deepep(tmp_path, "sm_90a"))
    amd64 = module(tmp_path, "_core", machine="x86_64")
    publish(project, "dynamo-runtime", {"dynamo/_core.abi3.so": amd64}, tag=ARM)
    assert project.refused_for(image) >= {("gpu-code", "deepep"), ("machine", "dynamo-runtime")}
