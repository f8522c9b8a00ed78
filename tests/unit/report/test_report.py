"""`imagebuilder report`: the terminal, JSON and CSV."""

import csv
import io

import pytest

from imagebuilder.common.digests import digest_of
from imagebuilder.model.result import CellResult, Host, HostFile, Metrics, Taint
from imagebuilder.report.markdown import markdown_text
from tests.support.cli import imagebuilder
from tests.support.results import image, needle_cell, save_run, serving_cell

TAINT = Taint(target="serve", path="/lib/vllm/x.py", change="changed", component="vllm")


def differences(folder):
    comparison = imagebuilder("report", folder, "--json").json["comparison"]
    table = {each["name"]: {v["value"]: v["where"] for v in each["variants"]} for each in comparison["differences"]}
    return comparison["summary"], table


def test_the_table_of_a_projects_results(tmp_path):
    (tmp_path / "locks").mkdir()
    old, new = image(vllm="1.0", mori="1.2"), image(vllm="1.1", mori="1.2")
    path = save_run(tmp_path / "results", 1, [serving_cell(10)], images={"serve": old})
    save_run(tmp_path / "results", 2, [serving_cell(10, speed=2)], images={"serve": new})
    (path.parent / "c10").mkdir()
    (path.parent / "c10/result.json").write_text('{"the benchmark\'s own": 1}')
    tables, _, unknown = imagebuilder("report", cwd=tmp_path).stdout.partition("Not recorded in #1-2, and so unknown")
    assert "inputs" in unknown
    assert tables == (
        "RUN  RECIPE  ID               STATUS  IMAGES\n"
        f"#1   bench   20260101-020000  passed  serve {old.image_id[7:19]}\n"
        f"#2   bench   20260102-020000  passed  serve {new.image_id[7:19]}\n"
        "\n"
        "RUN  CELL  STATUS  CONC       OK  OUT TOK/S  OUT/GPU  TOTAL/GPU  TTFT MS  TTFT P99  TPOT MS  E2E MS\n"
        "#1   c10   passed    10  100/100        500     62.5        562      600    1,800*     20.0  21,060\n"
        "#2   c10   passed    10  100/100      1,000      125      1,125      300      900*     10.0  10,530\n"
        "* A 99th percentile of fewer than 299 requests may be far too low.\n"
        "\n"
        "Components that differ: vllm. Nothing else differed among what can be compared.\n"
        "WHAT  WAS  IN\n"
        "vllm  1.0  #1\n"
        "      1.1  #2\n"
    )


def test_doubtful_results_are_marked_everywhere(tmp_path):
    judged_bad = serving_cell(1)
    judged_bad.metrics.problems = ["3 of 10 requests failed"]
    save_run(tmp_path, 1, [serving_cell(1)], verified=False)
    save_run(tmp_path, 2, [serving_cell(1)], images={"serve": image(verified=False)})
    save_run(tmp_path, 3, [serving_cell(1, tainted=[TAINT])])
    save_run(tmp_path, 4, [serving_cell(1)], tainted=True)
    save_run(tmp_path, 5, [judged_bad])
    save_run(tmp_path, 6, [CellResult(name="c1", status="running")], status="running")
    save_run(tmp_path, 7, [], status="failed", error="the GPU is gfx942")
    marks = ["unverified", "unverified", "tainted", "tainted", "failed", "unfinished", "failed"]
    text = imagebuilder("report", tmp_path, "--csv", tmp_path / "a.csv", "--html", tmp_path / "a.html").stdout
    for block in text.split("\n\n")[:2]:
        assert all(mark.upper() in line for mark, line in zip(marks, block.splitlines()[1:8], strict=True))
    assert "passed" not in text
    assert "#3 c1: tainted: /lib/vllm/x.py (vllm) was changed in serve\n#5 c1: 3 of 10 requests failed\n" in text
    assert "#7: the GPU is gfx942" in text
    assert [run["marks"] for run in imagebuilder("report", tmp_path, "--json").json["runs"]] == [[m] for m in marks]
    rows = csv.DictReader(io.StringIO((tmp_path / "a.csv").read_text()))
    assert [(row["status"], row["verified"], row["tainted"]) for row in rows] == [
        *[("passed", "false", "false")] * 2,
        *[("passed", "true", "true")] * 2,
        *[(status, "true", "false") for status in marks[4:]],
    ]
    page = (tmp_path / "a.html").read_text()
    assert "0 of 7 cells passed" in page
    assert 'class="badge passed"' not in page


def test_one_version_of_other_commits_or_bytes_differs(tmp_path):
    first, second = digest_of(b"1"), digest_of(b"2")
    for day, (commit, sha256) in enumerate([("a", first)] * 3 + [("b", second)], 1):
        parts = {"vllm": {"version": "1.0", "commit": commit * 40}, "lmcache": {"version": "0.5", "sha256": sha256}}
        extra = {"mori": "1.2"} if day == 2 else {}
        save_run(tmp_path, day, [serving_cell(1)], images={"serve": image(aiter="0.1", **parts, **extra)})
    assert differences(tmp_path) == (
        "Components that differ: lmcache, mori, vllm. Nothing else differed among what can be compared.",
        {
            "lmcache": {f"0.5 [{first[7:19]}]": "#1-3", f"0.5 [{second[7:19]}]": "#4"},
            "mori": {"absent": "#1, #3-4", "1.2": "#2"},
            "vllm": {"1.0 @aaaaaaaaaaaa": "#1-3", "1.0 @bbbbbbbbbbbb": "#4"},
        },
    )


