"""What must be there for an image to start: interpreters, preloads, start-up hooks, compilers and the right driver."""

from pathlib import Path

import pytest

from tests.support.images import file, folder, symlink
from tests.support.scenes import SITE, SYSTEM, for_arm, only_error, severities

PROGRAM = file(b"a program", 0o755)
TOOL = "/usr/local/bin/tool"
HEADER = "/usr/local/include/python3.11/Python.h"


def script(first_line):
    return file(f"#!{first_line}\nmain\n", 0o755)


class TestPrograms:
    @pytest.fixture(autouse=True)
    def system(self, scene):
        scene.files |= {"/bin": symlink("usr/bin"), "/usr/bin/env": PROGRAM, "/usr/bin/sh": PROGRAM}

    @pytest.mark.parametrize(
        ("program", "told"),
        [
            (script("/tmp/build-env/bin/python"), "'/tmp/build-env/bin/python', which is not in the image"),
            (script("/usr/bin/env perl"), "'perl', which is not on PATH"),
            (script("/usr/bin/env -S -u A B=1 ruby -w"), "'ruby', which is not on PATH"),
            (script("/usr/bin/env python3 -u"), "'python3 -u', which is not on PATH"),
            (script("/bin/sh\r"), r"'/bin/sh\r'"),
            (script("python3"), "not an absolute path"),
            (script("/usr/local/lib/python3.11/os.py"), "not an executable file"),
            (script("/opt/wrapper"), "'/opt/wrapper', which is a script for '/bin/bash'"),
            (script(TOOL), "its own interpreter"),
            (symlink("/build/out/tool"), "is a link to /build/out/tool, which leads nowhere"),
            (symlink("/opt/wrapper"), "is a script for '/bin/bash'"),
        ],
    )
    def test_one_that_the_kernel_would_not_start(self, scene, program, told):
        scene.files["/opt/wrapper"] = script("/bin/bash")
        scene.rootfs_component("tools", {TOOL: program})
        error = only_error(scene.check("start-up"))
        assert (error.component, error.path) == ("tools", TOOL)
        assert told in error.message

    @pytest.mark.parametrize(
        "first_line", ["/bin/sh -eu", " /usr/bin/env  python3 ", "/usr/bin/env -S python3 -u", "/usr/local/bin/python3"]
    )
    def test_one_that_starts(self, scene, first_line):
        scene.rootfs_component("tools", {TOOL: script(first_line)})
        assert scene.check("start-up") == []

    def test_an_interpreter_that_lacks_its_loader(self, scene):
        scene.files["/usr/bin/bash"] = file(Path("/bin/true"), 0o755)
        scene.rootfs_component("tools", {TOOL: script("/bin/bash")})
        assert "ld-linux" in only_error(scene.check("start-up")).message

    def test_a_dependencys_script_counts_and_the_hint_has_the_line(self, scene):
        scene.files[TOOL] = script("/usr/bin/env python")
        scene.package_files["dep"] = [TOOL]
        assert 'apt = ["python-is-python3"]' in only_error(scene.check("start-up")).hint

    def test_a_components_script_off_the_path_only_warns(self, scene):
        scene.rootfs_component("tools", {"/opt/tools/bin/plot": script("/usr/bin/gnuplot")})
        assert severities(scene.check("start-up")) == ["warning"]
        assert severities(scene.check("start-up", env={"PATH": "/opt/tools/bin"})) == ["error"]

    def test_an_untidy_base_passes(self, scene):
        scene.files |= {"/usr/bin/old": script("/usr/bin/python2"), "/usr/bin/gone": symlink("/nowhere")}
        scene.files[f"{SITE}/absent.pth"] = "/no/such/folder\n"
        scene.component("pkg", {"pkg/__init__.py": "", "pkg/example.py": "#!/usr/bin/python2\n"})
        env = {"PATH": "/gone:/usr/local/bin:/usr/bin", "LD_LIBRARY_PATH": "/gone", "PYTHONPATH": "/gone"}
        assert scene.check("start-up", env=env | {"LD_PRELOAD": ""}) == []

    def test_the_shell_through_which_run_starts_everything(self, scene):
        scene.files["/usr/bin/sh"] = symlink("dash")
        assert only_error(scene.check("start-up")).path == "/bin/sh"

    def test_a_command_whose_module_was_not_packed(self, scene):
        files = {"pkg/__init__.py": "", "pkg-1.0.dist-info/entry_points.txt": "[console_scripts]\ntool = pkg.cli:main"}
        scene.component("pkg", files)
        scene.files[TOOL] = script("/usr/local/bin/python3")
        scene.component_files["pkg"].append(TOOL)
        assert "importing pkg.cli" in only_error(scene.check("start-up")).message
        scene.files[f"{SITE}/pkg/cli.py"] = ""
        assert scene.check("start-up") == []

    def test_a_command_whose_package_is_put_on_the_path_by_start_up_code(self, scene):
        entry_points = {"pkg-1.0.dist-info/entry_points.txt": "[console_scripts]\ntool = iket.cli:main"}
        scene.component("pkg", {"dsl/packages/iket/cli.py": "", **entry_points})
        scene.files[TOOL] = script("/usr/local/bin/python3")
        scene.component_files["pkg"].append(TOOL)
        assert scene.check("start-up") == []

    def test_a_module_that_is_a_link_into_the_build(self, scene):
        scene.component("pkg", {"pkg/__init__.py": "", "pkg/_C.abi3.so": ""})
        scene.files[f"{SITE}/pkg/_C.abi3.so"] = symlink("/src/build/_C.abi3.so")
        assert "/src/build/_C.abi3.so" in only_error(scene.check("start-up")).message


