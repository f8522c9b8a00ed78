"""The three ROCm targets, built through their shipped Dockerfiles from stand-in sources."""

import fcntl
import hashlib
import re
import shutil
import zipfile

import pytest

from tests.integration.targets.rehearsal import APT_SOURCES, Rehearsal, before_patches, installed, output_of
from tests.integration.targets.upstreams import STAND_INS, link_library, sha256
from tests.support.engine import derive_image, docker, has_image
from tests.support.kernels import bundler_targets, compile_hip
from tests.support.packages import as_bytes, make_archive, make_wheel
from tests.support.programs import DEV_HOME
from tests.support.projects import SITE
from tests.support.shipped import shipped_component

pytestmark = pytest.mark.timeout(1800)

TOOLS = DEV_HOME / "tools" / "rehearsal"
ROCM = "/usr/local/lib/rocm-sdk"
HIP_RUNTIME = (
    *("__hipRegisterFatBinary", "__hipUnregisterFatBinary", "__hipRegisterFunction"),
    *("__hipPopCallConfiguration", "hipLaunchKernel"),
)
BASE_ENV = "MAX_JOBS= PYTORCH_ROCM_ARCH=gfx90a;gfx942;gfx950 MORI_GPU_ARCHS=gfx942;gfx950 AITER_ROCM_ARCH=gfx942;gfx950"
IN_THE_BASE = {"numpy": "2.3.0", "pybind11": "3.0.1", "psutil": "7.0", "flydsl": "0.2.2", "lmcache": "0.5.3"}
IN_THE_BASE |= {"amd-aiter": "0.1.19", "amd-mori-nightly": "1.1.0", "deep-ep": "1.0.0", "prometheus-client": "0.25.0"}
IN_THE_BASE |= {"opentelemetry-api": "1.45.1", "opentelemetry-sdk": "1.45.1"}
# What vLLM 0.23 was tested with, and 0.27 no longer accepts.
OLDER_THAN_THE_FORK = {"amd-quark": "0.11.2", "mistral-common": "1.11.3", "starlette": "0.52.1", "xgrammar": "0.2.0"}
OLDER_THAN_THE_FORK |= {"prometheus-fastapi-instrumentator": "7.1.0"}
IN_THE_BASE |= OLDER_THAN_THE_FORK
IN_THE_INDEX = {
    "setuptools-rust": "1.12",
    "fastsafetensors": "0.3.3",
    "pandas": "2.3",
    "einops": "0.8",
    "torch": "2.13.0",
}
IN_THE_INDEX |= {"sortedcontainers": "2.4.0", "cupy-rocm-7-0": "14.1.1", "cufile-python": "0.2", "numpy": "2.2.6"}
IN_THE_INDEX |= {"amd-quark": "0.13", "aiohttp": "3.13", "requests": "2.32", "msgpack": "1.1"}
K3_RECIPE_BUILDS = {"vllm", "mori", "aiter", "vllm-router"}
LMCACHE_REQUIRES = [line for file in STAND_INS.glob("lmcache/requirements/*") for line in file.read_text().splitlines()]


def hip_runtime(folder):
    functions = "".join(f"void *{name}() {{ return 0; }}" for name in HIP_RUNTIME)
    return link_library(folder / "libamdhip64.so.7", "x86_64", functions)


def kernel_module(folder, name, gpus, *libraries):
    module = ["-DMODULE=" + name, f"-I{STAND_INS}/rocm/include", "-xc", STAND_INS / "rocm/include/host_module.c"]
    return compile_hip(folder / f"{name}.so", gpus, flags=[*module, "-xnone", hip_runtime(folder), *libraries])


