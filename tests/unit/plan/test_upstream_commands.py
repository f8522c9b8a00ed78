"""The shipped plans against the commands of the upstream scripts, so that renewing a golden plan cannot hide a slip."""

import json
import shlex

import pytest

from tests.unit.plan.planning import binding, bound, options, shipped_plan


def assert_same(argv, expected):
    """Whatever the order of options and of JSON keys."""

    def parsed(words):
        return {k: [json.loads(v) if v.startswith("{") else v for v in values] for k, values in options(words).items()}

    assert parsed(argv) == parsed(shlex.split(expected))


def deployment_of(recipe, cell):
    return next(deployment for deployment, each in shipped_plan(recipe).cells() if each.name == cell)


def environment(deployment, name):
    return binding(deployment).environment(next(p for p in deployment.processes() if p.name == name))


@pytest.mark.parametrize("node", range(4))
def test_k3_mi300x_ranks(node):
    (deployment,) = shipped_plan("kimik3-mi300x").deployments
    is_prefill = node < 2
    role, master, peers = ("kv_producer", "IP0", "IP2,IP3") if is_prefill else ("kv_consumer", "IP2", "IP0,IP1")
    mode, backend = ("NONE", "mori_high_throughput") if is_prefill else ("FULL_AND_PIECEWISE", "mori_low_latency")
    (process,) = (service for service in deployment.services if service.node == node and service.gpus)
    assert process.gpus == list(range(8))
    assert_same(
        binding(deployment).argv(process),
        f"""vllm serve /model --served-model-name kimi-k3 --port 20005 --tensor-parallel-size 2 --data-parallel-size 8
        --data-parallel-size-local 4 --data-parallel-rpc-port 13345 --data-parallel-address {master}
        --enable-expert-parallel --gpu-memory-utilization 0.68 --kv-cache-memory-bytes 8000000000 --kv-cache-dtype fp8
        --block-size 16 --no-enable-prefix-caching --max-model-len 320000 --max-num-batched-tokens 2048
        --max-num-seqs 8 --trust-remote-code --distributed-timeout-seconds 7200 --reasoning-parser kimi_k3
        --mm-encoder-tp-mode data --safetensors-load-strategy prefetch --all2all-backend {backend}
        --quantization-config '{{"moe":{{"weight":"int4_per_group_32"}}}}'
        --compilation-config '{{"cudagraph_mode":"{mode}","custom_ops":["+quant_fp8"]}}'
        {"" if is_prefill else "--cudagraph-capture-sizes 1 2 4 8 16 32 64 128 256"}
        {"--data-parallel-start-rank 4 --headless" if node % 2 else "--api-server-count 8"}
        --kv-transfer-config '{{"kv_connector":"MoRIIOConnector","kv_role":"{role}","kv_port":"9711",
        "kv_connector_extra_config":{{"read_mode":false,"proxy_ip":"IP0","proxy_port":"30000",
        "proxy_ping_port":"31367","http_port":"20005","local_ping_port":"61555","handshake_port":"8405",
        "notify_port":"61005","moriio_pod_hosts":"{peers}"}}}}'""",
    )
    assert [cache.role for cache in process.caches] == ["prefill" if is_prefill else "decode"]
    assert bool(process.ready) == (node % 2 == 0)


def test_k3_mi300x_router_and_needles():
    (deployment,) = shipped_plan("kimik3-mi300x").deployments
    assert_same(
        bound(deployment)["router"],
        """vllm-router --host 0.0.0.0 --port 30000 --vllm-pd-disaggregation --kv-connector moriio
        --prefill http://IP0:20005 --decode http://IP2:20005 --vllm-discovery-address 0.0.0.0:31367
        --intra-node-data-parallel-size 4 --moriio-dp-size 8 --prometheus-port 29000 --log-level info
        --policy round_robin --prefill-policy round_robin --decode-policy round_robin""",
    )
    requests = {"single": 0, "concurrent": 0}
    for cell in deployment.cells:
        requests[cell.arm] += cell.labels.concurrency
    assert requests == {"single": 12, "concurrent": 57}


def k3_mi355x(concurrency, largest):
    sizes = list(range(2, largest + 1))
    return f"""vllm serve /model --served-model-name moonshotai/Kimi-K3 --host 0.0.0.0 --port 8888 --trust-remote-code
        --moe-backend auto --tensor-parallel-size 8 --load-format fastsafetensors --language-model-only
        --max-num-seqs {2 * concurrency} --enable-auto-tool-choice --tool-call-parser kimi_k3 --reasoning-parser kimi_k3
        --max-model-len 1048576 --enable-prefix-caching --kv-cache-dtype fp8 --gpu-memory-utilization 0.9
        --attention-config '{{"mla_prefill_backend":"ROCM_AITER_FA"}}' --max-num-batched-tokens 8192
        --compilation-config '{{"mode":3,"cudagraph_mode":"FULL_AND_PIECEWISE","max_cudagraph_capture_size":{largest},
        "custom_ops":["+fused_rms_norm_gated"],"cudagraph_capture_sizes":{sizes}}}' """