def test_a_component_that_is_no_python_package_shows_its_locked_version(tmp_path):
    for day, extra in ((1, {}), (2, {"vllm.bytecode": {"kind": "bytecode"}})):
        parts = image(llama={"locked_version": f"922{day}"}, **extra)
        save_run(tmp_path, day, [serving_cell(1)], images={"serve": parts})
    assert differences(tmp_path)[1] == {"llama": {"9221": "#1", "9222": "#2"}}


def test_the_arms_of_one_run_are_compared(tmp_path):
    cells = [serving_cell(1, arm=arm, targets=[arm]) for arm in ("old", "new")]
    save_run(tmp_path, 1, cells, images={"old": image(vllm="1.0"), "new": image(vllm="1.1")})
    assert differences(tmp_path)[1] == {"vllm": {"1.0": "#1 (old)", "1.1": "#1 (new)"}}


def test_equal_components_are_not_called_the_same_image(tmp_path):
    rebuilt = image(vllm="1.0")
    rebuilt.image_id = digest_of(b"another base")
    for day, driver in ((1, "6.1"), (2, "6.2")):
        library = HostFile(path="/usr/lib/libmlx5.so.1", sha256=digest_of(driver.encode()))
        save_run(tmp_path, day, [serving_cell(1)], hosts=[Host(name="n", driver=driver)], host_libraries=[library])
    summary, table = differences(tmp_path)
    assert summary == "All of these results come from the same images. The runs differ in: host libraries, nodes."
    assert sorted(table) == ["driver", "libmlx5.so.1"]
    save_run(tmp_path, 3, [serving_cell(1)], images={"serve": rebuilt})
    assert differences(tmp_path)[0].startswith("The images differ, but not in a component's")
    save_run(tmp_path, 4, [serving_cell(1)], images={"serve": image(verified=False)})
    assert differences(tmp_path)[0].startswith("The images differ, and not all were verified")
    assert "Not recorded in #4, and so unknown: components" in imagebuilder("report", tmp_path).stdout


def test_choosing_runs(tmp_path):
    paths = [save_run(tmp_path, day, [serving_cell(1)], recipe) for day in (1, 2, 3) for recipe in ("b", "a é")]
    runs = imagebuilder("report", tmp_path, paths[-1], "--last", "2", "--json").json["runs"]
    assert [run["path"] for run in runs] == [str(paths[index]) for index in (3, 5, 2, 4)]
    (tmp_path / "empty").mkdir()
    assert "no result.json in or below" in imagebuilder("report", tmp_path, tmp_path / "empty", expect=2).stderr


def test_needles_and_a_commands_own_numbers(tmp_path):
    needles = needle_cell([(9, 0.5, 4, outcome) for outcome in ("found", "found", "missed", "error")])
    own = CellResult(name="own", status="passed", metrics=Metrics(format="json", values={"score": 0.51234, "n": 12000}))
    save_run(tmp_path, 1, [needles, own])
    text = imagebuilder("report", tmp_path).stdout
    assert "2/3, 1 error" in text
    assert "score=0.512 n=12000" in text


def test_text_stays_text_in_the_csv_and_the_terminal(tmp_path):
    texts = ["=1+1", "+1", "-x", "@SUM(A1)", "\t=1", " =1", "＝1"]
    values = Metrics(format="json", values={"=key": -2.5})
    cells = [CellResult(name=text, labels={"arm": text}, error=f"{text}\r\x1b[2J\0", metrics=values) for text in texts]
    save_run(tmp_path, 1, [*cells, serving_cell(3, error='a;=1,"b"\n=2')])
    output = imagebuilder("report", tmp_path, "--csv", "-").stdout
    *rows, last = csv.DictReader(io.StringIO(output))
    assert [(row["cell"], row["labels.arm"], row["error"][0]) for row in rows] == [
        (f"'{t}", f"'{t}", "'") for t in texts
    ]
    assert {row["values.=key"] for row in rows} == {"-2.5"}
    assert '"a;=1,""b""\\n=2"' in output
    assert (float(last["output_tokens_per_s"]), last["components.serve.vllm"]) == (3000 / 13, "1.0")
    assert not set("\x1b\0") & set(output + imagebuilder("report", tmp_path).stdout)


@pytest.mark.parametrize("options", [["--csv", "{result}"], ["--csv", "x", "--html", "x"], ["--csv", "-", "--json"]])
def test_an_output_overwrites_no_result_and_no_other_output(tmp_path, options):
    path = save_run(tmp_path, 1, [serving_cell(1)])
    before = path.read_bytes()
    outcome = imagebuilder("report", ".", *(word.format(result=path) for word in options), cwd=tmp_path, expect=2)
    assert (outcome.stdout, path.read_bytes()) == ("", before)


def test_markdown_names_no_user_and_no_issue_of_github():
    assert markdown_text("@team, run #1, a@b") == "@&#8203;team, run #&#8203;1, a@b"
