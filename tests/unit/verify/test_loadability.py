import subprocess

import pytest

from tests.support.images import file, symlink
from tests.support.scenes import SITE, SYSTEM, TAG, for_arm, only_error, severities

EXT = f"pkg/_ext.{TAG}.so"
RUNPATH, RPATH = "-Wl,--enable-new-dtags,-rpath,", "-Wl,--disable-new-dtags,-rpath,"


@pytest.fixture
def dep(make):
    return make.library("libdep.so.1", defines=["dep"])


@pytest.fixture
def needs_dep(make, dep):
    return make.module(uses=["dep", "PyModule_Create2"], links=[dep])


def test_a_module_with_its_library_and_the_interpreters_symbols_passes(scene, dep, needs_dep):
    scene.component("pkg", {EXT: needs_dep})
    scene.files[f"{SYSTEM}/libdep.so.1"] = dep
    assert scene.check("loadability") == []


def test_a_missing_library_is_named_with_what_the_image_has_instead(scene, make, needs_dep):
    scene.component("pkg", {EXT: needs_dep})
    scene.files[f"{SYSTEM}/libdep.so.2"] = make.library("libdep.so.2", defines=["dep"])
    error = only_error(scene.check("loadability"))
    assert (error.component, error.path, error.found) == ("pkg", f"{SITE}/{EXT}", "libdep.so.2")
    assert "needs libdep.so.1" in error.message


def test_a_library_off_the_path_is_pointed_out_and_ld_library_path_finds_it(scene, dep, needs_dep):
    scene.component("pkg", {EXT: needs_dep})
    scene.files["/opt/x/libdep.so.1"] = dep
    assert "add /opt/x to LD_LIBRARY_PATH" in only_error(scene.check("loadability")).hint
    assert scene.check("loadability", env={"LD_LIBRARY_PATH": "/nowhere:/opt/x"}) == []


def test_the_loader_reads_the_cache_and_not_the_conf(scene, dep, needs_dep, tmp_path):
    scene.component("pkg", {EXT: needs_dep})
    scene.files |= {
        str(dep): dep,
        "/etc/ld.so.conf": "include /etc/ld.so.conf.d/*.conf\ninclude ld.so.conf\n",
        "/etc/ld.so.conf.d/x.conf": f"# ours\n{dep.parent}\n",
    }
    assert "not in /etc/ld.so.cache" in only_error(scene.check("loadability", "mi300x")).found
    assert severities(scene.check("loadability", "h100")) == ["warning"]
    root = tmp_path / "root"
    (root / "etc").mkdir(parents=True)
    (root / "opt").mkdir()
    (root / "opt/libdep.so.1").write_bytes(dep.read_bytes())
    scene.files["/opt/libdep.so.1"] = dep
    for format in ("new", "compat"):
        subprocess.run(["/sbin/ldconfig", "-X", "-c", format, "-r", root, "/opt"], check=True, capture_output=True)
        scene.files["/etc/ld.so.cache"] = root / "etc/ld.so.cache"
        assert scene.check("loadability", "mi300x") == []


def test_a_library_for_another_processor_is_passed_over(scene, dep, needs_dep):
    scene.component("pkg", {EXT: needs_dep})
    scene.files["/opt/arm/libdep.so.1"] = for_arm(dep)
    env = {"LD_LIBRARY_PATH": "/opt/arm"}
    assert "aarch64" in only_error(scene.check("loadability", env=env)).found
    scene.files[f"{SYSTEM}/libdep.so.1"] = dep
    assert scene.check("loadability", env=env) == []


def test_origin_is_the_folder_of_the_link_and_not_of_its_target(scene, make, dep):
    middle = make.library("libmiddle.so", links=[dep], flags=[f"{RUNPATH}$ORIGIN"])
    scene.component("pkg", {EXT: make.module(links=[middle])})
    scene.files |= {"/opt/libmiddle.so": middle, "/opt/libdep.so.1": dep}
    scene.files[f"{SYSTEM}/libmiddle.so"] = symlink("/opt/libmiddle.so")
    assert only_error(scene.check("loadability")).path == "/opt/libmiddle.so"


