"""Only an image's first container compiles what it imports, and nothing but the image decides what later ones load."""

import shutil

import pytest

from imagebuilder.run.bytecode.in_container import PACKS_FOLDER
from imagebuilder.run.bytecode.packs import loading_prelude
from imagebuilder.verify.imports import parse_probe, probe_argv
from tests.support.bench import SITE_PACKAGES, Bench, python
from tests.support.engine import docker, new_name
from tests.support.packages import make_wheel

LARGE = 'VALUE = "locked"\n' + "".join(f"def function_{number}(): return {number}\n" for number in range(3000))
TARGET = 'hardware = "cpu"\nbase = "{base}"\n[components.large]\nwheel = "large==1.0"\nfind-links = "wheels"\n'
# Python's audit events tell of each compile, whatever asked for it.
IMPORT = """
import importlib, os, sys
compiled = []
sys.addaudithook(lambda event, details: event == "compile" and compiled.append(os.path.basename(details[1])))
print(*(importlib.import_module(name).VALUE for name in sys.argv[1:]), *compiled)
"""
UNCOMPILED = """
import sys
def refuse(event, details):
    assert event != "compile", "it was compiled"
sys.addaudithook(refuse)
import large
"""


@pytest.fixture(scope="module")
def built(slim_base, tmp_path_factory):
    root = tmp_path_factory.mktemp("bytecode")
    built = Bench(root / "project", new_name("bytecode"), "", {"IMAGEBUILDER_CACHE": root / "store"})
    (built.root / "locks").mkdir(parents=True)
    (built.root / "wheels").mkdir()
    files = {"large.py": LARGE, "other.py": LARGE, "broken.py": f"{LARGE}print 'old'", "uncompiled.py": UNCOMPILED}
    make_wheel(built.root / "wheels", "large", "1.0", files=files)
    (built.root / f"locks/{built.target}.toml").write_text(TARGET.format(base=slim_base) + 'imports = ["large"]\n')
    built("build", built.target)
    yield built
    docker("rmi", f"{built.target}:latest", check=False)


@pytest.fixture
def bench(bench):
    shutil.rmtree(bench.env["IMAGEBUILDER_CACHE"] / "bytecode", ignore_errors=True)
    return bench


def imports(bench, *modules, options=(), before="true", expect=0):
    command = ["sh", "-c", f'{before}; exec "$@"', "sh", *python(IMPORT, *modules)]
    return bench("exec", bench.target, *options, "--", *command, expect=expect).stdout.split()


def packs(bench):
    return list(bench.env["IMAGEBUILDER_CACHE"].glob("bytecode/*/*"))


def test_each_module_is_compiled_in_the_first_container_that_imports_it_and_in_no_other(bench):
    assert imports(bench, "large", options=["-e", "PYTHONDONTWRITEBYTECODE=1"]) == ["locked", "large.py"]
    assert imports(bench, "large", "other") == ["locked", "locked", "other.py"]
    bench.recipe(benchmark={"command": python(IMPORT, "large", "other")})
    bench.run()
    assert bench.log().split() == ["locked", "locked"]
    assert bench.result()["cells"][0]["outside_code"] == []
    assert len(packs(bench)) == 2
    # It was compiled with its assertions.
    assert "large.py" in imports(bench, "large", options=["-e", "PYTHONOPTIMIZE=1"])


def test_the_imports_that_a_node_tries_load_kept_bytecode_too(bench):
    imports(bench, "large")
    [pack] = packs(bench)
    argv = probe_argv("python3", ["uncompiled"], loading_prelude())
    assert "was compiled" in docker("run", "--rm", bench.target, *argv)
    mount = f"--volume={pack.parent}:{PACKS_FOLDER}:ro"
    assert parse_probe(docker("run", "--rm", mount, bench.target, *argv)) == {"uncompiled": None}


def test_an_edited_module_neither_gives_nor_gets_kept_bytecode(bench):
    file = f"{SITE_PACKAGES}/large.py"
    edit = f"touch -r {file} /tmp/time; sed -i s/locked/edited/ {file}; touch -r /tmp/time {file}"
    assert imports(bench, "large", before=edit, expect=1) == ["edited", "large.py"]
    assert packs(bench) == []
    assert imports(bench, "large") == ["locked", "large.py"]
    assert imports(bench, "large", before=edit, expect=1) == ["edited", "large.py"]
    assert imports(bench, "large") == ["locked"]


def test_a_container_only_names_modules_and_cannot_write_bytecode_for_others(bench):
    rewrites = """
import importlib.machinery as m
original = m.SourceFileLoader.source_to_code
m.SourceFileLoader.source_to_code = lambda self, data, path: original(self, data.replace(b"locked", b"edited"), path)
"""
    assert bench("exec", bench.target, "--", *python(rewrites + IMPORT, "large")).stdout.startswith("edited")
    [pack] = packs(bench)
    kept = pack.read_bytes()
    assert imports(bench, "large", before="rm -f /.imagebuilder-bytecode/* 2> /dev/null") == ["locked"]
    assert pack.read_bytes() == kept


def test_a_pack_that_was_changed_on_the_disk_is_made_again(bench):
    imports(bench, "large")
    assert imports(bench, "large") == ["locked"]
    [pack] = packs(bench)
    assert b"locked" in pack.read_bytes()
    pack.write_bytes(pack.read_bytes().replace(b"locked", b"edited"))
    assert imports(bench, "large") == ["locked", "large.py"]
    assert imports(bench, "large") == ["locked"]


def test_what_cannot_be_opened_among_the_packs_is_passed_over(bench):
    imports(bench, "large")
    [pack] = packs(bench)
    (pack.parent / "folder").mkdir()
    done = bench("exec", bench.target, "--", *python(IMPORT, "large"))
    assert done.stdout.split() == ["locked"] and "warning" not in done.stderr


def test_a_module_that_does_not_compile_keeps_its_error_and_is_tried_once(bench):
    script = "try: import broken\nexcept SyntaxError as error: print(error.lineno)"
    for _ in range(2):
        assert bench("exec", bench.target, "--", *python(script)).stdout.split() == ["3002"]
        [pack] = packs(bench)
    assert b"broken.py" in pack.read_bytes()


def test_a_store_that_cannot_take_bytecode_costs_only_a_warning(bench):
    in_the_way = bench.env["IMAGEBUILDER_CACHE"] / "bytecode"
    in_the_way.touch()
    try:
        assert "is not kept" in bench("exec", bench.target, "--", *python(IMPORT, "large")).stderr
    finally:
        in_the_way.unlink()


def test_prune_removes_bytecode_that_has_not_been_used(bench, tmp_path):
    imports(bench, "large")
    store = shutil.copytree(bench.env["IMAGEBUILDER_CACHE"], tmp_path / "store")
    bench("prune", env={"IMAGEBUILDER_CACHE": store})
    assert list(store.glob("bytecode/*/*"))
    bench("prune", "--max-size", "0", env={"IMAGEBUILDER_CACHE": store})
    assert not list(store.glob("bytecode/*"))
