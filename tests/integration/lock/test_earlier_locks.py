"""Faults that a lock of the first release can hold, and that only its base can show."""

import shutil

import pytest
import tomli_w

from imagebuilder.model.project import Project
from imagebuilder.model.target import target_checksum
from tests.support.images import TinyImage, python_files
from tests.support.mock_registry import MockRegistry


@pytest.mark.parametrize("as_index", [False, True])
def test_a_base_that_a_merge_swapped_is_found_without_a_checksum(tiny, as_index):
    with MockRegistry() as registry:

        def released_lock(tag):
            registry.add(tag, TinyImage([{**python_files(), "/tag": tag}]), as_index=as_index)
            tiny.target(base=f"{registry.address}/base@{registry.tags[tag]}")
            tiny("lock")
            lock = tiny.lock()
            del lock["base"]["checksum"]
            return lock

        theirs, ours = released_lock("one"), released_lock("two")
        tiny.lock_path().write_text(tomli_w.dumps(ours))
        assert "up to date" in tiny("lock").stdout

        swapped = theirs["base"] | {"reference": ours["base"]["reference"]}
        tiny.lock_path().write_text(tomli_w.dumps(ours | {"base": swapped}))
        shutil.rmtree(tiny.store)
        said = tiny("build", tiny.name, "--locked", expect=1).stderr
        assert "stale" in said and ours["base"]["id"] in said and theirs["base"]["id"] in said
        tiny("lock")
        assert tiny.lock()["base"]["id"] == ours["base"]["id"]

    tiny.lock_path().write_text(tomli_w.dumps(ours))
    shutil.rmtree(tiny.store)
    assert "up to date" in tiny("lock", "--offline").stdout


def test_an_unknown_name_in_a_fresh_lock_is_refused_with_its_line(tiny):
    tiny.target('[env]\nBIN = "/bin"\n')
    tiny.build()
    tiny.target('[env]\nBIN = "${UCX_HOME}/bin"\n')
    checksum = target_checksum(Project(tiny.root).target(tiny.name))
    released = tiny.lock() | {"target-checksum": checksum, "env": {"BIN": "${UCX_HOME}/bin"}}
    tiny.lock_path().write_text(tomli_w.dumps(released))
    tiny("lock", "--check")

    assert ".toml:4: BIN uses $UCX_HOME" in tiny("lock", expect=2).stderr
    shutil.rmtree(tiny.store)
    assert ".toml:4: BIN uses $UCX_HOME" in tiny("build", tiny.name, "--locked", expect=2).stderr
