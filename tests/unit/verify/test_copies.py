import py_compile

import pytest

from tests.support.images import symlink
from tests.support.scenes import SITE, TAG, installed, only_error, severities

PACKAGE = {"pkg/__init__.py": "", "pkg/ops.py": "verified = True"}
USER_SITE = ".local/lib/python3.11/site-packages"


class TestOneCopy:
    @pytest.mark.parametrize("order", [("a", "b"), ("b", "a")])
    def test_a_shared_binary_names_both_owners_and_whose_bytes_are_there(self, scene, order):
        for name in order:
            scene.dependency(name, {"ep/cpp.so": name})
        error = only_error(scene.check("one-copy"))
        assert error.path == f"{SITE}/ep/cpp.so"
        assert "a 1.0 and b 1.0" in error.message
        assert error.message.endswith(f"the bytes of {order[-1]}")

    def test_equal_bytes_are_no_conflict(self, scene):
        scene.component("a", PACKAGE)
        scene.dependency("b", PACKAGE)
        assert scene.check("one-copy") == []

    @pytest.mark.parametrize(
        "path", ["tests/__init__.py", "LICENSE", "build_backend.py", "ns/__init__.py", "docs/conf.py"]
    )
    def test_harmless_paths(self, scene, path):
        scene.component("a", {path: "# a", "ns/a/__init__.py": ""})
        scene.dependency("b", {path: "# b", "ns/b/__init__.py": ""})
        assert [finding.severity for finding in scene.check("one-copy")] == ["note"]

    @pytest.mark.parametrize("more", [{}, {"pkg/ops.py": "same"}])
    def test_the_init_of_a_real_package_is_not_harmless(self, scene, more):
        scene.component("a", {"pkg/__init__.py": "# a", **more})
        scene.base("b", {"pkg/__init__.py": "# b", **more})
        assert only_error(scene.check("one-copy")).component == "a"

    def test_conflicts_within_the_base_warn_once(self, scene):
        for name in ("opencv-python", "opencv-python-headless"):
            scene.base(name, {f"cv2/m{number}.py": name for number in range(30)})
        assert severities(scene.check("one-copy")) == ["warning"]

    def test_code_copied_over_a_component_of_the_base_warns(self, scene):
        scene.component("pkg", PACKAGE)
        scene.files[f"{SITE}/pkg/ops.py"] = "from another build"
        (finding,) = scene.check("one-copy")
        assert (finding.severity, finding.path) == ("warning", f"{SITE}/pkg/ops.py")

    def test_programs_that_a_packages_cuda_builds_share_only_warn(self, scene):
        for name in ("nixl-cu13", "nixl-cu12"):
            scene.component(name, {"bin/example": name})
        assert severities(scene.check("one-copy")) == ["warning"]
        scene.dependency("other", {"bin/example": "other"})
        assert severities(scene.check("one-copy")) == ["error"]

    def test_two_versions_in_one_folder(self, scene):
        scene.base("pkg", PACKAGE, version="0.9")
        scene.component("pkg", PACKAGE)
        assert "as 0.9 and as 1.0" in only_error(scene.check("one-copy")).message


