"""`compare` under Docker."""

import json
import signal

import pytest

import imagebuilder
from tests.support import planted
from tests.support.bench import SITE_PACKAGES, server
from tests.support.engine import docker
from tests.support.planted import compare, plant, turns_taken
from tests.support.slurm import wait_for

TAINT = f"open('{SITE_PACKAGES}/alpha/__init__.py', 'a').write('#')"


@pytest.fixture
def in_process(bench, monkeypatch):
    monkeypatch.setenv("IMAGEBUILDER_CACHE", str(bench.env["IMAGEBUILDER_CACHE"]))
    monkeypatch.delenv("IMAGEBUILDER_SITE", raising=False)
    monkeypatch.chdir(bench.root)


def test_a_slowdown_is_caught_in_six_runs_of_images_that_it_had_to_build(bench):
    plant(bench, compare=[planted.SPEED, {"metric": "wait", "better": "lower", "margin": 0.5}], repeats=50)
    latest = docker("inspect", "--format", "{{.Id}}", f"{bench.target}:latest")
    said = compare(bench, "slow", "--markdown", "pr.md", expect=1)
    assert said.stdout.splitlines()[-1] == "regressed: speed in default is 10.0% worse"
    assert [turn["side"] for turn in planted.turns(bench)] == [0, 1, 1, 0, 0, 1]
    assert docker("inspect", "--format", "{{.Id}}", f"{bench.target}:latest") == latest

    page = (bench.root / "pr.md").read_text()
    assert "| default | speed | 100 | 90 | -10.0% |" in page and "| default | wait | 10 | 11.11 | +11.1% |" in page
    assert "alpha: 1.0 -\\> 2.0" in page and str(bench.root) not in page
    new = planted.run_of(bench, "new")
    assert [cell["name"] for cell in new["cells"]] == ["default", "default@2", "default@3"]
    assert (new["status"], new["verified"]) == ("passed", True)
    assert "default" in bench("report", planted.folder(bench)).stdout


def test_the_server_and_the_reads_of_each_side_count_as_its_own(bench):
    (bench.root / "data").mkdir()
    (bench.root / "data/prompts").write_text("hello")
    # A file that stays open counts as read only if a process of the job has it.
    reader = server("http", "ok", mounts=[{"source": "data", "destination": "/data"}])
    reader["command"][2] = f"prompts = open('/data/prompts')\n{reader['command'][2]}"
    plant(bench, ports=["http"], services={"server": reader})
    compare(bench, "new")
    for side in ("old", "new"):
        run = planted.run_of(bench, side)
        read = run["inputs"][run["cells"][0]["inputs"]["/data"]]
        assert [file[0] for file in read["files"]] == ["prompts"]


def test_a_percentile_of_too_few_requests_says_so(bench):
    client = "figures = dict(completed=20, failed=0, request_throughput=2, p99_ttft_ms=50, p75_ttft_ms=40)"
    plant(bench, client, compare={"metric": ["p99_ttft_ms", "p75_ttft_ms"]})
    notes = [note for note in compare(bench, "new", "--json").json["notes"] if "requests" in note]
    assert notes == ["p99_ttft_ms comes from as few as 20 requests, and needs 299 to see the tail"]


def test_runs_that_were_tainted_or_compiled_are_no_samples(bench):
    # Either would hide the slowdown, or fake one.
    spoil = f"if turn == 1: figures['speed'] = 5; {TAINT}\nif turn == 3: figures['speed'] = 900; open('/jit/k', 'w')"
    plant(bench, spoil, benchmark={"caches": ["/jit"]})
    bench.site(**{"jit-cache": "jit"})
    result = bench("compare", "bench", "--old", "old.lock", "--json").json
    [finding] = result["findings"]
    assert (result["verdict"], finding["old"], finding["new"]) == ("passed", [100] * 3, [101] * 3)
    tainted, compiled = [note for note in result["notes"] if "no sample" in note]
    assert "new run 1" in tainted and "alpha/__init__.py" in tainted
    assert "old run 2" in compiled and "compiled" in compiled


