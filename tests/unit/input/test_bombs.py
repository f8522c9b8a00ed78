"""Small files that stand for enormous ones. Sources, wheels and commits are in tests/integration/input."""

import gzip
import re
import tarfile
from pathlib import Path

import pytest

from imagebuilder.common import toml, yaml
from imagebuilder.image import streams
from imagebuilder.image.index import layer_tree
from imagebuilder.model import target_file
from imagebuilder.plan import planner
from imagebuilder.plan.recipe import files as recipe_file
from imagebuilder.plan.recipe import scope, sweep
from imagebuilder.store import archives
from tests.support.capped import refusal
from tests.support.images import TinyImage
from tests.unit.plan.planning import BENCHMARK
from tests.unit.plan.test_reading import BOMB

HEAD = 'hardware = "cpu"\nbase = "base:1"\n'
RECIPE = f"target: cpu\n{BENCHMARK}"


def listed(count, pattern):
    return ", ".join(pattern.replace("#", str(number)) for number in range(count))


LONG_LISTS = (
    f'vars: {{all: "${{{{ range(0, 16000) }}}}"}}\nx-a: &a "${{{{ all }}}}"\nx-b: &b [{listed(50_000, "*a")}]\n'
)
CHAIN = {f"recipes/_{n}.yaml": f"extends: [_{n + 1}, _{n + 1}]" for n in range(40)}
CASES = {
    "aliases in a site file": ({"site.yaml": BOMB}, "site.yaml:.* limit of 200000 values"),
    "aliases in a recipe": ({"recipes/r.yaml": BOMB}, "r.yaml:.* limit of 200000 values"),
    "nested YAML": ({"recipes/r.yaml": "a: " + "{a: " * 500_000}, "r.yaml:1: .*(limit of 40|nesting depth)"),
    "nested arrays": ({"locks/cpu.toml": HEAD + "apt = " + "[" * 2**20}, "cpu.toml: .*limit of 40"),
    "dotted keys": ({"locks/cpu.toml": HEAD + "a." * 900 + "a = 1"}, "cpu.toml: .*limit of 40"),
    "dotted keys in a lock": ({"locks/cpu.lock": "format = 1\n" + "a." * 2**20 + "a = 1"}, "cpu.lock: .*limit of 40"),
    "a long number": ({"locks/cpu.lock": "format = " + "1" * 2**20}, "cpu.lock: .*too long"),
    "a circle of targets": (
        {"locks/cpu.toml": 'extends = "_a"', "locks/_a.toml": 'extends = "cpu"'},
        "circle: cpu.toml → _a.toml → cpu.toml",
    ),
    "recipes that extend twice over": (
        {**CHAIN, "recipes/_40.yaml": "", "recipes/r.yaml": "extends: _0"},
        "limit of 16",
    ),
    "a sweep too large to count": (
        {"recipes/r.yaml": f"{RECIPE}sweep: {{{listed(15_000, 'v#: [1, 2]')}}}"},
        "cells, and the limit is 10000",
    ),
    "large arms": (
        {"recipes/r.yaml": f"{RECIPE}env: {{{listed(20_000, 'V#: a')}}}\narms: {{{listed(1000, 'a#: {}')}}}"},
        "r.yaml:4: .*limit of 2000000 values",
    ),
    "large cells": (
        {"recipes/r.yaml": f"{RECIPE}env: {{{listed(5000, 'V#: a')}}}\nsweep: {{n: '${{{{ range(0, 9000) }}}}'}}"},
        "limit of 20000000 values",
    ),
    "expressions that give lists": (
        {"recipes/r.yaml": f"target: cpu\n{LONG_LISTS}benchmark: {{command: x, flags: {{a: *b}}}}"},
        "r.yaml:3: .*limit of 2000000 values",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_file_that_stands_for_too_much_is_refused_within_the_caps(recipes, case):
    files, message = CASES[case]
    for name, text in {"recipes/r.yaml": RECIPE, **files}.items():
        recipes.write(name, text.encode())
    assert re.search(message, refusal("run", "r", "--dry-run", cwd=recipes.root))


def test_a_layer_or_an_image_archive_with_an_enormous_header_is_refused_within_the_caps(tmp_path):
    header = tarfile.TarInfo("name")
    header.type, header.size = tarfile.XHDTYPE, 2**32
    with (tmp_path / "image.tar").open("wb") as archive:
        archive.write(header.tobuf(tarfile.GNU_FORMAT))
        archive.truncate(2**32 + 2048)
    tiny = TinyImage([{}], compression="gzip")
    tiny.layer_blobs = [gzip.compress(header.tobuf(tarfile.GNU_FORMAT)) + gzip.compress(bytes(2**24)) * 64]
    for image in ("docker-archive:image.tar", tiny.write_oci(tmp_path / "layout")):
        assert "limit of 1 MiB" in refusal("inspect", image, cwd=tmp_path, expect=3)


@pytest.mark.parametrize(
    ("row", "limit"),
    [
        ("nest", toml.MAX_DEPTH),
        ("`extends`", target_file.MAX_EXTENDS),
        ("`extends`", recipe_file.MAX_EXTENDS),
        ("aliases", yaml.MAX_VALUES),
        ("arms", recipe_file.MAX_ARMS),
        ("arms", recipe_file.MAX_VALUES_IN_ARMS),
        ("a cell", scope.MAX_CELL_VALUES),
        ("a sweep", sweep.MAX_CELLS),
        ("a sweep", planner.MAX_PROCESSES),
        ("a sweep", planner.MAX_PLAN_VALUES),
        ("unpacked", archives.MAX_RATIO),
        ("unpacked", archives.MAX_FILES),
        ("folders", archives.MAX_FOLDER_DEPTH),
        ("decompressed", streams.MAX_EXPANSION),
        ("entries", layer_tree.MAX_ENTRIES),
    ],
)
def test_the_manual_states_the_limit(row, limit):
    page = (Path(__file__).parents[3] / "docs/input.md").read_text()
    rows = re.findall(r"(?m)^\| (.*?) \| (.*) \|$", page)
    assert any(row in what and f"{limit:,}" in re.findall(r"\d[\d,]*\d", stated) for what, stated in rows)
