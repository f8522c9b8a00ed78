"""Bytecode is kept, and loaded, under every runtime."""

import shutil

from tests.support.bench import python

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
