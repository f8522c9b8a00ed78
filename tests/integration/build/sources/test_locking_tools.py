"""What `lock` pins for a back end, on a base that runs nothing."""

import hashlib
import io
import tarfile

import pytest

from imagebuilder.common.errors import BadInput
from imagebuilder.fetch.rust import add_toolchain
from imagebuilder.model.lock import FilePin
from imagebuilder.store.store import Store
from tests.integration.build.sources.tiny_projects import cargo_lock, manifest, pyproject
from tests.support.images import file, make_tar, symlink
from tests.support.packages import make_archive, source_files

TOOLS = ("pip", "setuptools", "wheel", "scikit-build-core", "maturin", "ninja")
RUST = {"pyproject.toml": pyproject(["maturin"], "maturin"), "Cargo.toml": manifest("x"), "Cargo.lock": cargo_lock()}


@pytest.fixture
def project(tiny):
    for name in TOOLS:
        tiny.wheel(name, "30.0")
    for version in ("3.20", "3.30", "4.1"):
        tiny.wheel("cmake", version)
    return tiny


def lock_all(project, sources, expect=0):
    """`sources` has the files and the further lines of each component."""
    tables = []
    for name, (files, more) in sources.items():
        make_archive(project.index.folder / f"{name}.tar.gz", files)
        tables.append(
            f'[components.{name}]\nurl = "{project.index.url}/{name}.tar.gz"\ndistribution = "{name}"\n{more}'
        )
    project.target("\n".join(tables))
    outcome = project("lock", expect=expect)
    return outcome if expect else {name: pin["build"] for name, pin in project.lock()["components"].items()}


def test_cmake_is_of_a_version_that_the_source_and_the_table_accept(project):
    limited = pyproject(["scikit_build_core"], "scikit_build_core.build", '[tool.scikit-build]\ncmake.version = "<4"')
    project.write({"dockerfiles/own.Dockerfile": "FROM base\n"})
    sources = {
        "limited": ({"pyproject.toml": limited}, ""),
        "overruled": ({"pyproject.toml": limited}, 'build-requires = ["cmake==3.20"]'),
        "by-hand": ({"setup.py": "run(['cmake', '.'])", "CMakeLists.txt": ""}, ""),
        "plain": ({"setup.py": "setup()", "CMakeLists.txt": ""}, ""),
        "own": ({"pyproject.toml": limited}, ""),
    }
    builds = lock_all(project, sources)
    cmake = {name: [p["version"] for p in build["packages"] if p["name"] == "cmake"] for name, build in builds.items()}
    assert cmake == {"limited": ["3.30"], "overruled": ["3.20"], "by-hand": ["4.1"], "plain": [], "own": []}


OWN_BACKEND = """
def get_requires_for_build_wheel(config_settings=None):
    if mode("pure"):
        more = ["Cython ~= 2.0"]
    else:
        more = ["Cython >= 3"]
    return inner(setting="unwanted") + more
"""
COMPUTED = """
CYTHON = "Cython<3"
needed = []
if not exists("x.c"):
    needed.append(CYTHON)
setup(setup_requires=needed, install_requires=read("requirements.txt"))
"""


def test_requirements_that_only_the_sources_code_states_are_locked(project):
    for name, version in (
        ("cython", "2.0"),
        ("cython", "3.1"),
        ("setuptools", "80"),
        ("packaging", "25"),
        ("dep", "1"),
    ):
        project.wheel(name, version)
    own = '[build-system]\nrequires = []\nbuild-backend = "own.hooks"\nbackend-path = ["packaging"]'
    recorded = "dep\n\n[:sys_platform == 'win32']\ncolorama\n\n[test:python_version > '3']\npytest\n"
    sources = {
        "in-tree": ({"pyproject.toml": own, "packaging/own/_inner.py": OWN_BACKEND}, ""),
        "computed": ({"setup.py": COMPUTED, "PKG-INFO": "Version: 1", "src/x.egg-info/requires.txt": recorded}, ""),
        "windows": ({"setup.py": "setup(setup_requires=['pywin32'] if WINDOWS else [])"}, ""),
        "licensed": ({"pyproject.toml": pyproject(["setuptools"], "setuptools.build_meta", 'license = "MIT"')}, ""),
    }
    builds = lock_all(project, sources)
    locked = {name: {p["name"]: p["version"] for p in build["packages"]} for name, build in builds.items()}
    assert (locked["in-tree"]["cython"], locked["computed"]["cython"]) == ("3.1", "2.0")
    assert locked["windows"].keys() == {"pip", "setuptools", "wheel"}
    assert locked["licensed"]["packaging"] == "25"
    assert [package["name"] for package in project.lock()["packages"]] == ["dep"]