class TestPreloads:
    @pytest.mark.parametrize(
        ("files", "env", "source"),
        [
            ({}, {"LD_PRELOAD": "libtcmalloc.so.4"}, "LD_PRELOAD"),
            ({}, {"LD_AUDIT": "libtcmalloc.so.4"}, "LD_AUDIT"),
            ({"/etc/ld.so.preload": f"# faster\n{SYSTEM}/libtcmalloc.so.4\n"}, {}, "/etc/ld.so.preload"),
        ],
    )
    def test_it_must_be_there_and_for_this_processor(self, scene, make, files, env, source):
        library = make.library("libtcmalloc.so.4")
        scene.files |= files
        assert source in only_error(scene.check("start-up", env=env)).message
        scene.files[f"{SYSTEM}/libtcmalloc.so.4"] = for_arm(library)
        assert severities(scene.check("start-up", env=env)) == ["error"]
        scene.files[f"{SYSTEM}/libtcmalloc.so.4"] = library
        assert scene.check("start-up", env=env) == []

    def test_the_hosts_driver_may_be_preloaded(self, scene):
        assert scene.check("start-up", env={"LD_PRELOAD": "libcuda.so.1"}) == []


class TestHooks:
    def test_a_locked_hook_fails_and_one_of_the_base_warns(self, scene):
        hook = {"hook.pth": "import sys, tracer.auto as t; t.start()\n"}
        scene.base("pkg", hook)
        assert severities(scene.check("start-up")) == ["warning"]
        scene.dependency("pkg", hook)
        assert "imports tracer.auto" in only_error(scene.check("start-up")).message
        scene.files[f"{SITE}/tracer/auto.py"] = ""
        assert scene.check("start-up") == []

    def test_sitecustomize_unless_it_catches_the_error(self, scene):
        scene.dependency("pkg", {"sitecustomize.py": '"""Traces."""\nfrom tracer import start\n'})
        assert "imports tracer" in only_error(scene.check("start-up")).message
        scene.dependency("pkg", {"sitecustomize.py": "try:\n    import tracer\nexcept ImportError:\n    pass\n"})
        assert scene.check("start-up") == []

    def test_an_import_after_other_code_is_not_judged(self, scene):
        scene.dependency("pkg", {"hook.pth": "import sys; sys.path.append(sys.prefix); import tracer\n"})
        assert scene.check("start-up") == []