def lmcache_json(extra):
    return f"""{{"kv_connector":"LMCacheMPConnector","kv_role":"kv_both","kv_connector_extra_config":{{{extra}}},
        "kv_connector_module_path":"lmcache.integration.vllm.lmcache_mp_connector"}}"""


def aiperf(port, model, concurrency, duration=3600):
    if "K3" in model:
        own = "--warmup-requests-per-lane 10 --public-dataset semianalysis_cc_traces_weka_062126"
    else:
        own = "--agentic-cache-warmup-duration 600 --public-dataset semianalysis_cc_traces_weka_062126_256k"
    return f"""aiperf profile --scenario inferencex-agentx-mvp --url http://localhost:{port} --streaming
        --endpoint /v1/chat/completions --endpoint-type chat --model {model} --tokenizer {model}
        --tokenizer-trust-remote-code --concurrency {concurrency} --benchmark-duration {duration} --random-seed 42
        --stats-interval 30 --failed-request-threshold 0.10 --trajectory-start-min-ratio 0.25
        --trajectory-start-max-ratio 0.75 --warmup-grace-period 1800 --trace-idle-gap-cap-seconds 300
        --use-server-token-count --no-gpu-telemetry --num-dataset-entries 393 --slice-duration 1.0
        --output-artifact-dir /results {own} """


@pytest.mark.parametrize("concurrency", [44, 48, 52])
def test_k3_mi355x_with_lmcache(concurrency):
    argv = bound(deployment_of("kimik3-mi355x", f"lmcache_concurrency-{concurrency}"))
    extra = '"lmcache.mp.port":21888,"lmcache.mp.mq_timeout":6000.0,"lmcache.mp.heartbeat_interval":60'
    assert_same(
        argv["serve"],
        f"""{k3_mi355x(concurrency, 2 * concurrency)} --decode-context-parallel-size 8 --dcp-comm-backend a2a
        --attention-backend ROCM_AITER_MLA --kv-transfer-config '{lmcache_json(extra)}'""",
    )
    assert_same(
        argv["lmcache"],
        """lmcache server --host 127.0.0.1 --http-host 127.0.0.1 --l1-init-size-gb 10 --separate-object-groups
        --enable-extra-logging --extra-logging-interval 30 --max-cpu-workers 8 --eviction-policy LRU --shm-name ""
        --supported-transfer-mode lmcache_driven --chunk-size 12288 --max-gpu-workers 8 --l1-size-gb 1199
        --l1-read-ttl-seconds 3600 --worker-reap-timeout-seconds 300 --port 21888 --http-port 22888""",
    )
    assert_same(argv["benchmark"], aiperf(8888, "moonshotai/Kimi-K3", concurrency))


def test_k3_mi355x_without_offload():
    argv = bound(deployment_of("kimik3-mi355x", "no-offload_concurrency-14"))
    assert set(argv) == {"serve", "benchmark"}
    assert_same(
        argv["serve"],
        f"""{k3_mi355x(14, 112)} --speculative-config '{{"model":"/models/draft","num_speculative_tokens":3,
        "method":"dspark","attention_backend":"TRITON_MLA","kv_cache_dtype":"fp8","draft_sample_method":"probabilistic",
        "rejection_sample_method":"synthetic","synthetic_acceptance_length":3.00}}'""",
    )