def test_the_plug_ins_that_a_back_end_would_fetch_are_locked(project):
    for name in ("hatchling", "hatch-vcs", "setuptools-scm"):
        project.wheel(name, "1")
    hooks = """
        [tool.hatch.build.targets.wheel.hooks]
        vcs.dependencies = ["hatch-vcs"]
        mypyc = {dependencies = ["hatch-mypyc"], enable-by-default = false}
    """
    provider = '[tool.scikit-build]\nmetadata.version.provider = "scikit_build_core.metadata.setuptools_scm"'
    sources = {
        "hatch": ({"pyproject.toml": pyproject(["hatchling"], "hatchling.build", hooks)}, ""),
        "scikit": ({"pyproject.toml": pyproject(["scikit-build-core"], "scikit_build_core.build", provider)}, ""),
    }
    locked = {name: {p["name"] for p in build["packages"]} for name, build in lock_all(project, sources).items()}
    assert locked["hatch"] == {"pip", "hatchling", "hatch-vcs"}
    assert "setuptools-scm" in locked["scikit"]


def test_a_build_requirement_that_no_index_has_is_named_and_can_come_from_its_source(project):
    wanting = {"pyproject.toml": pyproject(["plug-in>=0.1"], "plug_in")}
    refusal = lock_all(project, {"x": (wanting, "")}, expect=1).stderr
    assert "x cannot be built: the index has no wheel" in refusal and "plug-in>=0.1" in refusal and "`needs`" in refusal
    sources = {"x": (wanting, 'needs = ["plug-in"]'), "plug-in": (source_files("plug-in", "1"), "build-only = true")}
    assert lock_all(project, sources)["x"]["needs"] == ["plug-in"]


def test_an_sdist_is_the_newest_for_the_bases_python_though_only_the_file_says_so(project):
    for version, python in (("1", ">=3.8"), ("2", ">=3.11.4"), ("3", ">=3.12"), ("4", ">=3.13")):
        files = source_files("x", version) | {"PKG-INFO": f"Name: x\nVersion: {version}\nRequires-Python: {python}\n"}
        make_archive(project.index.folder / f"x-{version}.tar.gz", files)
    project.target('[components.x]\nsdist = "x"')
    project("lock")
    assert project.versions() == {"x": "2"}
    project.target('[components.x]\nsdist = "x==3"')
    assert "x 3 requires Python >=3.12, and the base has 3.11" in project("lock", expect=1).stderr


def test_rust_is_new_enough_for_the_source_unless_the_table_chooses(project):
    release = "dist/rust-1.200.0-x86_64-unknown-linux-gnu.tar.xz"
    published = make_archive(project.index.folder / release, {"version": "1.200.0"})
    project.env["IMAGEBUILDER_MIRRORS"] = f"https://static.rust-lang.org/={project.index.url}/"
    sources = {
        "usual": (RUST, ""),
        "newer": (RUST | {"Cargo.toml": manifest("x", 'rust-version = "1.200"')}, ""),
        "given": (RUST, f'inputs.rust.url = "{project.index.url}/{release}"'),
    }
    builds = lock_all(project, sources)
    sha256 = f"sha256:{hashlib.sha256(published.read_bytes()).hexdigest()}"
    assert "conda-forge/linux-64/rust-" in builds["usual"]["rust"][0]["url"]
    assert builds["newer"]["rust"] == [{"url": f"https://static.rust-lang.org/{release}", "sha256": sha256}]
    assert builds["given"]["rust"] == [{"url": f"{project.index.url}/{release}", "sha256": sha256}]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("registry+https://crates.example/index", "neither crates.io nor a git commit"),
        (f"git+file:///srv/private#{'0' * 40}", "which is no remote repository"),
    ],
)
def test_a_crate_that_cannot_be_pinned_is_refused(project, source, message):
    files = RUST | {"Cargo.lock": cargo_lock(("other", source, []))}
    assert message in lock_all(project, {"x": (files, "")}, expect=2).stderr


def test_a_release_of_rust_is_laid_out_as_its_installer_would(tmp_path):
    library = "lib/rustlib/aarch64-unknown-linux-gnu/lib/libstd.rlib"
    compiler = {"rust-1/install.sh": "", "rust-1/rustc/bin/rustc": file("", 0o755), "rust-1/rustc/manifest.in": ""}
    others = {
        "rust-1/cargo/bin/cargo": file("", 0o755),
        "rust-1/rustc/lib/libLLVM.so": symlink("libLLVM.so.22"),
        f"rust-1/rust-std-aarch64-unknown-linux-gnu/{library}": "std",
        "rust-1/rust-docs/share/doc/rust/html/index.html": "",
    }
    store, packed = Store(tmp_path / "store"), io.BytesIO()
    whole, part = (
        FilePin(url="rust.tar", sha256=store.add(make_tar(items))) for items in (compiler | others, compiler)
    )
    with tarfile.open(fileobj=packed, mode="w") as tar:
        add_toolchain(store, [whole], tar)
        modes = {member.name.removeprefix("opt/rust/"): member.mode for member in tar.getmembers()}
        assert modes == {"bin/rustc": 0o755, "bin/cargo": 0o755, "lib/libLLVM.so": 0o777, library: 0o644}
        with pytest.raises(BadInput, match="holds no bin/cargo"):
            add_toolchain(store, [part], tar)
    store.close()
