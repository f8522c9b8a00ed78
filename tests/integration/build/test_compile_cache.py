"""The next try compiles only what changed, and never takes an object that a fresh compile would not give."""

import os
import re

import pytest

from tests.support.engine import docker
from tests.support.packages import write_files
from tests.support.programs import DEV_HOME
from tests.support.projects import Scratch

SETUP = """
from setuptools import Extension, setup
sources = ["a.c", "b.c"]
setup(py_modules=["pkg"], ext_modules=[Extension("native", sources, define_macros=[("VERSION", '"%s"')])])
"""
PYPROJECT = '[build-system]\nrequires = ["setuptools"]\n[project]\nname = "pkg"\nversion = "1.0"\n'
VALUE = "import ctypes, importlib.util as u; n = ctypes.CDLL(u.find_spec('native').origin); print(n.a(), n.b())"


def nonce():
    """BuildKit's caches outlive a test."""
    return f"/* {os.urandom(8).hex()} */\n"


def compiled(project, name="pkg"):
    return sorted(
        re.findall(r"really compiled (.*)", (project.store / "logs" / project.name / f"{name}.log").read_text())
    )


def run(project, *command, tag="latest"):
    return docker("run", "--rm", "--network=none", f"{project.name}:{tag}", *command)


def test_after_a_failure_a_moved_pin_or_an_edit_only_what_changed_is_compiled(compiling):
    files = {"pyproject.toml": PYPROJECT, "setup.py": SETUP % 1, "pkg.py": "", "a.h": "#define A 1\n"}
    files |= {
        "a.c": nonce() + '#include "a.h"\nint a(void) { return A; }',
        "b.c": nonce() + "int b(void) { return y; }",
    }
    repo = compiling.repo("pkg", files)
    compiling.target(f'[components.pkg]\ngit = "{repo.path}"\nimports = ["pkg"]')
    assert "the source does not compile, at b.c:2" in compiling("build", compiling.name, expect=1).stderr
    assert "a.c" in compiled(compiling)

    repo.commit({"b.c": nonce() + "int b(void) { return 2; }", "setup.py": SETUP % 2})
    compiling("lock", "--update")
    compiling("fetch")
    compiling.build("--offline")
    assert compiled(compiling) == ["b.c"]
    assert run(compiling, "python3", "-c", VALUE) == "1 2"

    write_files(repo.path, {"a.h": "#define A 7\n", "pkg.py": "edited = True"})
    compiling.build("--source", f"pkg={repo.path}")
    assert compiled(compiling) == ["a.c"]
    assert run(compiling, "python3", "-c", VALUE, tag="working-tree") == "7 2"


BACK_ENDS = {
    "mesonpy": (
        "meson-python",
        "meson.build",
        "project('pkg', 'c')\nshared_library('n', 'a.c', 'b.c', install: true, install_dir: import('python').find_installation(pure: false).get_install_dir())",
    ),
    "scikit_build_core.build": (
        "scikit-build-core",
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.20)\nproject(pkg C)\nadd_library(n SHARED a.c b.c)\ninstall(TARGETS n DESTINATION .)",
    ),
}


@pytest.mark.heavy
@pytest.mark.parametrize("back_end", BACK_ENDS)
def test_a_back_end_that_builds_in_a_new_folder_each_time_uses_the_cache_too(compiling, back_end):
    package, file, text = BACK_ENDS[back_end]
    pyproject = PYPROJECT.replace('["setuptools"]', f'["{package}"]\nbuild-backend = "{back_end}"')
    files = {"pyproject.toml": pyproject, file: text, "a.c": nonce() + "int a;", "b.c": nonce() + "int b;"}
    repo = compiling.repo("pkg", files)
    compiling.use_the_real_index()
    compiling.target(f'[components.pkg]\ngit = "{repo.path}"\nimports = ["os"]')
    compiling.build()
    assert {"a.c", "b.c"} <= set(compiled(compiling))
    write_files(repo.path, {"b.c": nonce() + "int c;"})
    compiling.build("--source", f"pkg={repo.path}")
    assert {"a.c", "b.c"} & set(compiled(compiling)) == {"b.c"}


