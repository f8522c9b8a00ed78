import pytest

from imagebuilder.model.result import Host, Pool, Taint
from tests.support.cli import imagebuilder
from tests.support.results import image, needle_cell, save_run, serving_cell


def entries(folder, *cells, **fields):
    """At concurrency 10 a cell gives 500 output and 4500 total tokens/s, with a TPOT of 20 ms."""
    save_run(folder, 1, list(cells), **fields)
    return imagebuilder("report", folder, "--inferencex", "-").json


def test_one_node_at_fixed_lengths(tmp_path):
    served = image(vllm="1.0")
    served.registry_reference = f"example.com/serve@{served.image_id}"
    client = image("cpu", aiperf="0.13", tokenizer="1")
    assert entries(tmp_path, serving_cell(10), images={"client": client, "serve": served}) == [
        {
            "hw": "mi355x",
            "conc": 10,
            "image": served.registry_reference,
            "model": "acme/model",
            "infmax_model_prefix": "acme",
            "framework": "vllm",
            "precision": "fp4",
            "spec_decoding": "none",
            "disagg": False,
            "is_multinode": False,
            "tp": 8,
            "pp": 1,
            "dcp_size": 1,
            "pcp_size": 1,
            "ep": 1,
            "dp_attention": "false",
            "isl": 8192,
            "osl": 1024,
            "tput_per_gpu": 562.5,
            "output_tput_per_gpu": 62.5,
            "input_tput_per_gpu": 500,
            "median_ttft": 0.6,
            "p99_ttft": 1.8,
            "mean_tpot": 0.02,
            "median_tpot": 0.02,
            "std_tpot": 0,
            "mean_intvty": 50,
            "median_intvty": 50,
            "median_e2el": 21.06,
            "imagebuilder": {
                "run_id": "20260101-020000",
                "image_ids": {"client": client.image_id, "serve": served.image_id},
            },
        }
    ]


def test_disaggregated_rates_divide_by_their_own_pools(tmp_path):
    pools = {"prefill": Pool(gpus=16, workers=4, dp=4, ep=4), "decode": Pool(gpus=4, tp=4)}
    cell = serving_cell(10, gpus=20, nodes=5, pools=pools)
    cell.about |= {"router": "vllm-router", "kv-transfer": "nixl"}
    [entry] = entries(tmp_path, cell, images={"serve": image(**{"vllm-router": "0.1.14"})})
    expected = {
        "disagg": True,
        "is_multinode": True,
        "tput_per_gpu": 225,
        "input_tput_per_gpu": 250,
        "output_tput_per_gpu": 125,
        "prefill_tp": 4,
        "prefill_dp_attention": "true",
        "prefill_num_workers": 4,
        "decode_dp_attention": "false",
        "num_prefill_gpu": 16,
        "num_decode_gpu": 4,
        "router": {"name": "vllm-router", "version": "0.1.14"},
        "kv_p2p_transfer": "nixl",
    }
    assert {key: entry[key] for key in expected} == expected


def test_the_agentic_shape_divides_by_all_gpus_and_has_the_sizes_of_both_roles(tmp_path):
    pools = {"prefill": Pool(gpus=8, tp=8), "decode": Pool(gpus=8, dp=8, ep=8)}
    [entry] = entries(tmp_path, serving_cell(10, client="aiperf", about={}, gpus=16, nodes=2, pools=pools))
    per_gpu = entry["request_metrics"]["throughput"]["per_gpu"]
    assert per_gpu == {"total_tput_tps": 4500 / 16, "input_tput_tps": 4000 / 16, "output_tput_tps": 500 / 16}
    assert [entry[key] for key in ("tp", "ep", "dp_attention", "prefill_tp", "decode_tp")] == [16, 8, "true", 8, 8]


