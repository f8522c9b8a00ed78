"""A tiny project of each back end, built offline by the generic Dockerfile with the real tools from PyPI."""

import pytest

from tests.integration.build.sources import tiny_projects
from tests.integration.build.sources.tiny_projects import cargo_lock, manifest
from tests.support.engine import docker
from tests.support.projects import Scratch


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture
def project(tmp_path, store, compiler_base, unique_name):
    scratch = Scratch(tmp_path, unique_name("app"), compiler_base, {"IMAGEBUILDER_CACHE": store})
    scratch.close()
    scratch.use_the_real_index()
    return scratch


def build_offline(project, files, more="", hardware="cpu"):
    project.target(f'[components.tiny]\ngit = "{project.repo("tiny", files).path}"\n{more}', hardware=hardware)
    project("fetch")
    project.build("--offline", "--locked")


def inside(project, *command):
    return docker("run", "--rm", "--network=none", project.name, *command)


@pytest.mark.parametrize("files", [tiny_projects.SCIKIT_BUILD_CORE, tiny_projects.MESON_PYTHON], ids=["cmake", "meson"])
def test_a_back_end_gets_the_programs_that_it_runs_and_the_image_does_not(project, files):
    build_offline(project, files)
    script = "import shutil, tiny; print(tiny.answer(), shutil.which('ninja'))"
    assert inside(project, "python3", "-c", script) == "42 None"


@pytest.mark.heavy
def test_the_bases_setuptools_gives_way_where_it_cannot_read_the_project(project):
    text = tiny_projects.pyproject(["setuptools>=61"], "setuptools.build_meta", 'license = "MIT"')
    hook = "import os, setuptools; open('tiny.py', 'w').write(f'ARCH = {os.environ[\"TORCH_CUDA_ARCH_LIST\"]}')"
    build_offline(project, {"pyproject.toml": text, "setup.py": f"{hook}; setuptools.setup()"}, hardware="b200")
    assert inside(project, "python3", "-c", "import tiny; print(tiny.ARCH)") == "10.0"


@pytest.mark.parametrize("table", ["", pytest.param('cargo-lock = "python/Cargo.lock"', marks=pytest.mark.heavy)])
def test_maturin_builds_crates_from_git_and_from_outside_its_subdir(project, table):
    inheriting = '[package]\nname = "upper"\nversion.workspace = true\n[dependencies]\nlower.workspace = true\n'
    workspace = '[workspace]\nmembers = ["*"]\npackage.version = "1.0.0"\ndependencies.lower.path = "lower"\n'
    crates = project.repo(
        "crates",
        {
            "rust/Cargo.toml": workspace,
            "rust/upper/Cargo.toml": inheriting,
            "rust/upper/src/lib.rs": "extern crate lower; pub const TEXT: &str = lower::TEXT;",
            "rust/lower/Cargo.toml": manifest("lower"),
            "rust/lower/src/lib.rs": 'pub const TEXT: &str = include_str!("../../../text");',
            "text": "locked",
        },
    )
    source = f"git+{crates.path.as_uri()}?branch=main#{crates.head}"
    crates.commit({"text": "newer"})
    dependencies = (
        f'[dependencies]\nupper = {{git = "{crates.path.as_uri()}", branch = "main"}}\ncore1.path = "../core"\n'
    )
    packages = [
        ("core1", None, []),
        ("lower", source, []),
        ("tiny", None, ["core1", "upper"]),
        ("upper", source, ["lower"]),
    ]
    files = {
        "python/pyproject.toml": tiny_projects.MATURIN,
        "python/Cargo.toml": manifest("tiny", dependencies),
        "python/Cargo.lock": cargo_lock(*packages),
        "python/src/main.rs": 'fn main() { println!("{} {}", upper::TEXT, core1::ANSWER); }',
        "core/Cargo.toml": manifest("core1"),
        "core/src/lib.rs": "pub const ANSWER: u8 = 42;",
    }
    build_offline(project, files, f'subdir = "python"\n{table}')
    assert inside(project, "tiny") == "locked 42"


@pytest.mark.heavy
def test_crates_with_no_cargo_lock_are_chosen_once(project):
    files = {
        "pyproject.toml": tiny_projects.SETUPTOOLS_RUST,
        "rust/Cargo.toml": manifest("tiny", '[dependencies]\nitoa = "1"\n'),
        "rust/src/main.rs": 'fn main() { println!("{}", itoa::Buffer::new().format(42)); }',
    }
    build_offline(project, files)
    assert inside(project, "tiny") == "42"
    pinned = project.lock()["components"]["tiny"]["build"]
    assert [crate.partition("@")[0] for crate in pinned["crates"]] == ["itoa"]

    target = project.root / f"locks/{project.name}.toml"
    target.write_text(target.read_text() + '[env]\nA = "1"\n')
    no_index = {"IMAGEBUILDER_MIRRORS": f"https://index.crates.io/={project.index.url}/"}
    project("lock", env=no_index)
    assert project.lock()["components"]["tiny"]["build"] == pinned
    assert "cannot reach" in project("lock", "--update", "tiny", env=no_index, expect=3).stderr


@pytest.mark.heavy
def test_the_systems_rust_builds_a_crate_at_a_revision_with_its_submodule(project):
    project.repo("data", {"text": "from the submodule"})
    library = 'pub const TEXT: &str = include_str!("../data/text");'
    crate = project.repo("part", {"Cargo.toml": manifest("part"), "src/lib.rs": library})
    commit, url = crate.add_submodule("../data", "data"), crate.path.as_uri()
    files = {
        "pyproject.toml": tiny_projects.SETUPTOOLS_RUST,
        "rust/Cargo.toml": manifest("tiny", f'[dependencies]\npart = {{git = "{url}", rev = "{commit[:8]}"}}\n'),
        "rust/Cargo.lock": cargo_lock(("part", f"git+{url}?rev={commit[:8]}#{commit}", []), ("tiny", None, ["part"])),
        "rust/src/main.rs": 'fn main() { println!("{}", part::TEXT); }',
    }
    build_offline(project, files, 'build-apt = ["cargo"]')
    assert inside(project, "tiny") == "from the submodule"
    assert "rust" not in project.lock()["components"]["tiny"]["build"]