# Each line compiles through the cache and past it. The objects must be equal, whatever came before.
CHECK = r"""
check() {
    expected=$1; shift
    rm -f a.o a.d
    echo "case $((number += 1)): $expected" > /proc/1/fd/1
    "$@" -c -o a.o -MD -MF a.d
    echo "case ends" > /proc/1/fd/1
    mv a.o cached.o && mv a.d cached.d
    IMAGEBUILDER_COMPILING=1 "$@" -c -o a.o -MD -MF a.d
    $compare a.o cached.o && cmp a.d cached.d || { echo "error: case $number is stale"; exit 1; }
}
compare=cmp number=0
"""
C_CASES = r"""
mkdir first second
echo '#define V 1' > second/v.h
printf '#include <v.h>\n#if __has_include("more.h")\nint more;\n#endif\nint v = V + W;\n' >> a.c
check miss gcc -Ifirst -Isecond -DW=0 a.c
check hit /usr/bin/gcc -Ifirst -Isecond -DW=0 a.c
check hit gcc -Ifirst -Isecond -DW=0 -DUNUSED=1 a.c
check miss gcc -Ifirst -Isecond -DW=1 a.c
check miss gcc -Ifirst -Isecond -DW=0 -O2 -fPIC a.c
touch -r second/v.h when && echo '#define V 2' > second/v.h && touch -r when second/v.h
check miss gcc -Ifirst -Isecond -DW=0 a.c
echo '#define V 3' > first/v.h
check miss gcc -Ifirst -Isecond -DW=0 a.c
touch more.h
check miss gcc -Ifirst -Isecond -DW=0 a.c
check miss gcc -Ifirst -DW=0 -g3 -DUNUSED=1 a.c
check miss gcc -Ifirst -DW=0 -g3 -DUNUSED=2 a.c
printf '%s\n' '__asm__(".incbin \"data\"");' >> a.c
echo 1 > data && check miss gcc -Ifirst -DW=0 a.c
echo 2 > data && check miss gcc -Ifirst -DW=0 a.c
printf '%s\n' '__asm__(".INC" "BIN \"data\"");' > joined.c
printf '%s\n' '#define TAKE(file) __asm__(".include " #file);' 'TAKE("data")' > macro.c
printf '%s\n' '__asm__(R"(.include "data")");' > raw.c
printf '#include "stub.h"\nint g(void) { return f(); }\n' > precompiled.c && touch stub.h
for value in 1 2; do
    echo ".byte $value" > data
    echo "static int f(void) { return $value; }" > whole.h && gcc whole.h -o stub.h.gch
    for source in joined.c macro.c raw.c precompiled.c; do check miss gcc $source; done
    echo '.include "data"' > outer.s && check miss gcc -Wa,outer.s plain.c
done
for folder in /tmp/one:miss /tmp/two:hit; do
    mkdir ${folder%:*} && cd ${folder%:*} && echo 'int g;' > made.h
    check ${folder#*:} gcc -include $PWD/made.h /src/plain.c
done
echo '# another assembler' >> /usr/local/bin/as
check miss gcc -include $PWD/made.h /src/plain.c
"""
HIP_CASES = r"""
cat >> a.c <<'C'
typedef struct { unsigned x, y, z; } dim3;
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);
#ifdef __gfx950__
#include "one.h"
#else
#define V 0
#endif
extern "C" __attribute__((global)) void k(int *p) {
#define TIMES UNROLL
#pragma unroll TIMES
  for (int i = 0; i < p[0]; i++) p[i + 1] += V + i;
}
C
hip="/opt/rocm/llvm/bin/clang-22 -x hip -nogpuinc -nogpulib -O2 --offload-arch=gfx942 --offload-arch=gfx950 a.c"
echo '#define V 1' > one.h
check miss $hip -DUNROLL=2
check hit $hip -DUNROLL=2
check miss $hip -DUNROLL=4
echo '#define V 2' > one.h
check miss $hip -DUNROLL=2
"""
CUDA_CASES = r"""
cat >> a.c <<'C'
#if __CUDA_ARCH__ == 900
#include "device.h"
#elif !defined(__CUDA_ARCH__)
#include "host.h"
#endif
#ifndef V
#define V 0
#endif
int host = V;
__global__ void k(int *p) { *p = V; }
C
cp a.c a.cu
# nvcc writes its process id into the object's symbols.
same_code() { strip -o one.o "$1" && strip -o two.o "$2" && cmp one.o two.o; }
compare=same_code
cuda="/usr/local/cuda/bin/nvcc -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90 a.cu"
echo '#define V 1' | tee device.h > host.h
check miss $cuda
check hit $cuda
echo '#define V 2' > device.h
check miss $cuda
echo '#define V 2' > host.h
check miss $cuda
"""


