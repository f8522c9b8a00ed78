"""What `report` says differed between runs, and what it does not."""

import copy
import csv
import io
import shutil
from pathlib import Path

import msgspec
import pytest

from imagebuilder.common.digests import digest_of
from imagebuilder.model import plan
from imagebuilder.model.experiment import differences
from imagebuilder.model.lock import ProjectFile
from imagebuilder.model.result import CacheUse, CellResult, Host, InputFile, InputRecord, OutsideCode, Result, Unplanned
from imagebuilder.model.result_file import write_result
from imagebuilder.report.differences import compare
from imagebuilder.report.rows import rows_of
from imagebuilder.report.runs import Run
from tests.support.cli import imagebuilder
from tests.support.results import image

ONE, TWO = digest_of(b"1"), digest_of(b"2")
SAME = "All of these results come from the same images. Nothing else differed."


def recorded(argv=("serve", "--tp", "8", "--eager"), env=None, cells=(1, 2), weights=ONE, secrets=(), **parts):
    """A result that has recorded everything."""
    variables = {name: plan.Variable(value, "recipe") for name, value in (env or {}).items()}
    shared = {"target": "serve", "env": variables, "secrets": list(secrets)}
    mounts = [plan.Mount("/weights", "/model")]
    scripts = [plan.Script("/project/c.py", "/imagebuilder/project/c.py", ONE)]
    server = plan.Process(name="server", argv=list(argv), mounts=mounts, scripts=scripts, **shared)
    planned = []
    for n in cells:
        client = plan.Process(name="benchmark", argv=["client", "--n", str(n)], **shared)
        planned.append(plan.Cell(name=f"n-{n}", labels=plan.Labels(), benchmark=client))
    deployment = plan.Deployment(name="n-1", services=[server], cells=planned)
    results = [CellResult.planned(deployment, cell) for cell in planned]
    for cell in results:
        cell.inputs = {"/model": weights}
        cell.outside_code = [OutsideCode(process="server", kind="library", path="/tmp/a/k.so", sha256=ONE)]
        cell.caches = [CacheUse(path="/jit", role="serve", host="a", found=ONE)]
        cell.site = {}
        cell.unplanned = {}
    files = [InputFile("config.json", 1, ONE), InputFile("shard-2", 1, weights)]
    record = image(**(parts or {"vllm": "1.0"}))
    record.base, record.platform = ONE, "linux/amd64"
    return Result(
        recipe="r",
        run_id="1",
        tool_version="1",
        executor="docker",
        images={"serve": record},
        hosts=[Host(name="a", runtime="docker 1")],
        inputs={weights: InputRecord(kind="weights", digest=weights, source="/weights", files=files)},
        cells=results,
        expanded_recipe=msgspec.to_builtins(plan.Plan(recipe="r", target="serve", images={}, deployments=[deployment])),
    )


def compared(*results):
    return compare(rows_of(Run(number, 0, Path(), result) for number, result in enumerate(results, 1)))


def table(*results):
    found = compared(*results).differences
    return {f"{each.kind.value} {each.name}": {v.value: v.where for v in each.variants} for each in found}


def server_of(result):
    return result.expanded_recipe["deployments"][0]["services"][0]


def test_what_differs_in_every_run_is_no_difference():
    other = recorded()
    other.run_id, other.job_id, other.started = "2", "77", "later"
    other.inputs[ONE].source = server_of(other)["mounts"][0]["source"] = "/elsewhere"
    server_of(other)["scripts"][0]["source"] = "/another/project/c.py"
    other.expanded_recipe["deployments"][0]["ports"] = {"http": {"nodes": [0], "number": 9}}
    other.cells[0].outside_code[0].path = "/tmp/b/k.so"
    comparison = compared(recorded(), other)
    assert (comparison.summary, comparison.differences, comparison.notes) == (SAME, [], [])


