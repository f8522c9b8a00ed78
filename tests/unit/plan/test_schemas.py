import json
import runpy

import jsonschema
import pytest
import tomli
import yaml

from tests.unit.plan.planning import ROOT


def problems(kind, document):
    schema = json.loads((ROOT / f"schemas/{kind}.schema.json").read_text())
    return [error.message for error in jsonschema.Draft202012Validator(schema).iter_errors(document)]


def test_the_schemas_are_current():
    generated = runpy.run_path(str(ROOT / "schemas/generate.py"))["schemas"]()
    assert generated == {path.name: path.read_text() for path in ROOT.glob("schemas/*.json")}, (
        "run `python schemas/generate.py`"
    )
    for text in generated.values():
        jsonschema.Draft202012Validator.check_schema(json.loads(text))


@pytest.mark.parametrize("path", sorted(ROOT.glob("recipes/*.yaml")), ids=lambda path: path.name)
def test_shipped_recipes_are_accepted(path):
    assert problems("recipe", yaml.safe_load(path.read_bytes())) == []


@pytest.mark.parametrize("path", sorted(ROOT.glob("locks/*.toml")), ids=lambda path: path.name)
def test_shipped_targets_are_accepted(path):
    assert problems("target", tomli.loads(path.read_text("utf-8"))) == []


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        ("recipe", {"benchmark": {"command": ["a", 1]}}, {"benchmark": {"comand": ["a"]}}),
        ("recipe", {"arms": {"a": [{"env": {"A": None}}]}}, {"arms": {"a": [{"evn": {}}]}}),
        ("recipe", {"env": {"A": 3.1}}, {"env": {"A": {"json": 1}}}),
        ("target", {"hardware": "mi300x"}, {"hardware": "mi300"}),
        ("site", {"slurm": {"partition": "gpu"}, "runtime": "enroot"}, {"runtime": "podman"}),
    ],
)
def test_slips_are_rejected(kind, good, bad):
    assert problems(kind, good) == []
    assert problems(kind, bad)
