import json
from pathlib import Path

import pytest

from imagebuilder.model import plan
from imagebuilder.model.result import CellResult, Pool
from imagebuilder.model.result_file import read_result, write_result
from tests.support.cli import imagebuilder
from tests.support.results import save_run, serving_cell

# Every field of format 1, none at its default. Never regenerate it: it stands for the results that people have kept.
FORMAT_1 = Path(__file__).parent / "data/format-1.json"


def holds(new, old):
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def test_format_1_opens_whole(tmp_path):
    write_result(tmp_path / "result.json", read_result(FORMAT_1))
    assert holds(json.loads((tmp_path / "result.json").read_text()), json.loads(FORMAT_1.read_text()))
    assert "TAINTED" in imagebuilder("report", FORMAT_1, "--html", tmp_path / "a.html").stdout


def test_no_credential_is_written(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "made-up-token")
    error = "401 for made-up-token at https://me:hunter2@example.com/x, caf\udce9"
    path = save_run(tmp_path, 1, [serving_cell(1, error=error)])
    assert read_result(path).cells[0].error == "401 for *** at https://***@example.com/x, caf\\udce9"


def test_a_cell_starts_from_the_plans():
    pool = plan.PlannedPool(workers=2, tp=2, pp=1, dp=8, ep=16, dcp=1, pcp=1, gpus=32, nodes=4)
    labels = plan.Labels(model_prefix="k3", concurrency=8, nodes=4, gpus=32, pools={"serve": pool})
    client = plan.Process(name="bench", target="client", argv=["true"])
    cell = plan.Cell(name="a-8", arm="a", point={"conc": "8"}, labels=labels, benchmark=client)
    deployment = plan.Deployment(name="a", services=[plan.Process(name="s", target="serve", argv=["x"])], cells=[cell])
    assert CellResult.planned(deployment, cell) == CellResult(
        name="a-8",
        digest=plan.cell_digest(deployment, cell),
        labels={"arm": "a", "conc": "8"},
        targets=["client", "serve"],
        nodes=4,
        gpus=32,
        pools={"serve": Pool(gpus=32, workers=2, tp=2, dp=8, ep=16)},
        about={"model-prefix": "k3", "concurrency": 8},
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": 1,\n"recipe": ', ":2: not valid JSON"),
        ('{"format": 2}', "upgrade imagebuilder"),
        ("[]", "is this a result?"),
        ('{"format": 1, "recipe": "a", "run_id": "b", "cells": [{"name": "c", "status": "ok"}]}', "cells[0].status"),
    ],
)
def test_a_damaged_result_is_named_and_not_skipped(tmp_path, text, message):
    save_run(tmp_path, 1, [serving_cell(1)])
    damaged = save_run(tmp_path, 2, [])
    damaged.write_text(text)
    outcome = imagebuilder("report", tmp_path, expect=2)
    assert str(damaged) in outcome.stderr
    assert message in outcome.stderr