def test_flags_and_variables_are_named_one_by_one():
    assert table(recorded(), recorded(("serve", "--tp=4"), {"BOOST": "2"})) == {
        "flag --eager": {"(given)": "#1", "absent": "#2"},
        "flag --tp": {"8": "#1", "4": "#2"},
        "variable BOOST": {"absent": "#1", "2": "#2"},
    }
    assert list(table(recorded(), recorded(("serve", "--eager", "--tp", "8")))) == ["flag order"]
    scripts = [recorded(("sh", "-c", f"{'a' * 200} {word} {'z' * 200}")) for word in ("fast", "slow")]
    assert [" fast " in value and len(value) < 60 for value in table(*scripts)["flag -c"]] == [True, False]


def test_a_process_that_one_run_lacks_is_one_difference():
    other = recorded()
    services = other.expanded_recipe["deployments"][0]["services"]
    services += [services[0] | {"name": name} for name in ("second", "third")]
    [difference] = compared(recorded(), other).differences
    assert (difference.kind, difference.processes) == ("process", ["second", "third"])
    assert list(map(str, differences(recorded(), other))) == ["process: absent -> present in second, third"]


def test_a_sweep_is_no_difference_and_runs_need_no_cell_in_common():
    assert table(recorded(), recorded(cells=(1, 2, 3))) == {"cell n-3": {"present": "#2", "absent": "#1"}}
    assert "input /model" in table(recorded(), recorded(cells=(3, 4), weights=TWO))


def test_caches_outside_code_nodes_and_the_site():
    other = recorded()
    other.hosts = [Host(name="b", runtime="enroot 4")]
    other.cells[0].outside_code[0].sha256 = TWO
    other.cells[1].caches = [CacheUse(path="/jit", role="serve", host="b", found=TWO, found_files=3)]
    other.cells[1].site = {"privileged": True}
    found = table(recorded(), other)
    assert list(found) == ["site privileged", "outside code server", "cache serve /jit", "host name", "host runtime"]
    assert found["cache serve /jit"] == {"cold": "#1 (n-2)", f"warm, 3 files {TWO[7:19]}": "#2 (n-2)"}


def test_what_a_cluster_added_is_a_difference():
    other = recorded()
    other.cells[0].unplanned = {"server": Unplanned(variables={"NCCL_IB_SL": "3"})}
    found = table(recorded(), other)
    assert found == {"run cell unplanned server variables NCCL_IB_SL": {"absent": "#1 (n-1)", "3": "#2 (n-1)"}}


def test_servers_that_another_cell_has_used_differ_from_fresh_ones():
    shared, fresh = recorded(), recorded()
    for cell, own in zip(shared.cells, fresh.cells, strict=True):
        cell.logs["server"], own.logs["server"] = "n-1/server.log", f"{own.name}/server.log"
    assert table(shared, fresh) == {"run earlier cells on the same servers": {"1": "#1 (n-2)", "0": "#2 (n-2)"}}


def test_each_component_is_blamed_for_its_own_change():
    def parts(patches, version, installed=ONE):
        return recorded(
            vllm={"version": "1.0", "commit": "a" * 40, "patches": patches},
            mori=version,
            aiter={"version": "1", "installed": installed, "artefact_key": digest_of(version.encode())},
        )

    patch = ProjectFile(path="patches/fast.patch", sha256=ONE)
    comparison = compared(parts([], "1"), parts([patch], "2"))
    assert comparison.summary.startswith("Components that differ: mori, vllm.")
    assert [(each.name, each.files) for each in comparison.differences] == [("mori", []), ("vllm", ["fast.patch"])]
    assert "patches vllm" not in table(parts(None, "1"), parts([patch], "2"))
    assert "build aiter" in table(parts([], "1"), parts([], "1", TWO))
    rebased = parts([], "2")
    rebased.images["serve"].base = TWO
    assert list(table(parts([], "1"), rebased)) == ["component mori", "image base"]


