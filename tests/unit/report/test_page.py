import json
import re
from html.parser import HTMLParser
from pathlib import Path
from xml.etree.ElementTree import TreeBuilder

import pytest

from tests.support.cli import imagebuilder
from tests.support.results import needle_cell, save_run, serving_cell

HOSTILE = "\"'></title></style></svg><script>x</script><img src=x onerror=x>&lt;"


class Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.builder = TreeBuilder()

    def handle_starttag(self, tag, attrs):
        self.builder.start(tag, dict(attrs))
        if tag == "meta":
            self.builder.end(tag)

    def handle_endtag(self, tag):
        assert self.builder.end(tag).tag == tag

    def handle_data(self, data):
        self.builder.data(data)


def page_of(folder):
    parser = Parser()
    parser.feed(imagebuilder("report", folder, "--html", "-").stdout)
    return parser.builder.close()


def having(root, name):
    return [element for element in root.iter() if name in element.get("class", "").split()]


def place(point):
    return tuple(map(float, re.findall(r"[\d.]+", point.get("transform"))))


def test_every_text_of_a_result_stays_text(tmp_path):
    fixed = ("status", "outcome", "evidence", "commit_evidence")

    def poisoned(value, key=""):
        if isinstance(value, dict):
            free = key in ("labels", "images", "values", "logs")
            return {name + HOSTILE * free: poisoned(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [poisoned(item) for item in value]
        return value + HOSTILE if isinstance(value, str) and key not in fixed else value

    result = json.loads((Path(__file__).parent / "data/format-1.json").read_text())
    pages = []
    for name, data in (("plain", result), ("hostile", poisoned(result))):
        save_run(tmp_path / name, 1, []).write_text(json.dumps(data))
        save_run(tmp_path / name, 2, [serving_cell(1)], recipe="other")
        pages.append(page_of(tmp_path / name))
    plain, hostile = ({(element.tag, *element.attrib) for element in page.iter()} for page in pages)
    assert hostile == plain
    assert pages[1].find(".//h1").text == f"made-up{HOSTILE}, other"
    assert not {word for shape in plain for word in shape} & {"script", "link", "src", "href"}
    assert not re.search(r"url\(|@import", pages[1].find(".//style").text)


def test_points_lie_where_the_axes_say(tmp_path):
    cells = [serving_cell(load, arm="a") for load in (40, 10)] + [serving_cell(90, arm="a", status="failed")]
    save_run(tmp_path, 1, cells)
    chart = having(page_of(tmp_path), "chart")[1]
    assert chart.get("aria-label") == "Output tokens/s per GPU against Median tokens/s per user"
    across = {text.text: float(text.get("x")) for text in having(chart, "middle")}
    up = {text.text: float(text.get("y")) - 4 for text in having(chart, "end")}
    [curve] = having(chart, "curve")
    low, high, failed = curve.findall("g")
    assert place(high) == (across["20"], up["100"])
    assert place(low) == pytest.approx(((across["40"] + across["60"]) / 2, (up["50"] + up["75"]) / 2), abs=0.1)
    assert having(failed, "cross")
    assert len(curve.find("polyline").get("points").split()) == 2


def test_unlike_workloads_get_plots_of_their_own(tmp_path):
    save_run(tmp_path, 1, [serving_cell(1), serving_cell(2, client="aiperf", about={}, gpus=0)], verified=False)
    plots = having(page_of(tmp_path), "workload")
    assert [plot.find("h3").text for plot in plots] == [
        "acme/model · 8192 in, 1024 out · vllm-bench",
        "acme/model · aiperf",
    ]
    assert ["per GPU" in having(plot, "chart")[0].get("aria-label") for plot in plots] == [True, False]
    assert all(having(plot, "hollow") and having(plot, "unverified") for plot in plots)


def test_with_many_runs_each_recipes_newest_stands_out(tmp_path):
    save_run(tmp_path, 1, [serving_cell(1, speed=1e-3)], recipe="rare")
    for day in range(2, 22):
        save_run(tmp_path, day, [serving_cell(1), serving_cell(8)])
    page = page_of(tmp_path)
    coloured, grey = having(page, "legend")
    assert [item.find("span").text for item in coloured][:3] == [
        "bench · 2026-01-21 02:00",
        "rare",
        "bench · 2026-01-20 02:00",
    ]
    assert (len(coloured), len(grey)) == (8, 13)
    chart = having(page, "chart")[0]
    assert len(having(chart, "load")) - len(having(chart, "hidden")) <= 3
    assert "(log scale)" in "".join(chart.itertext())


def test_the_needle_grid(tmp_path):
    probes = [(50_000, 0.1, 1, "found"), (50_000, 0.9, 1, "missed"), (280_000, 0.1, 1, "error")]
    save_run(tmp_path, 1, [needle_cell(probes + [(512, 0.5, 2, "found")] * 2)])
    grids = having(page_of(tmp_path), "needles")
    assert [[[cell.text for cell in row] for row in grid.findall("tr")] for grid in grids] == [
        [["depth \\ tokens", "50K", "280K"], ["10%", "✓ 1/1", "! 1 error"], ["90%", "✗ 0/1", "–"]],
        [["depth \\ tokens", "512"], ["50%", "✓ 2/2"]],
    ]
