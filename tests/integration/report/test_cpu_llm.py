"""examples/cpu-llm: a real model on llama.cpp, behind the real vllm-router, measured by the real AIPerf."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.cli import imagebuilder
from tests.support.engine import docker
from tests.support.programs import DEV_HOME

EXAMPLE = Path(__file__).parents[3] / "examples/cpu-llm"


@pytest.mark.parametrize(("recipe", "client"), [("throughput", "aiperf"), ("needle", "needle.py")])
def test_the_examples_recipes_make_plans(tmp_path, recipe, client):
    project = shutil.copytree(EXAMPLE, tmp_path / "project")
    plan = imagebuilder("run", recipe, "--dry-run", cwd=project).stdout
    assert all(program in plan for program in ("llama-server", "vllm-router", client))
    assert "as HuggingFaceTB/SmolLM2-135M-Instruct@" in plan and "fresh servers" not in plan


@pytest.mark.heavy
@pytest.mark.timeout(3600)
def test_a_real_model_is_served_swept_and_reported(engine, tmp_path, monkeypatch):
    # Kept between runs, as the other large downloads are.
    monkeypatch.setenv("IMAGEBUILDER_CACHE", str(DEV_HOME / "cpu-llm-store"))
    monkeypatch.setenv("HF_HUB_CACHE", str(DEV_HOME / "cpu-llm-store/hub"))
    try:
        subprocess.run([EXAMPLE / "run", tmp_path], check=True)
    finally:
        docker("rmi", "cpu-llm:latest", check=False)
    report = imagebuilder("report", "--json", cwd=tmp_path).json
    assert [(run["recipe"], run["marks"]) for run in report["runs"]] == [("needle", []), ("throughput", [])]
    needle, *sweep = report["rows"]
    assert needle["needles"] == {"found": 6, "missed": 0, "error": 0}
    assert [(row["concurrency"], row["completed"], row["output_tokens"]) for row in sweep] == [(1, 8, 128), (4, 8, 128)]
    assert all(row["latency_ms"]["e2el"]["median"] > row["latency_ms"]["ttft"]["median"] > 0 for row in sweep)
    components = sweep[0]["components"]["cpu-llm"]
    assert sorted(components) == ["aiperf", "dependencies", "gguf", "llama-cpp", "system", "vllm-router"]
    assert (components["vllm-router"], components["llama-cpp"]) == ("0.1.17", "9222")
    result = json.loads(Path(report["runs"][1]["path"]).read_text())
    assert result["hosts"]
    [weights] = [record for record in result["inputs"].values() if record["kind"] == "weights"]
    assert weights["hub"] == "HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac"
    page = (tmp_path / "report.html").read_text()
    assert (page.count('class="chart"'), page.count('<td class="found">')) == (3, 6)