def test_secrets_and_what_format_1_lacks_are_never_the_same(tmp_path):
    secret = recorded(env={"PROXY": "https://***@proxy"}, secrets=["HF_TOKEN"])
    comparison = compared(secret, copy.deepcopy(secret))
    assert comparison.notes == ["The values of secrets are not recorded, and cannot be compared: HF_TOKEN, PROXY."]
    assert comparison.summary != SAME
    unfollowed = recorded()
    unfollowed.cells[0].inputs["/model"] = "unknown"
    notes = compared(unfollowed, copy.deepcopy(unfollowed)).notes
    assert notes == ["Not recorded in #1-2, and so unknown: input /model."]
    for name in "ab":
        (tmp_path / name).mkdir()
        shutil.copy(Path(__file__).parent / "data/format-1.json", tmp_path / name / "result.json")
    last = imagebuilder("report", tmp_path).stdout.splitlines()[-1]
    assert all(word in last for word in ("Not recorded in #1-2", "patches", "inputs", "outside", "caches"))


def places_in_the_plan(data):
    """Every table of a plan, at any depth."""
    if isinstance(data, dict):
        yield data
        data = [item for key, item in data.items() if key not in ("env", "images")]
    if isinstance(data, list):
        for item in data:
            yield from places_in_the_plan(item)


def test_a_field_that_is_added_to_the_plan_is_compared():
    count = len(list(places_in_the_plan(recorded().expanded_recipe)))
    assert count == 11
    for index in range(count):
        other = recorded()
        list(places_in_the_plan(other.expanded_recipe))[index]["novel"] = 1
        assert [name for name in table(recorded(), other) if name.endswith("novel")], index


@pytest.mark.parametrize(
    "place",
    [
        lambda result: ([result], 0),
        lambda result: (result.cells, 0),
        lambda result: (result.hosts, 0),
        lambda result: (result.images, "serve"),
        lambda result: (result.images["serve"].components, 0),
        lambda result: (result.inputs, ONE),
        lambda result: (result.cells[0].caches, 0),
        lambda result: (result.cells[0].outside_code, 0),
    ],
)
def test_a_field_that_is_added_to_the_result_is_compared(place):
    def with_field(value):
        result = recorded()
        holder, key = place(result)
        old = holder[key]
        grown = msgspec.defstruct("Grown", [("novel", int, value)], bases=(type(old),), kw_only=True)
        holder[key] = grown(**msgspec.structs.asdict(old))
        return holder[key] if old is result else result

    assert not table(with_field(1), with_field(1))
    assert table(with_field(1), with_field(2))
    assert differences(with_field(1), with_field(2))


def test_every_format_names_the_files_and_keeps_text_as_text(tmp_path):
    second = recorded(env={"BOOST": "<b>|2"}, weights=TWO)
    second.run_id = "2"
    write_result(tmp_path / "a/result.json", recorded())
    write_result(tmp_path / "b/result.json", second)
    files = {kind: tmp_path / f"report.{kind}" for kind in ("html", "markdown", "csv")}
    terminal = imagebuilder("report", tmp_path, *(f"--{kind}={file}" for kind, file in files.items())).stdout
    page, markdown, rows = (file.read_text() for file in files.values())
    for text in (terminal, page, markdown):
        assert "The runs differ in: inputs, variables." in text
        assert "differs in shard-2" in text and "differs in config.json" not in text
        assert "variable BOOST (benchmark, server)" in text
    assert "&lt;b&gt;|2" in page and r"\<b\>\|2" in markdown
    assert [row["inputs./model"] for row in csv.DictReader(io.StringIO(rows))] == [ONE, ONE, TWO, TWO]


def test_a_file_that_the_runs_update_in_place_may_have_differed():
    results = [recorded(), recorded()]
    results[1].cells[0].rewritten = ["/state/cache.db"]
    comparison = compared(*results)
    assert comparison.summary != SAME
    assert comparison.notes == ["Not recorded in #2, and so unknown: input /state/cache.db."]


def test_a_short_script_that_only_one_run_was_seen_to_start_is_no_difference():
    seen, missed = recorded(), recorded()
    started = OutsideCode(process="benchmark", kind="program", path="/model/start.sh", sha256=TWO)
    seen.cells[0].outside_code.append(started)
    assert table(seen, missed) == {}
    started.path = "/models/start.sh"
    assert list(table(seen, missed)) == ["outside code benchmark"]
