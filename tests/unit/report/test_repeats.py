"""What `report` says of repeats, baselines, runs that disagree, and the nights."""

import csv
import io

import pytest

from imagebuilder.model.load import GpuLoad, NodeLoad
from imagebuilder.model.result import Taint
from tests.support.cli import imagebuilder
from tests.support.results import image, save_run, serving_cell
from tests.unit.report.test_page import having, page_of

TAINT = Taint(target="serve", path="/lib/vllm/x.py", change="changed")


def repeats(*speeds, **fields):
    """At speed 1 the cell gives 500 tokens a second."""
    names = ["c10", *(f"c10@{number}" for number in range(2, len(speeds) + 1))]
    return [serving_cell(10, speed, name=names[n], repeat=n + 1, **fields) for n, speed in enumerate(speeds)]


def test_repeats_are_one_line_and_a_tainted_one_stays_out_of_the_mean(tmp_path):
    tainted = serving_cell(10, 5, name="c10@4", repeat=4, tainted=[TAINT])
    save_run(tmp_path, 1, [*repeats(0.99, 1, 1.01), tainted])
    clean, marked = imagebuilder("report", tmp_path, "--json").json["points"]
    # Student's t for 2 degrees of freedom is 4.303, and the deviation is 5.
    reach = 4.303 * 5 / 3**0.5
    assert clean["means"]["out tok/s"] == pytest.approx({"centre": 500, "low": 500 - reach, "high": 500 + reach}, 1e-4)
    assert (marked["repeats"], marked["marks"]) == ([4], ["tainted"])
    lines = imagebuilder("report", tmp_path).stdout.splitlines()
    assert lines[4].split()[:8] == ["#1", "c10", "passed", "3", "10", "300/300", "500", "±2.5%"]
    assert lines[5].split()[:3] == ["#1", "c10@4", "TAINTED"]
    assert len(having(having(page_of(tmp_path), "chart")[0], "whisker")) == 2


def test_the_change_against_a_baseline(tmp_path):
    first = save_run(tmp_path / "old", 1, repeats(0.99, 1, 1.01))
    save_run(tmp_path / "new", 2, repeats(0.89, 0.9, 0.91), images={"serve": image(vllm="1.1")})
    save_run(tmp_path / "new", 3, repeats(1.2), images={"serve": image(vllm="1.2")})
    for arguments in (
        [tmp_path, "--baseline", "1"],
        [tmp_path, "--baseline", "20260101-020000", "--last", "2"],
        [tmp_path / "new", "--baseline", first.parent],
    ):
        text = imagebuilder("report", *arguments).stdout
        assert "-10.0% (-12.1 to -7.8)" in text
        assert "+20.0% (?)" in text
    assert "-10.0% (-12.1 to -7.8)" in imagebuilder("report", tmp_path, "--baseline", "#1", "--markdown", "-").stdout
    assert "present" not in text, "more repeats are no other cells"
    for wrong in ("9", tmp_path / "new"):
        assert "is not one run" in imagebuilder("report", tmp_path, "--baseline", wrong, expect=2).stderr


@pytest.mark.parametrize(
    ("one", "other", "version", "is_said"),
    [
        ([1], [2.6], "1.0", True),
        ([1], [1.03], "1.0", False),
        ([0.999, 1, 1.001], [1.029, 1.03, 1.031], "1.0", True),
        ([1], [2.6], "1.1", False),
    ],
)
def test_runs_of_one_experiment_that_disagree_are_pointed_out(tmp_path, one, other, version, is_said):
    save_run(tmp_path, 1, repeats(*one))
    save_run(tmp_path, 2, repeats(*other), images={"serve": image(vllm=version)})
    page, markdown = tmp_path / "a.html", tmp_path / "a.md"
    text = imagebuilder("report", tmp_path, "--html", page, "--markdown", markdown).stdout
    assert {"yet they disagree" in each for each in (text, page.read_text(), markdown.read_text())} == {is_said}


def test_a_throttled_gpu_is_named_beside_the_run_that_it_slowed(tmp_path):
    for day, speed, gpu in (
        (1, 1, GpuLoad(id="0", clock_mhz=1980, throttled={})),
        (2, 0.7, GpuLoad(id="0", clock_mhz=1200, throttled={"thermal": 0.6})),
    ):
        save_run(tmp_path, day, repeats(speed, load=[NodeLoad(host="n1", seconds=60, gpus=[gpu])]))
    text = imagebuilder("report", tmp_path).stdout
    assert "GPU at 1200 MHz, throttled 60% of the time, against GPU at 1980 MHz" in text
    assert "#2 c10 may have been slowed: on n1, GPU 0 was throttled (thermal)" in text
    assert "#1 c10 may" not in text
    rows = csv.DictReader(io.StringIO(imagebuilder("report", tmp_path, "--csv", "-").stdout))
    assert [row["load.gpu_clock_mhz"] for row in rows] == ["1980", "1200"]


def test_only_a_percentile_of_few_requests_is_starred(tmp_path):
    save_run(tmp_path, 1, [serving_cell(29), serving_cell(30)])
    few, enough = imagebuilder("report", tmp_path).stdout.splitlines()[4:6]
    assert ("*" in few, "*" in enough) == (True, False)


def test_the_page_follows_a_figure_over_the_nights_and_names_what_moved(tmp_path):
    for day, version, speed in ((1, "1.0", 1), (2, "1.0", 1.01), (3, "1.1", 0.909)):
        save_run(tmp_path, day, repeats(speed), images={"serve": image(vllm=version, mori="2")})
    # The old side of the third night's comparison, and one run of its bisection.
    again = {"serve": image(vllm="1.0", mori="2")}
    save_run(tmp_path, 3, repeats(1), images=again, run_id="old-side")
    save_run(tmp_path, 3, repeats(2), images={"serve": image(vllm="1.05")}, run_id="measure-1/probe")
    page = page_of(tmp_path)
    [nights] = having(page, "nights")
    assert [[cell.text or "" for cell in row] for row in nights.find(".//tbody")] == [
        ["3", "2026-01-03", "-10.0% (?)", "component vllm: 1.0 -> 1.1"],
        ["2", "2026-01-02", "+1.0% (?)", "nothing"],
        ["1", "2026-01-01", "", ""],
    ]
    assert [dot.get("class") for dot in nights.iter("circle")] == ["point", "point hollow", "point"]


def test_a_legend_names_what_differed(tmp_path):
    for day, version in ((1, "1.0"), (2, "1.1"), (3, "1.1")):
        save_run(tmp_path, day, repeats(1), images={"serve": image(vllm=version, mori="2")})
    assert [item.find("span").text for item in having(page_of(tmp_path), "legend")[0]] == [
        "bench · vllm 1.1 2026-01-03 02:00",
        "bench · vllm 1.1 2026-01-02 02:00",
        "bench · vllm 1.0",
    ]