@pytest.mark.parametrize(("option", "expected"), [(RPATH, []), (RUNPATH, ["error"])])
def test_only_rpath_is_inherited(scene, make, dep, option, expected):
    middle = make.library("libmiddle.so", links=[dep])
    module = make.module(links=[middle], flags=[option + "$ORIGIN/../.libs"])
    scene.component("pkg", {EXT: module, ".libs/libmiddle.so": middle, ".libs/libdep.so.1": dep})
    assert severities(scene.check("loadability")) == expected


def test_a_symbol_version_that_the_library_lacks(scene, make):
    new, old = (make.library("libcxx.so.6", defines=["f"], version=v) for v in ("CXX_3.4.32", "CXX_3.4.30"))
    scene.component("pkg", {EXT: make.module(uses=["f"], links=[new])})
    scene.files[f"{SYSTEM}/libcxx.so.6"] = old
    assert f"needs CXX_3.4.32, which {SYSTEM}/libcxx.so.6" in only_error(scene.check("loadability")).message
    scene.files[f"{SYSTEM}/libcxx.so.6"] = new
    assert scene.check("loadability") == []


def test_a_symbol_of_the_right_name_under_another_version_does_not_count(scene, make):
    built_with = make.library("librt.so.12", defines=["f", "g"], version="RT12")
    other = make.library("librt.so.13", defines=["g"], version="RT13")
    scene.component("pkg", {EXT: make.module(uses=["g"], links=[built_with, other])})
    scene.files[f"{SYSTEM}/librt.so.12"] = make.library("librt.so.12", defines=["f"], version="RT12")
    scene.files[f"{SYSTEM}/librt.so.13"] = other
    assert "g@RT12" in only_error(scene.check("loadability")).message


def test_weak_symbols_may_be_missing_but_not_those_of_a_newer_python(scene, make):
    weak = "__attribute__((weak)) void maybe(void); void f(void) { maybe(); }\n"
    scene.component("pkg", {EXT: make.module(source=weak, uses=["PyList_GetItemRef"])})
    assert only_error(scene.check("loadability")).message.endswith("undefined symbol PyList_GetItemRef")


@pytest.mark.parametrize("careless", ["aaa", "zzz"])
def test_a_symbol_that_one_module_finds_is_still_missing_for_another(scene, make, dep, needs_dep, careless):
    scene.component("pkg", {EXT: needs_dep})
    scene.component(careless, {f"{careless}/_ext.{TAG}.so": make.module(uses=["dep"])})
    scene.files[f"{SYSTEM}/libdep.so.1"] = dep
    error = only_error(scene.check("loadability"))
    assert error.component == careless and error.message.endswith("undefined symbol dep")


def test_ld_preload_supplies_symbols(scene, make, dep):
    scene.component("pkg", {EXT: make.module(uses=["dep"])})
    scene.files["/opt/libdep.so.1"] = dep
    assert severities(scene.check("loadability", env={"LD_PRELOAD": "/opt/gone.so"})) == ["error"]
    assert scene.check("loadability", env={"LD_PRELOAD": "/opt/libdep.so.1"}) == []


def test_a_symbol_from_an_unlinked_library_of_its_own_only_warns(scene, make, dep):
    scene.component("pkg", {EXT: make.module(uses=["dep"]), "pkg/libdep.so.1": dep})
    assert severities(scene.check("loadability")) == ["warning"]


