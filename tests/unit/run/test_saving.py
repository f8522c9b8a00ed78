"""A long sweep's record is true after every step, though result.json is not written each time."""

import json

import pytest

from imagebuilder.common.errors import BadInput
from imagebuilder.model.result import CellResult, InputRecord, Taint
from imagebuilder.model.result_file import read_result
from imagebuilder.model.site import Site
from imagebuilder.run.record import RunRecord
from tests.unit.plan.planning import shipped_plan


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    monkeypatch.setattr("imagebuilder.run.saving._PATIENCE", 10**9)
    record = RunRecord.new(tmp_path, "sweep")
    record.result.cells = [CellResult(name=f"c{number}", digest="sha256:0") for number in range(200)]
    record.save()
    return record


def stored(record):
    return read_result(record.folder / "result.json")


def journals(record):
    return list(record.folder.glob("journal-*"))


def test_every_step_is_read_back_and_few_write_the_whole_file(sweep):
    versions = set()
    for number in range(12):
        cell = sweep.begin(f"c{number}")
        assert stored(sweep) == sweep.result
        digest = f"sha256:{number:064}"
        sweep.result.inputs[digest] = InputRecord(kind="mount", digest=digest, source="/data", files=[])
        if number == 2:
            cell.tainted = [Taint(target="t", path="/x", change="added", process="p")]
        sweep.end(cell.name, "tainted" if cell.tainted else None)
        assert stored(sweep) == sweep.result
        versions.add((sweep.folder / "result.json").read_bytes())
    assert len(versions) == 3
    sweep.finish("failed", "stopped")
    assert not journals(sweep)
    assert json.loads((sweep.folder / "result.json").read_text())["cells"][11]["status"] == "passed"


def test_a_torn_line_is_left_out_and_a_stale_journal_is_not_applied(sweep):
    sweep.begin("c0")
    [journal] = journals(sweep)
    steps = journal.read_text()
    journal.write_text(steps + '{"cell": {"name": "c0", "status": "pas')
    resumed = RunRecord.read(sweep.folder)
    assert resumed.cell("c0").status == "running"
    resumed.end("c0", "failed")
    journal.write_text(steps)  # As after a kill between the writing and the deleting.
    assert stored(sweep).cells[0].status == "failed"


def test_a_journal_holds_no_credential_and_damage_is_named(sweep):
    sweep.end("c0", "cannot reach https://me:open-sesame@example.com")
    [journal] = journals(sweep)
    assert "open-sesame" not in journal.read_text()
    journal.write_text("[]\n")
    with pytest.raises(BadInput, match="is damaged"):
        stored(sweep)


def test_a_cell_that_is_listed_when_its_turn_comes_is_never_stored_without_its_plan(sweep):
    sweep.list_cells(shipped_plan("sglang-h100"), Site())
    name = sweep.result.cells[-1].name
    sweep.begin(name)
    sweep.end(name, None)
    found = stored(sweep)
    assert [cell.name for cell in found.cells] == [cell.name for cell in sweep.result.cells]
    assert found.expanded_recipe["deployments"][-1]["cells"][-1]["name"] == name
