"""Bytecode is kept, and loaded, under every runtime."""

import shutil

from tests.support.bench import python
from tests.support.places import only

# With a prefix that is set late, Python finds none of the base's bytecode, as in an image that has none.
COUNT = """
import sys
sys.pycache_prefix = "/tmp/none"
compiled = []
sys.addaudithook(lambda event, details: event == "compile" and compiled.append(details[1]))
import _pydecimal
print("compiled", sum(name.endswith("_pydecimal.py") for name in compiled))
"""


def test_the_second_run_compiles_nothing(placed):
    shutil.rmtree(placed.env["IMAGEBUILDER_CACHE"] / "bytecode", ignore_errors=True)
    for name, count in (("first", 1), ("second", 0)):
        placed.recipe(name, benchmark={"command": python(COUNT)})
        placed.hand_over()
        assert "not kept" not in placed.run(name=name).text
        assert f"compiled {count}" in placed.log(name=name)
        assert not list(placed.folders(name)[0].glob(".bytecode-*"))


@only("enroot")
def test_packs_at_a_path_that_the_runtime_cannot_mount_are_left_out(placed):
    store = placed.env["IMAGEBUILDER_CACHE"]
    for name in ("first", "second"):
        placed.recipe(name, benchmark={"command": python(COUNT)})
    placed.hand_over()
    placed.run(name="first")
    awkward = placed.root / "the store"
    awkward.symlink_to(store)
    placed.run(name="second", env={"IMAGEBUILDER_CACHE": awkward})
    assert "compiled 1" in placed.log(name="second")