class TestDrivers:
    @pytest.fixture
    def cuda(self, make):
        return make.library("libcuda.so.1", defines=["cuInit"])

    def test_nvidia_hosts_bring_them_and_others_do_not(self, scene, make, cuda):
        scene.component("pkg", {EXT: make.module(uses=["cuInit"], links=[cuda])})
        assert scene.check("loadability", "h100") == []
        assert "only NVIDIA hosts" in only_error(scene.check("loadability", "mi300x")).hint

    def test_they_excuse_only_their_own_symbols(self, scene, make, cuda):
        scene.component("pkg", {EXT: make.module(uses=["cuInit", "cudaMalloc"], links=[cuda])})
        assert only_error(scene.check("loadability")).message.endswith("symbol cudaMalloc")

    def test_video_libraries_come_only_when_asked_for(self, scene, make):
        scene.component("pkg", {EXT: make.module(links=[make.library("libnvcuvid.so.1")])})
        assert severities(scene.check("loadability")) == ["error"]
        assert scene.check("loadability", env={"NVIDIA_DRIVER_CAPABILITIES": "compute,video"}) == []

    def test_a_stub_on_the_path_hides_the_real_one(self, scene, make, cuda):
        scene.component("pkg", {EXT: make.module(uses=["cuInit"], links=[cuda])})
        scene.files["/usr/local/cuda/lib64/stubs/libcuda.so.1"] = cuda
        assert scene.check("loadability") == []
        env = {"LD_LIBRARY_PATH": "/usr/local/cuda/lib64/stubs"}
        assert "link-time stub" in only_error(scene.check("loadability", env=env)).message


