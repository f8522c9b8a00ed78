# What the Kimi-K2.5 layouts share: GB200 nodes of four GPUs, served through Dynamo, KV over NIXL.
# They follow srt-slurm's recipes, and have not run on these GPUs from these files.
extends: _jit-caches
target: kimik25-gb200
requires: {dynamo: 1.0.1}
model: {name: nvidia/Kimi-K2.5-NVFP4}
about: {model-prefix: kimik2.5, precision: fp4, isl: 8192, osl: 1024}
gpus-per-node: 4
servers: shared
ports: {http: 8000, nats: 4222, etcd: 2379, dp_rpc: 13345, dynamo_system: 8081, kv_events: 5550, nixl: 6550}

vllm:
  dynamo:
    nats: {target: dynamo-infra}
    etcd: {target: dynamo-infra}
  connectors:
    nixl: {}
  roles:
    prefill:
      dp: 4
      pp: 1
      expert-parallel: true
      flags:
        max-num-seqs: 64
        max-num-batched-tokens: 16384
        enforce-eager: true
        attention-config: {use_trtllm_ragged_deepseek_prefill: true}
    decode:
      pp: 1
      expert-parallel: true
      flags:
        max-num-seqs: ${{ decode_batch }}
        max-cudagraph-capture-size: ${{ decode_batch }}
        max-num-batched-tokens: 10240
        async-scheduling: true
        stream-interval: 50
        compilation-config: {cudagraph_mode: FULL_DECODE_ONLY}
  flags:
    kv-cache-dtype: fp8
    max-model-len: 10240
    safetensors-load-strategy: prefetch
    trust-remote-code: true
    enable-prefix-caching: false
    enable-chunked-prefill: false
    attention-backend: FLASHINFER_MLA
    block-size: 64
    gpu-memory-utilization: 0.9
    all2all-backend: allgather_reducescatter
    compilation-config:
      custom_ops: [+quant_fp8, +rms_norm, +rotary_embedding]
      pass_config: {fuse_attn_quant: true, fuse_allreduce_rms: true}
  env:
    VLLM_USE_FLASHINFER_MOE_FP4: 1
    VLLM_USE_NCCL_SYMM_MEM: 1
    NCCL_CUMEM_ENABLE: 1
    NCCL_MNNVL_ENABLE: 1
    NCCL_NVLS_ENABLE: 1

# Upstream's client, sa-bench, reads its ratio 0.8 as lengths from 0.8 L to L. `vllm bench serve` would read 0.2 L to
# 1.8 L and overrun the model's length, so these three numbers give nearly the same range in its terms.
benchmark:
  command: vllm bench serve
  flags:
    random-input-len: 7373
    random-output-len: 922
    random-range-ratio: 0.111
    dataset-name: random
    backend: openai
    base-url: ${{ vllm.url }}
    endpoint: /v1/completions
    model: ${{ model.served_as }}
    tokenizer: ${{ model.path }}
    trust-remote-code: true
    ignore-eos: true
    temperature: 0  # as sa-bench sends it; without it the model's own default holds
    max-concurrency: ${{ concurrency }}
    num-prompts: ${{ 10 * concurrency }}
    request-rate: inf
    percentile-metrics: ttft,tpot,itl,e2el
    save-result: true
    result-dir: ${{ results }}
    result-filename: "results_concurrency_${{ concurrency }}_gpus_${{ vllm.gpus }}\
      _ctx_${{ vllm.prefill.gpus }}_gen_${{ vllm.decode.gpus }}.json"
  warmup:
    num-prompts: ${{ 2 * concurrency }}
    request-rate: 250
    save-result: null
    result-dir: null
    result-filename: null
  metrics: vllm-bench
