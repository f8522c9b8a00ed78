"""The summary of failures that real tools report. Each is buried under what a Python build prints after it."""

import pytest

from tests.support.programs import DEV_HOME

PYPROJECT = '[build-system]\nrequires = ["setuptools"]\n[project]\nname = "{name}"\nversion = "1.0"\n'
EXTENSION = "from setuptools import Extension, setup\nsetup(ext_modules=[Extension('n', ['n.c'], libraries=%s)])"
CMAKE = "cmake_minimum_required(VERSION 3.20)\nproject(x C)\n"
CARGO = {"Cargo.toml": '[package]\nname = "x"\nversion = "1.0.0"\n'}


def calling(command):
    """A setup.py that starts another tool, after noise that harms nothing."""
    noise = "subprocess.run('no-such-git describe; echo fatal: not a git repository', shell=True)"
    return {"setup.py": f"import subprocess\n{noise}\nsubprocess.check_call({command.split()})\n"}


def meson(line):
    return {**calling("meson setup build"), "meson.build": f"project('x', 'c')\n{line}\n"}


# The files, the first line of the summary, and the hint.
QUICK = {
    "cmake": (
        {**calling("cmake -B build"), "CMakeLists.txt": CMAKE + "find_package(OpenSSL REQUIRED)"},
        "CMake Error at",
        'build-apt = ["libssl-dev"]',
    ),
    "meson": (meson("dependency('libzmq')"), 'ERROR: Dependency "libzmq" not found', 'build-apt = ["libzmq3-dev"]'),
    "linker": (
        {"setup.py": EXTENSION % ["numa"], "n.c": "int a;"},
        "cannot find -lnuma",
        'build-apt = ["libnuma-dev"]',
    ),
}
MORE = {
    "header": (
        {"setup.py": EXTENSION % [], "n.c": "#include <infiniband/verbs.h>"},
        "n.c:1:10: fatal error",
        '["libibverbs-dev"]',
    ),
    "module": ({"setup.py": "import Cython.Build"}, "No module named 'Cython'", 'build-requires = ["cython"]'),
    "program": (calling("protoc x"), "No such file or directory: 'protoc'", '["protobuf-compiler"]'),
    "make": ({**calling("make"), "Makefile": "all:\n\tcd . && bison x\n"}, "bison: not found", '["bison"]'),
    "undefined": (
        {**calling("gcc n.c"), "n.c": "int gone(void); int main(void) { return gone(); }"},
        "undefined reference to `gone'",
        "the log",
    ),
    "cmake-config": (
        {**calling("cmake -B build"), "CMakeLists.txt": CMAKE + "find_package(glog REQUIRED)"},
        "CMake Error at CMakeLists.txt:3",
        '["libgoogle-glog-dev"]',
    ),
    "cmake-compiler": (
        {**calling("env CC=absent cmake -B build"), "CMakeLists.txt": CMAKE},
        "CMake Error at",
        '["build-essential"]',
    ),
    "meson-compiler": (
        {**meson(""), **calling("env CC=absent meson setup build")},
        "Unknown compiler",
        '["build-essential"]',
    ),
    "rust": ({**CARGO, **calling("cargo build"), "src/main.rs": "fn main() { y }"}, "error[E0425]", "at src/main.rs:1"),
    "rust-link": (
        {**CARGO, **calling("cargo build"), "src/main.rs": '#[link(name = "numa")] extern "C" {}\nfn main() {}'},
        "cannot find -lnuma",
        '["libnuma-dev"]',
    ),
    "download": (
        {
            **calling("cargo build"),
            "Cargo.toml": CARGO["Cargo.toml"] + '[dependencies]\nitoa.git = "https://nowhere.invalid/itoa"',
            "src/lib.rs": "",
        },
        "error: failed to get `itoa`",
        "builds have no network",
    ),
}


@pytest.mark.parametrize("cases", [QUICK, pytest.param(MORE, marks=pytest.mark.heavy)], ids=["quick", "more"])
def test_the_summary_starts_at_the_first_real_error_and_gives_the_line_to_add(compiling, cases):
    (wheel,) = (DEV_HOME / "tools/rehearsal/wheels").glob("meson-[0-9]*.whl")
    (compiling.index.folder / wheel.name).write_bytes(wheel.read_bytes())
    body = ""
    for name, (files, _, _) in cases.items():
        repo = compiling.repo(name, {"pyproject.toml": PYPROJECT.format(name=f"x-{name}"), **files})
        body += f'[components.x-{name}]\ngit = "{repo.path}"\nbuild-requires = {["meson"] * ("meson" in name)}\n'
    compiling.target(body)
    outcome = compiling("build", compiling.name, "--json", expect=1)
    print(outcome.stderr)
    found = {failure["component"]: failure for failure in outcome.json["targets"][0]["failures"]}
    for name, (_, first, hint) in cases.items():
        failure = found[f"x-{name}"]
        assert first in failure["message"].splitlines()[1] and hint in failure["hint"], failure
        assert "Traceback" not in failure["message"] and 'File "' not in failure["message"], failure