class TestTorch:
    @pytest.fixture
    def cudart(self, make):
        return make.library("libcudart.so.13", defines=["cudaMalloc"])

    @pytest.fixture
    def c10(self, scene, make, cudart):
        c10 = make.library("libc10.so", defines=["_ZN3c103newEv"])
        first = make.library("libtorch_global_deps.so", links=[cudart], flags=[f"{RUNPATH}$ORIGIN/../../nvidia/lib"])
        files = {"torch/lib/libc10.so": c10, "torch/lib/libtorch_global_deps.so": first}
        files[f"torch/_C.{TAG}.so"] = make.module("_C", links=[c10], flags=[f"{RUNPATH}$ORIGIN/lib"])
        scene.torch(cuda="13.0", files=files)
        scene.base("nvidia-cuda-runtime", {"nvidia/lib/libcudart.so.13": cudart})
        return c10

    def test_what_torch_loads_needs_no_rpath(self, scene, make, c10, cudart):
        scene.component("pkg", {EXT: make.module(uses=["_ZN3c103newEv", "cudaMalloc"], links=[c10, cudart])})
        assert scene.check("loadability") == []

    def test_a_module_that_depends_on_being_imported_after_torch_warns(self, scene, make, c10, cudart):
        scene.component("pkg", {EXT: make.module(links=[cudart])})
        (finding,) = scene.check("loadability")
        assert finding.severity == "warning"
        assert f"only after `import torch`, unless LD_LIBRARY_PATH has {SITE}/nvidia/lib" in finding.message
        assert scene.check("loadability", env={"LD_LIBRARY_PATH": f"{SITE}/nvidia/lib"}) == []

    def test_only_its_gpu_libraries_are_global(self, scene, make, c10):
        scene.component("pkg", {EXT: make.module(uses=["_ZN3c103newEv", "cudaMalloc"])}, requires=["torch"])
        assert only_error(scene.check("loadability")).message.endswith("symbol _ZN3c103newEv")

    def test_a_module_for_another_torch(self, scene, make, c10):
        scene.component("pkg", {EXT: make.module(uses=["_ZN3c103oldEv"], links=[c10])})
        assert "another torch than this image's 2.11.0" in only_error(scene.check("loadability")).hint

    def test_another_runtime_in_a_wheel_counts_only_if_it_is_required(self, scene, make, c10):
        old = make.library("libcudart.so.12")
        scene.base("nvidia-cuda-runtime-cu12", {"nvidia/cuda_runtime/lib/libcudart.so.12": old})
        scene.component("pkg", {EXT: make.module(links=[old])})
        assert "not searched" in only_error(scene.check("loadability")).found
        scene.component("pkg", {EXT: make.module(links=[old])}, requires=["nvidia_cuda_runtime_cu12>=12"])
        assert scene.check("loadability") == []

    def test_a_wheels_library_that_nothing_is_known_to_load_warns(self, scene, make, c10):
        shmem = make.library("libnvshmem_host.so.3")
        scene.base("nvidia-nvshmem-cu13", {"nvidia/nvshmem/lib/libnvshmem_host.so.3": shmem})
        scene.component("pkg", {EXT: make.module(links=[shmem])})
        assert severities(scene.check("loadability")) == ["warning"]

    @pytest.mark.parametrize(
        ("broken", "expected"),
        [
            ("ep_torch211", "error"),
            ("ep_torch212", "warning"),
            ("ep_2_11_0", "error"),
            ("ep_2_9_1", "warning"),
            ("cu13/ep", "error"),
            ("cu12/ep", "warning"),
        ],
    )
    def test_only_the_variant_for_this_torch_must_load(self, scene, make, c10, broken, expected):
        scene.component("pkg", {EXT: make.module(), f"pkg/{broken}.{TAG}.so": make.module(uses=["gone"])})
        assert severities(scene.check("loadability")) == [expected]

    @pytest.mark.parametrize(("beside", "expected"), [("hook_cu13", "warning"), ("hook_cu12", "error")])
    def test_a_plain_name_gives_way_to_one_for_this_cuda(self, scene, make, c10, beside, expected):
        files = {"pkg/hook.abi3.so": make.module(uses=["gone"]), f"pkg/{beside}.abi3.so": make.module()}
        scene.component("pkg", files)
        assert severities(scene.check("loadability")) == [expected]

    def test_a_plain_name_does_not_give_way_to_a_file_that_need_not_load(self, scene, make, c10):
        broken = make.module("hook", uses=["gone"])
        scene.component("pkg", {EXT: make.module(), "pkg/hook.so": broken, "pkg/hook_cu13.so": broken})
        assert only_error(scene.check("loadability")).path == f"{SITE}/pkg/hook.so"

    def test_a_component_with_only_modules_for_another_cuda_must_load_one(self, scene, make, c10):
        module = make.module(links=[make.library("libcudart.so.12")])
        scene.component("pkg-cu12", {f"pkg_cu12/_ext.{TAG}.so": module, "pkg.libs/libz.so": make.library("libz.so")})
        assert "needs libcudart.so.12" in only_error(scene.check("loadability")).message

    def test_the_bases_torch_must_load_on_a_gpu(self, scene, c10):
        del scene.files[f"{SITE}/torch/lib/libc10.so"]
        assert only_error(scene.check("loadability")).component == "torch"
        assert severities(scene.check("loadability", "cpu")) == ["warning"]