def test_an_image_that_fails_once_or_gives_no_samples_is_neither_passed_nor_slower(bench):
    plant(bench, "assert turn != 2")
    result = compare(bench, "new", "--json", expect=3).json
    assert (result["verdict"], result["failed_side"], turns_taken(bench)) == ("unmeasured", "new", 3)

    plant(bench, f"if alpha.SPEED == 100: {TAINT}")
    said = compare(bench, "new", expect=3)
    assert "in the old image, 3 runs of default in a row were no samples" in said.stderr
    assert said.stdout.splitlines()[-1].startswith("unmeasured")


def test_undecided_says_what_it_would_take_and_goes_on_from_there(bench):
    plant(bench, "figures['speed'] *= [1, 1.02, 0.98, 1.01, 1, 0.985][turn] if turn < 6 else 1")
    said = compare(bench, "new", "--max-runs", "6", expect=3)
    last = said.stdout.splitlines()[-1]
    assert last.startswith("undecided: at this noise it would take about") and "error" not in said.stderr
    more = last.partition("--max-runs ")[2].split()[0]
    [finding] = compare(bench, "new", "--max-runs", more, "--json").json["findings"]
    assert 6 < len(finding["old"] + finding["new"]) == turns_taken(bench) <= int(more)


def test_noise_is_remembered_and_distrusted_when_the_runs_disagree(bench, in_process):
    plant(bench, "if turn >= 12: figures['speed'] *= [1, 1.2, 0.8, 0.85, 1.15, 1][turn - 12]")
    results = [imagebuilder.compare_locks("bench", old="old.lock", max_runs=6) for _ in range(3)]
    outcomes = [(result.verdict, result.ok, result.findings[0].history) for result in results]
    assert outcomes == [("passed", True, "none"), ("passed", True, "used"), ("undecided", False, "distrusted")]


def test_it_resumes_after_a_kill_and_leaves_no_earlier_verdict_meanwhile(bench):
    plant(bench, "if turn == 3: time.sleep(600)")
    (bench.root / "pr.md").write_text("passed")
    launcher = planted.launch(bench, "slow", "--markdown", "pr.md")
    wait_for(lambda: turns_taken(bench) == 4, "the fourth run")
    assert "still running" in compare(bench, "slow", expect=3).stderr
    launcher.send_signal(signal.SIGKILL)
    launcher.wait()
    assert "unmeasured" in (bench.root / "pr.md").read_text()

    assert "after 3 runs" in compare(bench, "slow", expect=1).stderr
    assert [turn["sitting"] for turn in planted.turns(bench)] == [1, 1, 1, 2, 2, 2, 2]
    assert planted.run_of(bench, "old")["status"] == "passed"


def test_a_cell_that_has_passed_rests_while_the_other_goes_on(bench):
    noisy = "if '${{ load }}' == '2': figures['speed'] *= 1 + turn % 3 / 5"
    plant(bench, noisy, sweep={"load": [1, 2]})
    findings = compare(bench, "new", "--max-runs", "8", "--json", expect=3).json["findings"]
    assert [(each["cell"], each["verdict"], len(each["new"])) for each in findings] == [
        ("load-1", "passed", 3),
        ("load-2", "undecided", 4),
    ]


def test_bad_input_is_refused_before_the_runs_are_spent(bench):
    plant(bench, compare={"metric": "sped", "better": "higher"})
    assert "did you mean 'speed'" in compare(bench, "new", expect=2).stderr
    assert "cannot read missing.lock" in compare(bench, "missing", expect=2).stderr
    assert "from 6 to" in compare(bench, "new", "--max-runs", "2", expect=2).stderr
    assert "nowhere" in compare(bench, "new", "--markdown", "nowhere/pr.md", expect=3).stderr
    plant(bench, compare=None)
    assert "does not say what to compare" in compare(bench, "new", "--json", expect=2).json["error"]
    assert turns_taken(bench) == 1


def test_bisect_takes_no_sample_from_a_tainted_run(bench):
    plant(bench, f"if turn == 1: figures['speed'] = 500; {TAINT}")
    locks = ["--good", "old.lock", "--bad", "slow.lock"]
    steps = bench("bisect", bench.target, *locks, "--recipe", "bench", "--json").json["steps"]
    assert {(step["tried"], step["reason"]) for step in steps} == {
        ("the good lock", "speed in default: 100"),
        ("the bad lock", "speed in default: 90"),
    }
    assert turns_taken(bench) == len(steps) + 1


