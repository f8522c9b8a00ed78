"""Names the line that a target needs for what its build lacks. The packages are Debian's and Ubuntu's."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

# The package of each program.
PROGRAMS = {
    **dict.fromkeys(("cc", "gcc", "c++", "g++", "make"), "build-essential"),
    **{name: name for name in ("cmake", "meson", "git", "patch", "autoconf", "automake", "gfortran", "clang", "cargo")},
    **{name: name for name in ("bison", "flex", "m4", "perl", "unzip", "zstd", "nasm", "swig", "patchelf")},
    "ninja": "ninja-build",
    "pkg-config": "pkg-config",
    "autoreconf": "autoconf",
    "aclocal": "automake",
    "libtoolize": "libtool",
    "protoc": "protobuf-compiler",
    "xz": "xz-utils",
}
# Each package, with the names by which builds ask for it: headers, -l, pkg-config and CMake's find_package.
# A name that ends in a slash stands for every header in that folder.
_LIBRARIES = {
    "python3-dev": "Python.h python python3 pythonlibs",
    "libnuma-dev": "numa.h numaif.h numa",
    "zlib1g-dev": "zlib.h z zlib",
    "libssl-dev": "openssl/ ssl crypto openssl libssl libcrypto",
    "libffi-dev": "ffi.h ffi libffi",
    "libibverbs-dev": "infiniband/ ibverbs libibverbs mlx5",
    "librdmacm-dev": "rdma/rdma_cma.h rdmacm librdmacm",
    "libopenmpi-dev": "mpi.h mpi",
    "libhwloc-dev": "hwloc.h hwloc",
    "libpci-dev": "pci/ pci libpci",
    "libdrm-dev": "libdrm/ xf86drm.h drm libdrm",
    "libaio-dev": "libaio.h aio",
    "liburing-dev": "liburing.h uring liburing",
    "libcurl4-openssl-dev": "curl/ curl libcurl",
    "libyaml-dev": "yaml.h yaml",
    "libyaml-cpp-dev": "yaml-cpp/ yaml-cpp",
    "libjsoncpp-dev": "json/json.h jsoncpp",
    "libgflags-dev": "gflags/ gflags",
    "libgoogle-glog-dev": "glog/ glog libglog",
    "libgtest-dev": "gtest/ gtest",
    "libboost-all-dev": "boost/ boost",
    "libprotobuf-dev": "google/protobuf/ protobuf",
    "libgrpc++-dev": "grpcpp/ grpc grpc++",
    "libzmq3-dev": "zmq.h zmq libzmq",
    "libzstd-dev": "zstd.h zstd libzstd",
    "liblz4-dev": "lz4.h lz4 liblz4",
    "liblzma-dev": "lzma.h lzma liblzma",
    "libbz2-dev": "bzlib.h bz2 bzip2",
    "libxml2-dev": "libxml/ xml2 libxml2 libxml-2.0",
    "libjpeg-dev": "jpeglib.h jpeg libjpeg",
    "libopenblas-dev": "cblas.h openblas blas lapack",
    "libsqlite3-dev": "sqlite3.h sqlite3",
    "libelf-dev": "libelf.h gelf.h elf libelf",
    "libunwind-dev": "libunwind.h unwind libunwind",
    "uuid-dev": "uuid/uuid.h uuid",
    "libc6-dev": "stdio.h stdlib.h",
}
_PACKAGE_OF = {name.lower(): package for package, names in _LIBRARIES.items() for name in names.split()}
# Modules whose distribution has another name.
_DISTRIBUTIONS = {"yaml": "pyyaml", "skbuild": "scikit-build", "mesonpy": "meson-python", "distutils": "setuptools"}
_GPU_TOOLKIT = re.compile(r"hipcc|nvcc|hip|cuda(toolkit|rt)?|amdhip64|hip/.*|cuda(_runtime\w*)?\.h", re.IGNORECASE)

# How compilers, linkers and build systems say that something is missing. A group holds its name.
_NO_COMPILER = re.compile(
    r"No CMAKE_(?:C|CXX)_COMPILER could be found|CMAKE_(?:C|CXX)_COMPILER not set|Unknown compiler\(s\)"
    r"|no acceptable C compiler|linker `cc` not found|CMAKE_MAKE_PROGRAM is not set|cannot execute .cc1"
    r"|Could not find (?:the )?compiler (?:set|specified) in (?:the )?environment"
)
_HEADER = re.compile(
    r"fatal error: '?([\w./+-]+\.h\w*)'?(?::| file) (?:No such|not found)|cannot open source file \"([^\"]+)\""
)
_MODULE = re.compile(r"No module named '?(\w+)|Cannot import '(\w+)")
_PROGRAM = re.compile(
    r"command '([^']+)' failed: No such file|([\w+.-]+): (?:command )?not found|make\S*: (\S+): No such file"
    r"|No such file or directory: '([\w+-]+)'|Program '([^']+)' not found|Could NOT find (PkgConfig|Git)\b"
    r"|(?i:(pkg-config)(?: binary| command)? (?:for machine .*)?(?:could )?not (?:be )?found)"
)
_LINKED = re.compile(r"(?:cannot find|unable to find library) -l([\w+.-]+)")
_SOUGHT = re.compile(
    r"Could NOT find (\w+)|package configuration file provided by\s+\"([^\"]+)\"|Dependency \"([^\"]+)\" not found"
    r"|Dependency lookup for (\S+) with|library '([^']+)' not found|Package '([^']+)', required by .* not found"
    r"|No package '([^']+)' found|system library `([^`]+)` required|(Python) dependency not found"
)


class Remedies(NamedTuple):
    """Advice for one component on what to add to its table."""

    component: str
    build_apt: Sequence[str] = ()
    """What it has already."""

    def for_error(self, text: str) -> str | None:
        """Return advice if the error, given with the lines that belong to it, says that something is missing."""
        if _NO_COMPILER.search(text):
            return self._system_package("a compiler or make is missing", "build-essential")
        if header := _name_in(_HEADER, text):
            return self._library(header, _known_name_of(header), search=header)
        if module := _name_in(_MODULE, text):
            return self._module(module)
        if library := _name_in(_LINKED, text):
            return self._library(f"lib{library}", library, search=f"lib{library}.so")
        if program := _name_in(_PROGRAM, text):
            return self.for_program(program.lower().replace("pkgconfig", "pkg-config"))
        if library := _name_in(_SOUGHT, text):
            return self._library(library, library, search=library)
        return None

    def for_program(self, program: str) -> str:
        """Return advice for a missing program, which may be named by its path or with a platform in front."""
        name = re.sub(r".*/|^\w+-linux-gnu-", "", program)
        if _GPU_TOOLKIT.fullmatch(name):
            return _no_toolkit(name)
        return self._system_package(f"{program} is missing", PROGRAMS.get(name), search=f"bin/{name}")

    def _module(self, module: str) -> str:
        distribution = _DISTRIBUTIONS.get(module, module.lower().replace("_", "-"))
        advice = f"the module {module} is missing: add its package to `build-requires`"
        return self._with_line(advice, f'build-requires = ["{distribution}"]')

    def _library(self, shown: str, name: str, *, search: str) -> str:
        if _GPU_TOOLKIT.fullmatch(name):
            return _no_toolkit(shown)
        package = _PACKAGE_OF.get(name.lower())
        return self._system_package(f"{shown} is missing", package, search=search)

    def _system_package(self, problem: str, package: str | None, search: str = "") -> str:
        """Advise adding the package. If it is not known, `search` is the file by which to look it up."""
        if package in self.build_apt:
            return f"{problem}, although `build-apt` has {package}"
        if package:
            advice = f"{problem}: add its package to `build-apt`"
        else:
            advice = f"{problem}: add the package that `apt-file search {search}` names to `build-apt`"
            package = "PACKAGE"
        return self._with_line(advice, f"build-apt = {json.dumps([*self.build_apt, package])}")

    def _with_line(self, advice: str, line: str) -> str:
        return f"{advice}, under [components.{self.component}]:\n          {line}"


def _no_toolkit(name: str) -> str:
    return f"{name} is missing: it comes with ROCm's or CUDA's compiler, so take a `base` that has that"


def _known_name_of(header: str) -> str:
    """Return the header's folder if a package is known by that, and otherwise the header."""
    for name in _PACKAGE_OF:
        if name.endswith("/") and header.startswith(name):
            return name
    return header


def _name_in(pattern: re.Pattern[str], text: str) -> str | None:
    """Return the group of whichever alternative of the pattern matches."""
    found = pattern.search(text)
    if found is None:
        return None
    return next(group for group in found.groups() if group)