class TestWhatMustLoad:
    def test_plugins_warn_in_one_finding(self, scene, make, dep):
        plugins = {f"pkg/plugins/libplugin_{n}.so": make.library("libplugin.so", links=[dep]) for n in range(9)}
        scene.component("pkg", {EXT: make.module(), **plugins})
        (finding,) = scene.check("loadability")
        assert (finding.severity, finding.path) == ("warning", f"{SITE}/pkg/plugins/*")
        assert "libdep.so.1" in finding.message

    def test_nixls_ucx_plugin_is_not_optional(self, scene, make, dep):
        scene.component("nixl", {EXT: make.module(), "p/libplugin_UCX.so": make.library("libplugin.so", links=[dep])})
        assert severities(scene.check("loadability")) == ["error"]

    def test_a_component_none_of_whose_libraries_loads_fails(self, scene, make, dep):
        scene.component("pkg", {"pkg/libonly.so": make.library("libonly.so", links=[dep])})
        assert severities(scene.check("loadability")) == ["error"]

    def test_many_modules_with_one_fault_are_one_finding(self, scene, needs_dep):
        scene.component("pkg", {f"pkg/m{n}.{TAG}.so": needs_dep for n in range(40)})
        error = only_error(scene.check("loadability"))
        assert error.path == f"{SITE}/pkg/*"
        assert "40 files" in error.message

    def test_a_dependencys_main_module_must_load_and_its_small_ones_need_not(self, scene, make, needs_dep):
        scene.dependency("pkg", {EXT: needs_dep})
        assert only_error(scene.check("loadability")).component == "pkg"
        scene.dependency("pkg", {EXT: needs_dep, "pkg/core.abi3.so": make.module(source="char big[99999] = {1};")})
        assert severities(scene.check("loadability")) == ["warning"]

    def test_a_dependencys_deeper_modules_are_optional_but_not_most_of_them(self, scene, make, dep, needs_dep):
        large = make.module(source="char big[99999] = {1};", links=[dep])
        scene.dependency("pkg", {EXT: make.module(), "pkg/backends/tbb.abi3.so": large})
        assert severities(scene.check("loadability")) == ["warning"]
        scene.dependency("pkg", {EXT: make.module(), "pkg/a/x.abi3.so": needs_dep, "pkg/a/y.abi3.so": needs_dep})
        assert severities(scene.check("loadability")) == ["error", "error"]

    def test_the_bases_packages_warn_unless_the_target_imports_them(self, scene, needs_dep):
        scene.base("pkg", {EXT: needs_dep})
        assert severities(scene.check("loadability")) == ["warning"]
        scene.component("user", {"user.py": ""}, settings={"gpu_imports": ["pkg._ext"]})
        assert severities(scene.check("loadability")) == ["error"]

    def test_a_module_for_another_python_is_a_fault_only_where_it_is_the_only_one(self, scene, make, needs_dep):
        other = {"pkg/_ext.cpython-312-x86_64-linux-gnu.so": needs_dep}
        scene.component("pkg", other)
        assert "another Python" in only_error(scene.check("loadability")).message
        scene.component("pkg", {**other, EXT: make.module()})
        assert scene.check("loadability") == []

    @pytest.mark.parametrize(
        ("tag", "others", "expected"),
        [("cp310-abi3", ["ops"], "warning"), ("cp310-abi3", [], "error"), ("cp38-abi3", ["ops"], "error")],
    )
    def test_an_abi3_wheel_may_have_an_extra_for_the_python_that_built_it(self, scene, make, tag, others, expected):
        files = {f"pkg/{name}.abi3.so": make.module() for name in others}
        scene.component("pkg", {**files, "pkg/extra.cpython-310-x86_64-linux-gnu.so": make.module()})
        [metadata] = (path for path in scene.files if "/pkg-" in path and path.endswith("/METADATA"))
        scene.files[metadata.replace("METADATA", "WHEEL")] = f"Tag: {tag}-linux_x86_64\n"
        assert severities(scene.check("loadability")) == [expected]

    def test_the_main_module_of_an_abi3_wheel_is_no_extra(self, scene, make):
        main = make.module(source="char kernels[100000] = {1};")
        scene.component("pkg", {"pkg/helper.abi3.so": make.module(), "pkg/_C.cpython-310-x86_64-linux-gnu.so": main})
        [metadata] = (path for path in scene.files if "/pkg-" in path and path.endswith("/METADATA"))
        scene.files[metadata.replace("METADATA", "WHEEL")] = "Tag: cp310-abi3-linux_x86_64\n"
        assert severities(scene.check("loadability")) == ["error"]

    def test_a_module_is_known_by_its_entry_point_too(self, scene, make, dep):
        scene.component("pkg", {EXT: make.module(), "pkg/engine.so": make.module("engine", links=[dep])})
        assert only_error(scene.check("loadability")).path == f"{SITE}/pkg/engine.so"

    @pytest.mark.parametrize("keep", [0, 30, 3000])
    def test_a_truncated_module(self, scene, make, keep):
        scene.component("pkg", {EXT: make.module().read_bytes()[:keep]})
        assert "cannot be loaded" in only_error(scene.check("loadability")).message

    def test_an_editable_component_is_checked_where_it_points(self, scene, needs_dep):
        origin = '{"url": "file:///src/my%20pkg", "dir_info": {"editable": true}}'
        scene.component("pkg", {"pkg-1.0.dist-info/direct_url.json": origin})
        scene.files[f"/src/my pkg/{EXT}"] = needs_dep
        assert only_error(scene.check("loadability")).path == f"/src/my pkg/{EXT}"

    @pytest.mark.parametrize(("folder", "expected"), [("/usr/local/bin", "error"), ("/opt/router/tests", "warning")])
    def test_programs_on_the_path_must_load(self, scene, make, dep, folder, expected):
        interpreter = 'const char loader[] __attribute__((section(".interp"))) = "/lib64/ld.so";'
        program = make.library("router", source=interpreter, links=[dep])
        scene.rootfs_component("router", {f"{folder}/router": file(program, 0o755)})
        (finding,) = scene.check("loadability")
        assert finding.severity == expected
        assert "/lib64/ld.so, libdep.so.1" in finding.message
        scene.files |= {"/lib64/ld.so": make.library("ld.so"), f"{SYSTEM}/libdep.so.1": dep}
        assert scene.check("loadability") == []


