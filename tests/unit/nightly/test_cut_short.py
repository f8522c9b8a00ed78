import json

import pytest

from imagebuilder.build.options import BuildOptions
from imagebuilder.model.project import Project
from imagebuilder.nightly import pipeline
from imagebuilder.nightly.outcome import TargetNight
from imagebuilder.nightly.pipeline import NightlyOptions
from imagebuilder.store.workspace import Workspace


@pytest.mark.parametrize(("stop_at", "unfinished"), [("one", ["one", "two"]), ("two", ["two"])])
def test_the_report_of_a_night_that_was_cut_short_is_no_success(tmp_path, monkeypatch, stop_at, unfinished):
    def run_night(_workspace, _project, name, *_options):
        if name == stop_at:
            raise KeyboardInterrupt
        return TargetNight(target=name)

    monkeypatch.setenv("IMAGEBUILDER_CACHE", str(tmp_path / "store"))
    monkeypatch.setattr(pipeline, "run_night", run_night)
    with Workspace.open() as workspace, pytest.raises(KeyboardInterrupt):
        pipeline.run_nightly(workspace, Project(tmp_path), ["one", "two"], NightlyOptions(tmp_path), BuildOptions())
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["exit_code"], report["unfinished"]) == (3, unfinished)
    assert "| two | not finished |" in (tmp_path / "report.md").read_text()
