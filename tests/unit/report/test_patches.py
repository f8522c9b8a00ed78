"""A report names a component's patches wherever it names its commit."""

import csv

from imagebuilder.common.digests import digest_of, short
from imagebuilder.model.lock import ProjectFile
from tests.support.cli import imagebuilder
from tests.support.results import image, save_run, serving_cell


def test_patches_are_named_or_absent_or_unknown(tmp_path):
    fix = ProjectFile("patches/fix.patch", digest_of(b"fix"))
    for day, patches in enumerate((None, [], [fix]), 1):
        served = image(vllm={"version": "1.0", "patches": patches})
        save_run(tmp_path / "results", day, [serving_cell(1)], images={"serve": served})
    shown = imagebuilder("report", "results", "--csv", "rows.csv", "--html", "page.html", cwd=tmp_path).stdout
    patched = f"+patch {short(fix.sha256)}"
    rows = csv.DictReader((tmp_path / "rows.csv").read_text().splitlines())
    assert [row["components.serve.vllm"] for row in rows] == ["1.0 (patches unknown)", "1.0", f"1.0 {patched}"]
    assert patched in shown
    page = (tmp_path / "page.html").read_text()
    assert f"patches/fix.patch {fix.sha256}" in page and "(patches unknown)" in page