class TestShadowing:
    @pytest.fixture(autouse=True)
    def component(self, scene):
        scene.component("pkg", PACKAGE)

    @pytest.mark.parametrize(
        ("path", "config", "through"),
        [
            ("/src/pkg/__init__.py", {"env": {"PYTHONPATH": "/none:/src"}}, "PYTHONPATH"),
            ("/src/pkg.py", {"env": {"PYTHONPATH": "/src"}}, "PYTHONPATH"),
            ("/src/pkg.pyc", {"env": {"PYTHONPATH": "/src"}}, "PYTHONPATH"),
            ("/src/pkg/__init__.py", {"runtime": {"WorkingDir": "/src"}}, "working folder"),
            (f"/root/{USER_SITE}/pkg/__init__.py", {}, "user site"),
            (f"/home/me/{USER_SITE}/pkg/__init__.py", {"runtime": {"User": "1000:1000"}}, "user site"),
            ("/usr/local/lib/python3.11/pkg.py", {}, "standard library"),
        ],
    )
    def test_an_earlier_folder(self, scene, path, config, through):
        scene.files |= {path: "", "/etc/passwd": "root:x:0:0::/root:/bin/sh\nme:x:1000:1000::/home/me:/bin/sh\n"}
        error = only_error(scene.check("shadowing", **config))
        assert (error.component, error.path) == ("pkg", path)
        assert through in error.message

    @pytest.mark.parametrize(
        ("files", "config"),
        [
            ({f"/root/{USER_SITE}/pkg/__init__.py": ""}, {"env": {"PYTHONNOUSERSITE": "1"}}),
            ({"/app/pkg/setup.py": ""}, {"runtime": {"WorkingDir": "/app"}}),
            ({"/app/pkg/__init__.py": ""}, {"runtime": {"WorkingDir": "/app"}, "env": {"PYTHONSAFEPATH": "1"}}),
            ({"/link": symlink(SITE)}, {"env": {"PYTHONPATH": "/link"}}),
            ({"/app/pkg": symlink(f"{SITE}/pkg")}, {"env": {"PYTHONPATH": "/app"}}),
            ({f"{SITE}/late.pth": "/src\n", "/src/pkg/__init__.py": ""}, {}),
            ({"/usr/local/lib/python3.11/sitecustomize.py": "import apport_python_hook"}, {}),
            ({f"{SITE}/pkg/ops/data.json": ""}, {"env": {"PYTHONHOME": "/usr/local"}}),
        ],
    )
    def test_what_does_not_come_first(self, scene, files, config):
        scene.files |= files
        assert scene.check("shadowing", **config) == []

    @pytest.mark.parametrize(
        ("hook", "text"),
        [
            ("first.pth", "import sys; sys.path.insert(0, '/src')\n"),
            ("easy-install.pth", "import sys; sys.__plen = len(sys.path)\n/src\nimport sys; sys.__egginsert = 0\n"),
            ("sitecustomize.py", 'import sys\nsys.path[:0] = ["/src"]\n'),
        ],
    )
    def test_start_up_code_that_puts_a_folder_first(self, scene, hook, text):
        scene.files |= {f"{SITE}/{hook}": text, "/src/pkg/__init__.py": ""}
        assert hook in only_error(scene.check("shadowing")).message

    def test_start_up_code_that_cannot_be_followed_warns_unless_a_package_brought_it(self, scene):
        hook = {"hook.pth": "import sys, finder; sys.meta_path.insert(0, finder)\n"}
        scene.files[f"{SITE}/hook.pth"] = hook["hook.pth"]
        assert severities(scene.check("shadowing")) == ["warning"]
        scene.base("setuptools", hook)
        assert scene.check("shadowing") == []

    @pytest.mark.parametrize("stale", [f"ops.{TAG}.so", "ops.abi3.so", "ops/__init__.py", "__init__.so"])
    def test_a_file_beside_the_module_that_outranks_it(self, scene, stale):
        scene.files[f"{SITE}/pkg/{stale}"] = "left by an older version"
        assert only_error(scene.check("shadowing")).path == f"{SITE}/pkg/{stale}"

    def test_a_namespace_is_shared_but_its_parts_are_not(self, scene):
        scene.component("dynamo", {"dynamo/vllm/__init__.py": ""})
        scene.files["/src/dynamo/other/__init__.py"] = ""
        assert scene.check("shadowing", env={"PYTHONPATH": "/src"}) == []
        scene.files["/src/dynamo/vllm.py"] = ""
        assert "import dynamo.vllm" in only_error(scene.check("shadowing", env={"PYTHONPATH": "/src"})).message

    def test_a_regular_package_hides_a_namespace_even_from_a_later_folder(self, scene):
        scene.component("dynamo", {"dynamo/vllm/__init__.py": ""})
        scene.files |= {f"{SITE}/late.pth": "/src\n", "/src/dynamo/__init__.py": ""}
        assert only_error(scene.check("shadowing")).component == "dynamo"

    def test_dependencies_count_but_for_backports_and_stray_folders(self, scene):
        scene.dependency("dep", {"dep.py": "", "os.py": "", "tests/__init__.py": ""})
        scene.files |= {"/src/tests/__init__.py": "", **installed("dep", {"dep.py": ""}, site="/src")}
        assert only_error(scene.check("shadowing", env={"PYTHONPATH": "/src"})).path == "/src/dep.py"

    def test_one_file_that_stands_in_for_a_distribution_gives_way_to_it(self, scene):
        scene.component("pytest", {"pytest/__init__.py": "", "py.py": ""})
        scene.files[f"{SITE}/py/__init__.py"] = "of nobody"
        assert only_error(scene.check("shadowing")).component == "pytest"
        scene.base("py", {"py/__init__.py": ""})
        assert scene.check("shadowing") == []

    def test_a_fork_does_not_give_way_to_its_original(self, scene):
        scene.component("six-fork", {"six.py": ""})
        scene.base("six", {"six/__init__.py": ""})
        assert only_error(scene.check("shadowing")).component == "six-fork"

    def test_pythonhome(self, scene):
        assert "PYTHONHOME" in only_error(scene.check("shadowing", env={"PYTHONHOME": "/opt/conda"})).message

    @pytest.mark.parametrize(
        ("mode", "expected"), [("UNCHECKED_HASH", ["error"]), ("CHECKED_HASH", []), ("TIMESTAMP", [])]
    )
    def test_stale_bytecode_matters_only_if_python_would_run_it(self, scene, tmp_path, mode, expected):
        (tmp_path / "ops.py").write_text("verified = False")
        py_compile.compile(
            tmp_path / "ops.py", tmp_path / "pyc", invalidation_mode=py_compile.PycInvalidationMode[mode]
        )
        bytecode = "pkg/__pycache__/ops.cpython-311.pyc"
        scene.files[f"{SITE}/{bytecode}"] = tmp_path / "pyc"
        assert severities(scene.check("shadowing")) == expected
        scene.component("pkg", {**PACKAGE, bytecode: tmp_path / "pyc"})
        assert scene.check("shadowing") == []
        scene.files[f"{SITE}/pkg/ops.py"] = "patched = True"
        assert severities(scene.check("shadowing")) == expected