def test_k27_on_one_node():
    model, cells = "amd/Kimi-K2.7-Code-MXFP4", list(shipped_plan("kimik27-mi355x").cells())
    assert len(cells) == 23
    for deployment, cell in cells:
        layout, offload = cell.arm.split("-")
        gpus, concurrency, argv = int(layout[-1]), cell.labels.concurrency, bound(deployment)
        parallel = f"--port 8888 --tensor-parallel-size {gpus}"
        if layout == "dep8":
            parallel = "--port 8889 --tensor-parallel-size 1 --data-parallel-size 8 --enable-expert-parallel"
            assert_same(
                argv.pop("router"),
                """vllm-router --worker-urls http://localhost:8889 --policy consistent_hash --host 0.0.0.0 --port 8888
                --intra-node-data-parallel-size 8 --prometheus-host 127.0.0.1 --prometheus-port 18888
                --request-timeout-secs 14400 --disable-retries""",
            )
        cache = "--enable-prefix-caching"
        if offload == "lmcache":
            extra = '"lmcache.mp.host":"tcp://127.0.0.1","lmcache.mp.port":5555'
            cache = f"--kv-transfer-config '{lmcache_json(extra)}'"
            assert_same(
                argv.pop("lmcache"),
                f"""lmcache server --host 127.0.0.1 --port 5555 --http-host 127.0.0.1 --http-port 8080 --chunk-size 256
                --l1-size-gb {2399 if gpus == 8 else 1199} --l1-init-size-gb 20 --l1-read-ttl-seconds 7200
                --max-workers {2 * gpus} --eviction-policy LRU""",
            )
        if offload == "mooncake":
            cache += """ --kv-transfer-config '{"kv_connector":"MooncakeStoreConnector","kv_role":"kv_both",
                "kv_connector_extra_config":{"load_async":true}}'"""
            assert_same(
                argv.pop("mooncake"),
                f"""mooncake_master --port 20888 --eviction_high_watermark_ratio 0.80 --eviction_ratio 0.10
                --default_kv_lease_ttl 60s --metrics_port {binding(deployment).ports["mooncake_metrics"]}""",
            )
            files = binding(deployment).files(deployment.services[1])
            assert json.loads(files[environment(deployment, "serve")["MOONCAKE_CONFIG_PATH"]]) == {
                "mode": "embedded",
                "metadata_server": "P2PHANDSHAKE",
                "master_server_address": "127.0.0.1:20888",
                "global_segment_size": "299GB",
                "local_buffer_size": "2GB",
                "protocol": "tcp",
                "device_name": "",
                "enable_offload": False,
            }
        assert_same(
            argv.pop("serve"),
            f"""vllm serve /model --served-model-name {model} --host 0.0.0.0 --gpu-memory-utilization 0.9 {parallel}
            --kv-cache-dtype fp8 --trust-remote-code --max-num-seqs {concurrency} --mm-encoder-tp-mode data {cache}""",
        )
        assert_same(argv.pop("benchmark"), aiperf(8888, model, concurrency, 900 if layout == "dep8" else 3600))
        assert argv == {}
        env = environment(deployment, "serve")
        assert env.get("VLLM_ROCM_USE_AITER_RMSNORM") == ("0" if gpus == 4 else None)
        assert env.get("PYTHONHASHSEED") == (None if offload == "none" else "0")


def test_k27_prefill_and_decode():
    (deployment,) = shipped_plan("kimik27-mi355x-1p1d").deployments
    argv, model = bound(deployment), "amd/Kimi-K2.7-Code-MXFP4"
    extra = '"lmcache.mp.host":"tcp://127.0.0.1","lmcache.mp.port":5555,"lmcache.mp.mq_timeout":1200'
    for node, (name, role) in enumerate({"prefill": "kv_producer", "decode": "kv_consumer"}.items()):
        assert_same(
            argv[name],
            f"""vllm serve /model --served-model-name {model} --port 2584 --trust-remote-code --tensor-parallel-size 8
            --decode-context-parallel-size 8 --dcp-comm-backend a2a --enable-expert-parallel --max-model-len 262144
            --no-enable-prefix-caching --block-size 16 --gpu-memory-utilization 0.80 --mm-encoder-tp-mode data
            --tool-call-parser kimi_k2 --reasoning-parser kimi_k2 --disable-custom-all-reduce
            --compilation-config '{{"cudagraph_mode":"PIECEWISE"}}' --kv-transfer-config '{{"kv_role":"{role}",
            "kv_connector":"MultiConnector","kv_connector_extra_config":{{"connectors":[{{"kv_role":"{role}",
            "kv_connector":"NixlConnector","kv_load_failure_policy":"fail"}},{lmcache_json(extra)}]}}}}'""",
        )
        assert_same(
            argv[f"lmcache-{node}"],
            f"""lmcache server --host 127.0.0.1 --port 5555 --http-port 8080 --l1-size-gb 1200 --l1-init-size-gb 20
            --l1-read-ttl-seconds 7200 --chunk-size 256 --max-workers 8 --eviction-policy LRU
            --instance-id host{node}-RUN""",
        )
        env = environment(deployment, name)
        assert (env["VLLM_HOST_IP"], env["VLLM_NIXL_SIDE_CHANNEL_PORT"]) == (f"IP{node}", str(5600 + node))
    assert_same(
        argv["router"],
        f"""vllm-router --vllm-pd-disaggregation --kv-connector nixl --prefill http://IP0:2584 --decode http://IP1:2584
        --worker-startup-timeout-secs 1800 --host 0.0.0.0 --port 30000 --policy consistent_hash --log-level info
        --prefill-policy consistent_hash --decode-policy round_robin
        --prometheus-port {binding(deployment).ports["router_metrics"]}""",
    )
    metrics = "--server-metrics http://IP0:2584/metrics http://IP1:2584/metrics"
    assert_same(argv["benchmark"], aiperf(30000, model, 16) + metrics)