def test_repeats_are_resumed_without_being_named_and_repeated_by_rerun(bench):
    plant(bench, "assert turn != 1")
    bench.run("--repeats", "3", expect=1)
    bench.run("--resume")
    cells = bench.result()["cells"]
    assert [(cell["name"], cell["repeat"]) for cell in cells] == [("default", 1), ("default@2", 2), ("default@3", 3)]
    assert turns_taken(bench) == 4
    [first] = bench.folders()
    again = json.loads(bench("rerun", first, "--json").stdout)
    assert ([cell["status"] for cell in again["cells"]], again["origin"]["departures"]) == (["passed"] * 3, [])


SWEEP = """
for load in [1, 8, 64][: {count}]:
    summary = dict(completed=20, failed=0, request_throughput=2, max_concurrency=load)
    json.dump(summary, open(f"/results/{{load}}.json", "w"))
"""


def test_an_image_that_now_and_then_leaves_out_a_measurement_does_not_pass(bench):
    plant(bench, SWEEP.format(count="2 if turn == 2 else 3"), compare="request_throughput")
    result = compare(bench, "new", "--json", expect=3).json
    assert (result["verdict"], turns_taken(bench)) == ("unmeasured", 3)
    assert "only some runs report request_throughput in default (concurrency 64)" in result["error"]


def test_it_says_so_if_both_sides_are_one_image(bench):
    plant(bench)
    said = bench("compare", "bench", "--old", "new.lock", "--markdown", "pr.md")
    for text in (said.stdout, (bench.root / "pr.md").read_text()):
        assert "both sides ran the same image" in text


def test_bisect_takes_no_runs_of_other_inputs_for_its_own(bench):
    data = bench.root / "data"
    data.mkdir()
    # Only long prompts show the slowdown. A file that stays open is sure to be seen as read.
    client = "prompts = open('/data/prompts'); time.sleep(0.2)\nif prompts.read() == 'short': figures['speed'] = 100"
    plant(bench, client, benchmark={"mounts": [{"source": "data", "destination": "/data"}]})
    arguments = ["bisect", bench.target, "--good", "old.lock", "--bad", "slow.lock", "--recipe", "bench"]
    (data / "prompts").write_text("short")
    assert "not slower" in bench(*arguments, expect=1).stderr

    (data / "prompts").write_text("rather long")
    said = bench(*arguments, "--json")
    assert "/data/prompts" in said.stderr and said.json["summary"].startswith("alpha slowed it")
    bad_runs = {step["reason"] for step in said.json["steps"] if step["tried"] == "the bad lock"}
    assert bad_runs == {"speed in default: 90"}


def test_bisect_blames_nothing_if_the_site_changes_under_it(bench):
    # The first benchmark edits the site file, as its user might meanwhile.
    client = "open('/project/site.yaml', 'w').write('env: {SLOW: \"1\"}')\nfigures['speed'] = 100"
    client += " - 20 * ('SLOW' in os.environ)"
    plant(bench, client, benchmark={"mounts": [{"source": ".", "destination": "/project", "writable": True}]})
    said = bench("bisect", bench.target, "--good", "old.lock", "--bad", "slow.lock", "--recipe", "bench", expect=2)
    assert "no commit is blamed: the site changed during the search" in said.stderr


def test_bisect_blames_no_package_for_two_stalls(bench):
    plant(bench, "figures['speed'] = 88 if turn in (1, 2) else 100")
    said = bench("bisect", bench.target, "--good", "old.lock", "--bad", "slow.lock", "--recipe", "bench", expect=3)
    assert "alpha seemed slower, and later runs do not bear that out" in said.stderr


def test_a_killed_comparison_of_other_inputs_is_not_resumed(bench):
    (bench.root / "data").mkdir()
    (bench.root / "data/prompts").write_text("short")
    client = "prompts = open('/data/prompts'); time.sleep(600 if turn == 2 else 0.2)"
    plant(bench, client, benchmark={"mounts": [{"source": "data", "destination": "/data"}]})
    launcher = planted.launch(bench, "new")
    wait_for(lambda: turns_taken(bench) == 3, "the third run")
    launcher.send_signal(signal.SIGKILL)
    launcher.wait()

    (bench.root / "data/prompts").write_text("rather long")
    assert "starting afresh" in compare(bench, "new").stderr
    assert turns_taken(bench) == 3 + 6
