"""Images that failed on real clusters, rebuilt in small and put through the command line."""

import pytest

from tests.support.engine import docker
from tests.support.images import TinyImage
from tests.support.kernels import compile_c
from tests.support.projects import Scratch, errors
from tests.support.scenes import SITE, SYSTEM, TAG, installed

DEBIAN_SITE = "/usr/local/lib/python3.11/dist-packages"
# What nvcc's host code calls, so that a real kernel links with no toolkit.
RUNTIME = """
void __cudaLaunchKernel(){} void __cudaRegisterFunction(){} void __cudaRegisterFatBinary(){} void __cudaGetKernel(){}
void __cudaRegisterFatBinaryEnd(){} void __cudaUnregisterFatBinary(){} void __cudaPopCallConfiguration(){}
void __cxa_guard_abort(){} void __cxa_guard_release(){} void __cxa_guard_acquire(){} void __gxx_personality_v0(){}
void _Unwind_Resume(){} void atexit(){} void *__dso_handle;
"""


@pytest.fixture
def project(tmp_path, unique_name, slim_base):
    scratch = Scratch(tmp_path, name=unique_name(), base=slim_base)
    yield scratch
    scratch.close()


@pytest.fixture
def adopt(project, scene):
    """Verifies the scene as a prebuilt image in the engine."""

    def verify(hardware, components, *, expect, more="", **config):
        tag, archive = f"{project.name}:adopted", project.folder / "image.tar"
        TinyImage([scene.files], **config).write_archive(archive, tag)
        docker("load", "-i", archive)
        tables = "".join(f"[components.{name}]\nfrom-base = true\n" for name in components)
        project.target(f"prebuilt = true\n{tables}{more}", hardware=hardware, base=tag)
        project.lock_path().unlink(missing_ok=True)
        project("lock")
        return project.verify(expect=expect)

    return verify


def test_deepep_built_for_hopper_though_the_variable_says_blackwell(adopt, scene, kernel, tmp_path):
    def install(*targets):
        module = compile_c(tmp_path / "deep_ep.so", RUNTIME, kernel(*targets, form="object"))
        scene.base("deep-ep", {f"deep_ep_cpp.{TAG}.so": module})

    env = {"TORCH_CUDA_ARCH_LIST": "10.0"}
    install("sm_90a")
    (error,) = errors(adopt("b200", ["deep-ep"], expect=1, env=env))
    assert (error["check"], error["component"]) == ("gpu-code", "deep-ep")
    assert (error["path"], error["expected"], error["found"]) == (f"{SITE}/deep_ep_cpp.{TAG}.so", "sm_100", "sm_90a")
    waiver = '[[waivers]]\ncheck = "gpu-code"\npath = "*/deep_ep_cpp.*"\nreason = "not used"\n'
    adopt("b200", ["deep-ep"], expect=0, more=waiver, env=env)
    install("sm_90a", "sm_100a")
    adopt("b200", ["deep-ep"], expect=0, env=env)


def test_mori_inherits_two_architectures(project, derive_image, slim_base):
    base = derive_image(slim_base, ['ENV MORI_GPU_ARCHS="gfx942;gfx950"'])
    project.target(hardware="mi355x", base=base)
    assert "MORI_GPU_ARCHS=gfx942;gfx950 also names gfx942" in project("build", project.name, expect=1).text
    project.target('[env]\nMORI_GPU_ARCHS = "${GPU_ARCH}"', hardware="mi355x", base=base)
    project("build", project.name)


def test_lmcache_for_another_torch_though_it_swallows_the_import_error(project, make):
    c10 = make.library("libc10.so", defines=["_ZN3c103newEv"])
    project.wheel("torch", "2.11.0", files={"torch/__init__.py": "", "torch/lib/libc10.so": c10})
    files = {
        "lmcache/__init__.py": "try:\n    from . import c_ops\nexcept ImportError:\n    c_ops = None\n",
        f"lmcache/c_ops.{TAG}.so": make.module("c_ops", uses=["_ZN3c103oldEv"], links=[c10]),
    }
    project.wheel("lmcache", "0.5.5", files=files, requires=["torch"])
    project.target('[components.lmcache]\nwheel = "lmcache"\nimports = ["lmcache"]')
    text = project("build", project.name, expect=1).text
    assert f"c_ops.{TAG}.so has the undefined symbol _ZN3c103oldEv" in text
    assert "another torch" in text


