"""The smallest real project of each build back end. Its module `tiny` has a function `answer`."""

MODULE = """
#include <Python.h>
static PyObject *answer(PyObject *self, PyObject *unused) { return PyLong_FromLong(42); }
static PyMethodDef methods[] = {{"answer", answer, METH_NOARGS}, {NULL}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "tiny", NULL, -1, methods};
PyMODINIT_FUNC PyInit_tiny(void) { return PyModule_Create(&module); }
"""
CMAKE = """
cmake_minimum_required(VERSION 3.18)
project(tiny C)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
Python_add_library(tiny MODULE WITH_SOABI tiny.c)
install(TARGETS tiny DESTINATION .)
"""
MESON = "project('tiny', 'c')\nimport('python').find_installation(pure: false).extension_module('tiny', 'tiny.c', install: true)\n"


def pyproject(requires, backend, more=""):
    return f'[build-system]\nrequires = {requires!r}\nbuild-backend = "{backend}"\n[project]\nname = "tiny"\nversion = "1.0"\n{more}'


def manifest(name, more=""):
    return f'[package]\nname = "{name}"\nversion = "1.0.0"\nedition = "2021"\n{more}'


def cargo_lock(*packages):
    """Each package is (name, source, the names of its dependencies)."""
    lines = ["version = 3"]
    for name, source, dependencies in packages:
        lines += ["[[package]]", f'name = "{name}"', 'version = "1.0.0"', f"dependencies = {dependencies!r}"]
        lines += [f'source = "{source}"'] if source else []
    return "\n".join(lines) + "\n"


SCIKIT_BUILD_CORE = {
    "pyproject.toml": pyproject(["scikit-build-core"], "scikit_build_core.build"),
    "CMakeLists.txt": CMAKE,
    "tiny.c": MODULE,
}
MESON_PYTHON = {"pyproject.toml": pyproject(["meson-python"], "mesonpy"), "meson.build": MESON, "tiny.c": MODULE}
# These two make a program, `tiny`, since a module would take pyo3 and a minute to compile.
MATURIN = pyproject(["maturin"], "maturin", '[tool.maturin]\nbindings = "bin"\nlocked = true\n')
SETUPTOOLS_RUST = pyproject(
    ["setuptools", "setuptools-rust"],
    "setuptools.build_meta",
    '[tool.setuptools]\npackages = []\n[[tool.setuptools-rust.bins]]\ntarget = "tiny"\npath = "rust/Cargo.toml"\n',
)