class TestCompilers:
    @pytest.fixture
    def triton(self, scene):
        scene.dependency("pytorch-triton-rocm", {"triton/__init__.py": ""})

    def test_triton_needs_a_compiler_and_pythons_header(self, scene, triton):
        error = only_error(scene.check("compilers", "mi300x"))
        assert "no C compiler" in error.message and HEADER in error.message
        assert 'apt = ["gcc", "libc6-dev"]' in error.hint
        scene.files |= {"/usr/bin/clang": PROGRAM, HEADER: ""}
        assert scene.check("compilers", "mi300x") == []

    def test_the_compiler_must_be_the_one_that_is_named_and_be_whole(self, scene, triton):
        scene.files |= {"/usr/bin/gcc": PROGRAM, "/usr/lib/gcc": folder(), HEADER: ""}
        assert 'apt = ["libc6-dev"]' in only_error(scene.check("compilers")).hint
        scene.files["/usr/include/stdlib.h"] = ""
        assert scene.check("compilers") == []
        assert "CC=gcc-13" in only_error(scene.check("compilers", env={"CC": "gcc-13"})).message

    def test_nothing_calls_torchs_triton_on_a_cpu(self, scene, triton):
        assert scene.check("compilers", "cpu") == []

    @pytest.mark.parametrize(
        ("source", "hardware", "compiler"),
        [
            ("flashinfer/jit/core.py", "h100", "/usr/local/cuda/bin/nvcc"),
            ("aiter/jit/core.py", "mi355x", "/opt/rocm/bin/hipcc"),
        ],
    )
    def test_a_back_end_counts_as_a_component_and_else_warns(self, scene, source, hardware, compiler):
        scene.files |= {"/usr/bin/c++": PROGRAM, "/usr/bin/ninja": PROGRAM, HEADER: ""}
        scene.base("kernels", {source: ""})
        assert severities(scene.check("compilers", hardware)) == ["warning"]
        scene.component("kernels", {source: ""})
        assert Path(compiler).name in only_error(scene.check("compilers", hardware)).message
        scene.files[compiler] = PROGRAM
        assert scene.check("compilers", hardware) == []

    @pytest.mark.parametrize(
        ("source", "tools"),
        [
            ("mori/jit/core.py", ["bin/hipcc", "lib/llvm/bin/llvm-link", "bin/opt"]),
            ("flydsl/compiler/__init__.py", ["llvm/bin/ld.lld"]),
        ],
    )
    def test_mori_and_flydsl_look_only_in_rocms_folder(self, scene, source, tools):
        scene.component("kernels", {source: ""})
        scene.files |= {f"/usr/bin/{Path(tool).name}": PROGRAM for tool in tools}
        assert f"there is no /opt/rocm/{tools[0]}" in only_error(scene.check("compilers", "mi300x")).message
        scene.files |= {f"/sdk/{tool}": PROGRAM for tool in tools}
        assert scene.check("compilers", "mi300x", env={"ROCM_PATH": "/sdk"}) == []

    @pytest.mark.parametrize(("version", "expected"), [("13.0.88", []), ("13.5.37", ["error"])])
    def test_nvcc_from_a_wheel_must_be_of_the_runtimes_release(self, scene, version, expected):
        scene.component("flashinfer-python", {"flashinfer/jit/core.py": ""})
        scene.dependency("nvidia-cuda-runtime", {}, version="13.0.96")
        scene.dependency("nvidia-cuda-nvcc", {"nvidia/cu13/bin/nvcc": ""}, version=version)
        scene.files |= dict.fromkeys(["/usr/bin/c++", "/usr/bin/ninja", f"{SITE}/nvidia/cu13/bin/nvcc"], PROGRAM)
        env = {"CUDA_HOME": f"{SITE}/nvidia/cu13"}
        assert severities(scene.check("compilers", env=env)) == ["error"]
        scene.files[f"{SITE}/nvidia/cu13/lib64/libcudart.so"] = ""
        assert severities(scene.check("compilers", env=env)) == expected


class TestTheImagesOwnDriver:
    COMPAT = "/usr/local/cuda/compat"

    @pytest.fixture(autouse=True)
    def compat(self, scene):
        scene.files |= {
            "/usr/local/cuda": symlink("cuda-12.9"),
            "/usr/local/cuda-12.9/compat/libcuda.so.575.57.08": "a driver",
            "/usr/local/cuda-12.9/compat/libcuda.so.1": symlink("libcuda.so.575.57.08"),
            "/etc/ld.so.conf": "include /etc/ld.so.conf.d/*.conf\n",
            "/etc/ld.so.conf.d/x86_64-linux-gnu.conf": f"{SYSTEM}\n",
        }

    @pytest.mark.parametrize(
        ("conf", "library_path", "is_first"),
        [
            (None, "", False),
            (None, f"/usr/local/nvidia/lib64:{COMPAT}/", True),
            (None, f"{SYSTEM}:{COMPAT}", False),
            ("cuda-compat.conf", "", True),
            ("cuda-compat.conf", SYSTEM, False),
            ("zz-compat.conf", "", False),
        ],
    )
    def test_it_is_reported_only_where_it_comes_first(self, scene, conf, library_path, is_first):
        if conf:
            scene.files[f"/etc/ld.so.conf.d/{conf}"] = f"{self.COMPAT}/\n"
        found = scene.check("cuda-driver", env={"LD_LIBRARY_PATH": library_path})
        assert [(f.severity, "575.57.08" in f.message) for f in found] == [("warning", True)] * is_first