def test_one_pool_on_two_nodes_has_no_decode_side_and_a_clients_gpu_does_not_count(tmp_path):
    cell = serving_cell(10, client="aiperf", about={}, gpus=17, nodes=3, pools={"serve": Pool(gpus=16, tp=8, pp=2)})
    [entry] = entries(tmp_path, cell)
    assert [entry[key] for key in ("tp", "decode_tp", "decode_ep", "decode_pp", "num_decode_gpu")] == [8, 0, 0, 1, 0]
    assert entry["request_metrics"]["throughput"]["per_gpu"]["total_tput_tps"] == 4500 / 16


def test_the_hardware_is_the_nodes_own(tmp_path):
    names = {"NVIDIA H100 80GB HBM3": "h100", "NVIDIA GH200 480GB": "gh200", "AMD Instinct MI325X": "mi325x"}
    names["gfx942"] = "built-for"
    cells = [serving_cell(load, gpu_names=[name]) for load, name in enumerate(names, 1)]
    images = {"client": image("cpu", a="1", b="1"), "serve": image("built-for", vllm="1")}
    found = entries(tmp_path, *cells, serving_cell(9), images=images, hosts=[Host(name="n", gpus=["NVIDIA H200"])])
    assert [entry["hw"] for entry in found] == [*names.values(), "h200"]
    assert {entry["image"] for entry in found} == {images["serve"].image_id}


def test_failures_that_were_not_counted_are_never_shown_as_none(tmp_path):
    cell = serving_cell(1)
    cell.metrics.measurements[0].failed = None
    save_run(tmp_path, 1, [cell])
    shown = imagebuilder("report", tmp_path, "--inferencex", tmp_path / "agg.json", expect=1)
    assert "10/?" in shown.stdout and "its failed requests were not counted" in shown.stderr


def test_the_agentic_shape_names_the_verified_version(tmp_path):
    cell = serving_cell(10, client="aiperf", about={"kv-offload": "lmcache", "offload-gb": 1199})
    [entry] = entries(tmp_path, cell, images={"serve": image(lmcache="0.5.5rc5+rocm7.2")})
    assert entry["kv_offload_backend"] == {"name": "lmcache", "version": "0.5.5rc5+rocm7.2"}
    assert (entry["kv_offloading"], entry["allocated_cpu_dram_gb"], "isl" in entry) == ("dram", 1199, False)
    assert entry["request_metrics"]["latency"]["ttft"] == {"p50": 0.6}
    assert entry["request_metrics"]["latency"]["intvty"] == pytest.approx({"mean": 50, "p50": 50})
    assert entry["request_metrics"]["throughput"]["per_gpu"]["total_tput_tps"] == 562.5


@pytest.mark.parametrize("guess", ["0.3.2.dev7+guess", "0.3.2.dev900", "0.1.dev40+gaaf7c0d3a"])
def test_a_version_from_a_far_away_tag_gives_way_to_the_commit(tmp_path, guess):
    cell = serving_cell(10, client="aiperf", about={"kv-offload": "lmcache"})
    fork = {"kind": "git", "version": guess, "commit": "aaf7c0d3" * 5}
    [entry] = entries(tmp_path, cell, images={"serve": image(lmcache=fork)})
    assert entry["kv_offload_backend"]["version"] == fork["commit"]


def test_doubtful_results_are_left_out_and_named(tmp_path):
    tainted = serving_cell(2, tainted=[Taint(target="serve", path="/x", change="added")])
    cells = [serving_cell(1, status="failed"), tainted, serving_cell(3, gpus=0), needle_cell([(9, 0, 1, "found")])]
    save_run(tmp_path, 1, cells)
    save_run(tmp_path, 2, [serving_cell(4)], verified=False)
    refused = imagebuilder("report", tmp_path, "--inferencex", tmp_path / "agg.json", expect=1)
    reasons = [line.partition("JSON: ")[2] for line in refused.stderr.splitlines()[:5]]
    assert (reasons[:2], "per GPU" in reasons[2], reasons[4]) == (["failed", "tainted"], True, "unverified")
    assert not (tmp_path / "agg.json").exists()
    save_run(tmp_path, 3, [serving_cell(5)])
    assert [entry["conc"] for entry in imagebuilder("report", tmp_path, "--inferencex", "-").json] == [5]