class TestMachine:
    def test_a_module_for_another_processor(self, scene, make):
        scene.component("pkg", {"pkg/_ext.abi3.so": for_arm(make.module())})
        error = only_error(scene.check("machine"))
        assert (error.component, error.expected, error.found) == ("pkg", "x86_64", "aarch64")

    def test_helpers_for_other_processors_only_warn(self, scene, make):
        scene.component("pkg", {EXT: make.module(), "pkg/libattach_arm.so": for_arm(make.library("libattach.so"))})
        assert severities(scene.check("machine")) == ["warning"]

    def test_the_interpreter_counts(self, scene):
        assert scene.check("machine", "h100") == []
        assert only_error(scene.check("machine", "gb200")).path == "/usr/local/bin/python3"


def test_a_plug_in_may_take_a_symbol_from_its_program(scene, make):
    """As UCX's libucx_perftest_mad takes rte_list from ucx_perftest."""
    core = make.library("libucs.so.0")
    plug_in = make.library("libucx_perftest_mad.so.0", uses=["rte_list"])
    libraries = {"/opt/ucx/lib/libucs.so.0": core, "/opt/ucx/lib/ucx/libucx_perftest_mad.so.0": plug_in}
    scene.files["/lib/ld.so"] = make.library("ld.so")
    has_a_loader = 'const char loader[] __attribute__((section(".interp"))) = "/lib/ld.so";'
    for defines, expected in ((["rte_list"], []), (["main"], ["warning"])):
        program = file(make.library("ucx_perftest", defines=defines, source=has_a_loader), 0o755)
        scene.rootfs_component("ucx", libraries | {"/opt/ucx/bin/ucx_perftest": program})
        assert severities(scene.check("loadability")) == expected


def test_one_flavour_of_a_module_must_load(scene, make):
    libraries = {"mpich": make.library("libmpi.so.12"), "openmpi": make.library("libmpi.so.40")}
    modules = {f"mpi4py/MPI.{name}.{TAG}.so": make.module("MPI", links=[path]) for name, path in libraries.items()}
    scene.dependency("mpi4py", modules)
    assert [f.message.split(",")[0] for f in scene.check("loadability")] == ["needs libmpi.so.12", "needs libmpi.so.40"]
    scene.files["/usr/local/lib/libmpi.so.12"] = libraries["mpich"]  # From MPICH's wheel, and in no ld.so.cache.
    assert scene.check("loadability") == []