def test_mooncake_for_cuda_12_in_a_cuda_13_image(adopt, scene, make):
    links = [make.library("libcudart.so.12"), make.library("libcuda.so.1")]
    scene.base("mooncake", {"mooncake/engine.so": make.module("engine", links=links)})
    scene.files[f"{SYSTEM}/libcudart.so.13"] = make.library("libcudart.so.13")
    (error,) = errors(adopt("h100", ["mooncake"], expect=1))
    assert (error["path"], error["found"]) == (f"{SITE}/mooncake/engine.so", "libcudart.so.13")
    assert "needs libcudart.so.12," in error["message"]
    assert "libcuda.so.1" not in error["message"]


def test_a_new_release_of_a_dependency_needs_libibverbs(project, make):
    project.wheel("dep", "1.0.0", files={"dep/_ext.abi3.so": make.module()})
    project.wheel("lmcache", "0.5.5", requires=["dep"])
    project.target('[components.lmcache]\nwheel = "lmcache"')
    project("lock")
    project.wheel("dep", "1.0.1", files={"dep/_ext.abi3.so": make.module(links=[make.library("libibverbs.so.1")])})
    project("build", project.name)
    project("lock", "--update")
    text = project("build", project.name, expect=1).text
    assert f"{DEBIAN_SITE}/dep/_ext.abi3.so" in text
    assert "needs libibverbs.so.1" in text


@pytest.mark.parametrize("order", [("nixl-cu12", "nixl-cu13"), ("nixl-cu13", "nixl-cu12")])
def test_two_nixl_wheels_own_one_path(adopt, scene, make, order):
    for name in order:
        scene.base(name, {"nixl_ep/cpp.abi3.so": make.module("cpp", source=f'char name[] = "{name}";')})
    (error,) = errors(adopt("h100", ["nixl-cu13"], expect=1), "one-copy")
    assert error["path"] == f"{SITE}/nixl_ep/cpp.abi3.so"
    assert "nixl-cu12 1.0 and nixl-cu13 1.0" in error["message"]
    assert error["message"].endswith(f"the bytes of {order[-1]}")


def test_aiter_locks_at_three_depths(adopt, scene):
    locks = ["/jit/lock_module_moe", "/jit/build/module_moe/lock", "/jit/build/module_moe/build/.ninja_lock"]
    scene.files |= dict.fromkeys(locks, "")
    verdict = adopt("mi300x", [], expect=1, env={"AITER_JIT_DIR": "/jit"})
    assert sorted(error["path"] for error in errors(verdict)) == sorted(locks)


def test_a_cuda_torch_in_a_rocm_image(adopt, scene):
    scene.torch(cuda="13.0", version="2.11.0+cu130")
    (error,) = errors(adopt("mi300x", [], expect=1))
    assert (error["expected"], error["found"]) == ("a ROCm build of torch", "torch 2.11.0+cu130")


def test_an_arm64_config_over_an_x86_64_library(adopt, scene, make):
    scene.files["/usr/local/bin/python3.11"] = scene.files["/usr/local/bin/python3.11"]._replace(content=b"#!/bin/sh\n")
    scene.files |= installed("deep-ep", {"deep_ep_cpp.abi3.so": make.module("deep_ep_cpp")})
    (error,) = errors(adopt("gb200", ["deep-ep"], expect=1, platform="linux/arm64"))
    assert (error["check"], error["expected"], error["found"]) == ("machine", "aarch64", "x86_64")


def test_no_output_holds_a_credential(adopt, project):
    value = "Zq7" * 12
    verdict = adopt("cpu", [], expect=1, env={"HF_TOKEN": value}, history=[f"RUN |1 NGC_API_KEY={value} make"])
    assert len(errors(verdict, "credentials")) == 2
    assert value not in str(verdict) + project("verify", project.name, expect=1).text + project.lock_path().read_text()