def assert_cases(project, cases):
    script = f"set -eu\n{CHECK}{cases}mkdir /rootfs && touch /rootfs/done\n"
    project.write(
        {"dockerfiles/cases.Dockerfile": f"FROM base\nCOPY --from=src . /src\nWORKDIR /src\nRUN <<'END'\n{script}END\n"}
    )
    repo = project.repo("cases", {"a.c": nonce(), "plain.c": nonce()})
    project.target(f'[components.cases]\ngit = "{repo.path}"')
    project.build()
    log = (project.store / "logs" / project.name / "cases.log").read_text()
    found = re.findall(r"(?s)\d case (\d+): (hit|miss)\n(.*?)case ends", log)
    assert len(found) >= cases.count("check ")
    assert [(n, "miss" if "really compiled" in between else "hit") for n, _, between in found] == [f[:2] for f in found]


def test_no_change_that_reaches_an_object_is_missed_by_gcc_or_hip(compiling):
    assert_cases(compiling, C_CASES + "cd /src && head -1 plain.c > a.c\n" + HIP_CASES)


@pytest.mark.heavy
def test_no_change_that_reaches_an_object_is_missed_by_nvcc(tmp_path, unique_name, toolchain_base, derive_image):
    base = derive_image(toolchain_base.base, ["COPY cuda /usr/local/cuda"], {"cuda": DEV_HOME / "tools/cuda"})
    project = Scratch(tmp_path, unique_name("app"), base)
    assert_cases(project, CUDA_CASES)
    project.close()


@pytest.mark.heavy
def test_cargo_compiles_a_dependency_again_only_when_it_changes(compiling):
    manifest = '[package]\nname = "{}"\nversion = "1.0.0"\n'
    files = {"Cargo.toml": manifest.format("tool") + '[dependencies]\ndep = "1"\n'}
    files[".cargo/config.toml"] = '[source.crates-io]\nreplace-with = "here"\n[source.here]\ndirectory = "vendor"\n'
    files |= {"vendor/dep/Cargo.toml": manifest.format("dep"), "vendor/dep/.cargo-checksum.json": '{"files": {}}'}
    files["vendor/dep/src/lib.rs"] = (
        nonce() + 'pub fn word() -> [&\'static str; 2] { [include_str!("/src/word"), env!("HOW")] }'
    )
    main = 'fn main() { println!("%s {}", dep::word().join(" ")); }'
    repo = compiling.repo("tool", files | {"src/main.rs": main % "first", "word": "a", "how": "x"})
    build = "HOW=$(cat how) cargo build --offline && install -D target/debug/tool /rootfs/usr/bin/tool"
    compiling.write({"dockerfiles/tool.Dockerfile": f"FROM base\nCOPY --from=src . /src\nWORKDIR /src\nRUN {build}\n"})
    compiling.target(f'[components.tool]\ngit = "{repo.path}"')
    for change, crates, printed in (
        ({}, ["dep", "tool"], "first a x"),
        ({"src/main.rs": main % "second"}, ["tool"], "second a x"),
        ({"word": "b"}, ["dep", "tool"], "second b x"),
    ):
        write_files(repo.path, change)
        compiling.build("--source", f"tool={repo.path}")
        assert (compiled(compiling, "tool"), run(compiling, "tool", tag="working-tree")) == (crates, printed)


@pytest.mark.heavy
def test_a_dockerfile_that_ships_the_bases_compiler_gets_the_compiler(compiling):
    compiling.write({"dockerfiles/x.Dockerfile": "FROM base\nRUN install -D /usr/bin/gcc /rootfs/opt/gcc\n"})
    compiling.target(f'[components.x]\ngit = "{compiling.repo("x", {"a": ""}).path}"')
    compiling.build()
    run(compiling, "cmp", "/opt/gcc", "/usr/bin/gcc")