@pytest.fixture(scope="session")
def rocm_base(engine, shared_folder):
    """Like AMD's: a compiler, uv, variables for several GPUs, an entrypoint, and older builds of the components.

    Like the newest, it has no /opt/rocm. Its setuptools is Debian's, which is too old for MoRI.
    """
    assert (TOOLS / "image").exists(), "run `make setup`, or scripts/setup/rehearsal"
    with (shared_folder / "rocm.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        folder, tools = shared_folder / "rocm", (TOOLS / "image").read_text().strip()
        torch = {
            "torch/__init__.py": "from torch import version\n",
            "torch/version.py": "cuda = None\nhip = '7.2.53211'\n",
            "torch/utils/cpp_extension.py": STAND_INS / "torch/utils/cpp_extension.py",
        }
        vllm = {"vllm/__init__.py": "", "vllm/_rocm_C.abi3.so": kernel_module(folder, "_rocm_C", ["gfx942", "gfx950"])}
        vllm |= before_patches(shipped_component("kimik27-mi355x", "vllm"))
        files = {
            **APT_SOURCES,
            **installed("torch", "2.11.0+gitd0c8b1f", torch),
            **installed("vllm", "0.24.0+rocm723", vllm),
            **installed("rixl", "0.1.0", {"rixl/_api.py": ""}),
            **{path: data for item in IN_THE_BASE.items() for path, data in installed(*item).items()},
            **{f"root{ROCM}/{path.parent.name}/{path.name}": path for path in sorted(STAND_INS.glob("rocm/*/*"))},
            f"root{ROCM}/lib/libamdhip64.so.7": hip_runtime(folder),
            "root/etc/ld.so.conf.d/rocm.conf": f"{ROCM}/lib\n",
            "root/usr/local/bin/uv": STAND_INS / "uv",
            "root/app/versions.txt": "AITER_BRANCH: v0.1.19\n",
        }
        lines = [
            "COPY root /",
            f"RUN mv /opt/rocm/llvm {ROCM} && rmdir /opt/rocm",
            "RUN python3 -m pip uninstall --yes --break-system-packages setuptools",
            f"RUN ln -s libamdhip64.so.7 {ROCM}/lib/libamdhip64.so && ldconfig",
            # The bundler looks for this program even where it does not run it.
            f"RUN ln -s /usr/bin/objcopy {ROCM}/llvm/bin/llvm-objcopy",
            f"ENV ROCM_PATH={ROCM} {BASE_ENV}",
            'ENTRYPOINT ["vllm", "serve"]',
        ]
        # It stays in the engine for the next run. What is compiled differs with the folder, and so does not count.
        texts = {path: as_bytes(data) for path, data in files.items() if not re.search(r"\.so\b|RECORD", path)}
        recipe = repr([tools, lines, texts])
        name = f"imagebuilder-rehearsal:rocm-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
        return name if has_image(name) else derive_image(tools, lines, name, files)


@pytest.fixture
def rehearse(tmp_path, rocm_base, upstreams, shared_folder):
    shutil.copytree(TOOLS / "wheels", upstreams.files.folder, dirs_exist_ok=True)
    for name, version in IN_THE_INDEX.items():
        upstreams.wheel(name, version)
    upstreams.wheel("opentelemetry-exporter-prometheus", "0.61b0", requires=["opentelemetry-sdk~=1.40.0"])
    return lambda target: Rehearsal(tmp_path, target, rocm_base, upstreams, shared_folder / "store")


def gpus_of(image, pattern, folder):
    """By the compiler's own tool, not by verify."""
    docker("run", "--rm", "--network=none", "-v", f"{folder}:/out", image, "sh", "-ec", f"cp {SITE}/{pattern} /out/so")
    return bundler_targets(folder / "so")


def serve_the_router(project, upstreams):
    router = project.components["vllm-router"]
    crate = {
        "Cargo.toml": '[package]\nname = "connectors"\nversion = "1.0.0"\n',
        "src/lib.rs": 'pub const NAMES: &str = "moriio";\n',
    }
    place = upstreams.place_of("https://static.crates.io/crates/connectors/connectors-1.0.0.crate")
    # It is a release behind its manifest.
    cargo_lock = (
        'version = 3\n\n[[package]]\nname = "connectors"\nversion = "1.0.0"\n'
        'source = "registry+https://github.com/rust-lang/crates.io-index"\n'
        f'checksum = "{sha256(make_archive(place, crate, "connectors-1.0.0"))}"\n\n'
        '[[package]]\nname = "vllm_router_rs"\nversion = "0.1.14"\ndependencies = [\n "connectors",\n]\n'
    )
    project.serve(router, "vllm-router", files={"Cargo.lock": cargo_lock})
    router["inputs"]["rust"]["sha256"] = upstreams.archive(router["inputs"]["rust"]["url"], "rust")


def serve_rixl(project, upstreams):
    """With wraps that name the files which the real ones do."""
    rixl = project.components["rixl"]

    def offer(filename, role, top):
        source = rixl["inputs"][filename]
        place = upstreams.place_of(source["url"])
        if role == "source":
            make_archive(place, {"README": filename}, top)
        else:
            with zipfile.ZipFile(place, "w") as patch:
                patch.writestr(f"{top}/meson.build", f"project('{top}')")
        source["sha256"] = sha256(place)
        return f"{role}_url = {source['url']}\n{role}_filename = {filename}\n{role}_hash = {source['sha256']}\n"

    wraps = {}
    for name, version, patch in (
        ("abseil-cpp", "20240722.0", "abseil-cpp_20240722.0-3_patch.zip"),
        ("asio", "1.30.2", "asio_1.30.2-2_patch.zip"),
        ("taskflow", "3.10.0", None),
    ):
        top = f"{name}-{version}"
        wrap = f"[wrap-file]\ndirectory = {top}\n" + offer(f"{top}.tar.gz", "source", top)
        wrap += offer(patch, "patch", top) if patch else f"patch_directory = {name}\n"
        wraps[f"subprojects/{name}.wrap"] = wrap
    project.serve(rixl, "rixl", files=wraps)


def test_kimik3_mi300x(rehearse, upstreams, unique_name, tmp_path):
    project, image = rehearse("kimik3-mi300x"), unique_name("kimik3")
    parts = project.components
    project.serve(parts["vllm"], "vllm", release="v0.16.0rc1")
    project.serve(parts["vllm"]["inputs"]["triton"], files={"python/triton_kernels/triton_kernels/matmul.py": ""})
    mori = {f"3rdparty/{name}": upstreams.submodule(f"third/{name}") for name in ("spdlog", "msgpack-c")}
    unserved = {"3rdparty/spdk": ("https://github.com/spdk/spdk.git", "1" * 40)}
    project.serve(parts["mori"], "mori", submodules=mori | unserved)
    kernels = {"3rdparty/composable_kernel": upstreams.submodule("ROCm/composable_kernel")}
    aiter = project.serve(parts["aiter"], "aiter", release="v0.1.16", submodules=kernels)
    aiter.git("update-ref", "refs/pull/4397/head", "HEAD")
    aiter.git("update-ref", "refs/heads/main", "HEAD~")
    project.serve(parts["ucx"], "ucx", submodules={"src/ucg": upstreams.submodule("openucx/xucg")})
    for name in ("rocshmem", "deepep"):
        project.serve(parts[name], name)
    serve_rixl(project, upstreams)
    serve_the_router(project, upstreams)
    parts["flydsl"]["sha256"] = sha256(upstreams.wheel("flydsl", "0.2.4"))

    small = project.passes(image, target="kimik3-mi300x-mori")
    assert {part["name"] for part in small["verdict"]["components"] if part["kind"] == "git"} == K3_RECIPE_BUILDS
    assert "VLLM_VERSION=0.27.0.dev0+kimi.k3" in output_of(image, "cat /app/versions.txt").split()

    # The second image is locked on a later day, and must still find the first one's artefacts.
    upstreams.wheel("setuptools-rust", "1.13")
    upstreams.wheel("pandas", "2.4")
    assert not K3_RECIPE_BUILDS & set(project.passes(image)["rebuilt"])
    assert project.lock()["packages"] == project.lock("kimik3-mi300x-mori")["packages"]

    versions = {name: pin.get("version") for name, pin in project.lock()["components"].items()}
    assert versions["mori"] == "1.2.2"
    assert not OLDER_THAN_THE_FORK.keys() & {package["name"] for package in project.lock()["packages"]}
    assert versions["aiter"].startswith(f"0.1.17.dev1+g{parts['aiter']['ref'][:7]}")
    for pattern in ("vllm/_C.*", "mori/libmori_pybinds.*", "deep_ep_cpp.*"):
        assert gpus_of(image, pattern, tmp_path) == {"gfx942"}
    script = f"ucx_info; vllm-router; ls {SITE}/aiter/gfx942.co; python3 -c 'import deep_ep'; ls /usr/local; env"
    seen = output_of(image, script)
    assert "Rust 1.88.0; connectors: moriio" in seen
    assert {"MORI_GPU_ARCHS=gfx942", "GPU_ARCHS=gfx942"} <= set(seen.split())
    assert "rocshmem" not in seen and "MAX_JOBS" not in seen

    parts["deepep"]["build-args"]["GPU_ARCH"] = "gfx950"
    parts["rocshmem"]["build-args"] = {"GPU_ARCH": "gfx950"}
    assert project.refused_for(image) == {("gpu-code", "deepep")}


def test_kimik27_mi355x(rehearse, upstreams, unique_name, tmp_path):
    project, image = rehearse("kimik27-mi355x"), unique_name("kimik27")
    parts = project.components
    patched = before_patches(parts["lmcache"])
    project.serve(parts["lmcache"], "lmcache", release="v0.5.1", files=patched).tag("operator-v0.4.8")
    extern = {
        "extern/pybind11": upstreams.submodule("pybind/pybind11"),
        "extern/yalantinglibs": upstreams.submodule("alibaba/yalantinglibs", "yalantinglibs"),
    }
    project.serve(parts["mooncake"], "mooncake", submodules=extern)
    native = link_library(tmp_path / "router.so", "x86_64", "#include <stand_in.h>\nPYTHON_MODULE(vllm_router_rs)")
    router = upstreams.wheel("vllm-router", "0.1.14", files={"vllm_router_rs.abi3.so": native})
    parts["vllm-router"]["sha256"] = sha256(router)

    project.passes(image)

    assert project.lock()["components"]["lmcache"]["version"] == "0.5.2.dev1"
    assert gpus_of(image, "lmcache/c_ops.*", tmp_path) == {"gfx950"}
    output_of(image, f"grep -rq NIXL_UCX_ERR_HANDLING_MODE {SITE}/vllm; grep -rq dcp_size {SITE}/lmcache")
    assert output_of(image, "mooncake_master; python3 -c 'import numpy; print(numpy.VERSION)'") == "2.3.0"
    assert not {"torch", "cufile-python"} & {package["name"] for package in project.lock()["packages"]}

    project.table["hardware"] = "mi300x"
    project.passes(image)
    assert gpus_of(image, "lmcache/c_ops.*", tmp_path) == {"gfx942"}

    parts["lmcache"]["build-args"] = {"GPU_ARCH": "gfx950"}
    assert project.refused_for(image) == {("gpu-code", "lmcache")}


@pytest.mark.parametrize("gpu", ["gfx950", "gfx942"])
def test_kimik3_mi355x(rehearse, upstreams, unique_name, tmp_path, gpu):
    project, image = rehearse("kimik3-mi355x"), unique_name("kimik3")
    glog = link_library(tmp_path / "libglog.so.0", "x86_64")
    files = {
        "lmcache/__init__.py": "",
        "lmcache/integration/vllm/lmcache_mp_connector.py": "",
        "lmcache/cuda_ops.cpython-311-x86_64-linux-gnu.so": kernel_module(tmp_path, "cuda_ops", [gpu], glog),
    }
    release = upstreams.files.folder / "download"
    wheel = make_wheel(release, "lmcache", "0.5.5rc5+rocm7.2", files, LMCACHE_REQUIRES, tag="cp311-cp311-linux_x86_64")
    page = upstreams.place_of(project.components["lmcache"]["find-links"])
    page.write_text(f'<a href="/download/{wheel.name.replace("+", "%2B")}" rel="nofollow"><span>lmcache</span></a>')
    upstreams.wheel("lmcache", "0.5.5rc5")

    if gpu == "gfx950":
        project.passes(image)
        assert project.lock()["components"]["lmcache"]["wheel"]["sha256"] == f"sha256:{sha256(wheel)}"
        assert project.lock()["remove"] == ["lmcache"]
    else:
        assert project.refused_for(image) == {("gpu-code", "lmcache")}