@pytest.mark.parametrize(
    ("layout", "prefills", "decodes", "decode_dp", "nodes", "batch", "concurrencies"),
    [
        ("1p4d-tep4", 1, 4, 1, 5, 16, [4, 8, 16, 32, 64, 128, 256]),
        ("3p1d", 3, 1, 16, 7, 256, [512, 1024]),
        ("5p1d", 5, 1, 8, 7, 512, [2048]),
        ("6p1d-dep16", 6, 1, 16, 10, 512, [3072, 4096]),
    ],
)
def test_k25_dynamo_layouts(layout, prefills, decodes, decode_dp, nodes, batch, concurrencies):
    (deployment,) = shipped_plan(f"kimik25-gb200-{layout}").deployments
    assert [cell.labels.concurrency for cell in deployment.cells] == concurrencies
    assert (deployment.nodes, deployment.cells[0].labels.gpus) == (nodes, 4 * nodes)
    graphs = """"custom_ops":["+quant_fp8","+rms_norm","+rotary_embedding"],
        "pass_config":{"fuse_attn_quant":true,"fuse_allreduce_rms":true}"""
    of_role = {
        "prefill": f"""--max-num-seqs 64 --max-num-batched-tokens 16384 --enforce-eager
            --attention-config '{{"use_trtllm_ragged_deepseek_prefill":true}}' --compilation-config '{{{graphs}}}'""",
        "decode": f"""--max-num-seqs {batch} --max-cudagraph-capture-size {batch} --max-num-batched-tokens 10240
            --async-scheduling --stream-interval 50
            --compilation-config '{{{graphs},"cudagraph_mode":"FULL_DECODE_ONLY"}}'""",
    }
    expected = [("prefill", 4, worker, rank) for worker in range(prefills) for rank in range(4)]
    expected += [("decode", decode_dp, prefills + n, rank) for n in range(decodes) for rank in range(decode_dp)]
    workers = [service for service in deployment.services if service.gpus]
    for index, (process, (role, dp, head, rank)) in enumerate(zip(workers, expected, strict=True)):
        parallel = f"""--tensor-parallel-size 1 --data-parallel-size {dp} --all2all-backend allgather_reducescatter
            --data-parallel-rank {rank} --data-parallel-address IP{head} --data-parallel-rpc-port 13345"""
        assert (process.node, process.gpus) == (head + rank // 4, [rank % 4] if dp > 1 else [0, 1, 2, 3])
        assert_same(
            binding(deployment).argv(process),
            f"""python3 -m dynamo.vllm --model /model --served-model-name nvidia/Kimi-K2.5-NVFP4
            --disaggregation-mode {role} --kv-cache-dtype fp8 --pipeline-parallel-size 1 --enable-expert-parallel
            --max-model-len 10240 --safetensors-load-strategy prefetch --trust-remote-code --no-enable-prefix-caching
            --no-enable-chunked-prefill --attention-backend FLASHINFER_MLA --block-size 64 --gpu-memory-utilization 0.9
            --kv-transfer-config '{{"kv_connector":"NixlConnector","kv_role":"kv_both"}}'
            {parallel if dp > 1 else "--tensor-parallel-size 4"} {of_role[role]}""",
        )
        env = binding(deployment).environment(process)
        ports = [env[name] for name in ("DYN_SYSTEM_PORT", "DYN_VLLM_KV_EVENT_PORT", "VLLM_NIXL_SIDE_CHANNEL_PORT")]
        assert ports == [str(first + index) for first in (8081, 5550, 6550)]
        assert (env["ETCD_ENDPOINTS"], env["NATS_SERVER"]) == ("http://IP0:2379", "nats://IP0:4222")
    frontend = deployment.services[-1]
    assert binding(deployment).argv(frontend) == ["python3", "-m", "dynamo.frontend", "--http-port", "8000"]
    assert [probe.at_least for probe in frontend.ready] == [prefills * 4, decodes * decode_dp]
    client = options(bound(deployment)["benchmark"])
    lengths = (int(client[f"--random-{side}-len"][0]) for side in ("input", "output"))
    assert sum(lengths) * (1 + float(client["--random-range-ratio"][0])) <= 10240
    assert client["--num-prompts"] == [str(10 * concurrencies[-1])]
    assert client["--temperature"] == ["0"]
    assert "--save-result" not in bound(deployment)["warmup"]
