# Kimi-K3 on one MI355X node: DCP8 with the LMCache server, against no offload.
# It follows InferenceX's pull request 2831, and has not run on these GPUs from this file. That request's own files
# could not be read: values that its text does not give come from the branch before it.
description: Kimi-K3 on one MI355X node, DCP8 with LMCache and no offload; agentic traces
extends: [_agentic, _jit-caches]
target: kimik3-mi355x
requires: {lmcache: "==0.5.5rc5+rocm7.2"}
model: {name: moonshotai/Kimi-K3}
about: {model-prefix: kimik3, precision: fp4}
vars:
  draft_tokens: 0
  largest_graph: ${{ 2 * concurrency * (1 + draft_tokens) }}
ports: {http: 8888}

env:
  VLLM_ROCM_USE_AITER: 1
  VLLM_ROCM_USE_AITER_MOE_SITUV2_A8W4: 1
  AITER_SITUV2_A8W4: 1
  SAFETENSORS_FAST_GPU: 1
  AITER_BF16_FP8_MOE_BOUND: 0
  VLLM_USE_BREAKABLE_CUDAGRAPH: 0
  VLLM_USE_DIRECT_DCP_A2A: 0
  VLLM_USE_DIRECT_DCP_Q_GATHER: 0
  VLLM_USE_DIRECT_DCP_KV_GATHER: 0
  VLLM_ROCM_AITER_MLA_ASM_PADDING: asm
  AITER_QUICK_REDUCE_QUANTIZATION: INT4
  VLLM_ENGINE_READY_TIMEOUT_S: 7200
  VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS: 1200
  HSA_NO_SCRATCH_RECLAIM: 1  # needed below MEC firmware 177

vllm:
  roles:
    serve: {tp: 8}  # fewer GPUs cannot hold the weights
  timeout: 7200
  flags:
    host: 0.0.0.0
    trust-remote-code: true
    moe-backend: auto
    load-format: fastsafetensors
    language-model-only: true
    max-num-seqs: ${{ 2 * concurrency }}
    enable-auto-tool-choice: true
    tool-call-parser: kimi_k3
    reasoning-parser: kimi_k3
    max-model-len: 1048576
    enable-prefix-caching: true
    kv-cache-dtype: fp8
    gpu-memory-utilization: 0.9
    max-num-batched-tokens: 8192
    attention-config: {mla_prefill_backend: ROCM_AITER_FA}
    compilation-config:
      mode: 3
      cudagraph_mode: FULL_AND_PIECEWISE
      max_cudagraph_capture_size: ${{ largest_graph }}
      custom_ops: [+fused_rms_norm_gated]
      cudagraph_capture_sizes: ${{ range(2, largest_graph + 1) }}

benchmark:
  env: {AIPERF_HTTP_TCP_USER_TIMEOUT: 900000}

arms:
  lmcache:
    sweep: {concurrency: [44, 48, 52]}
    ports: {lmcache: 21888, lmcache_http: 22888}
    vllm:
      roles:
        serve: {dcp: 8}
      flags: {dcp-comm-backend: a2a, attention-backend: ROCM_AITER_MLA}
      connectors:
        lmcache:
          size-gb: 1199
          config: {lmcache.mp.mq_timeout: 6000.0, lmcache.mp.heartbeat_interval: 60}
          server:
            timeout: 600
            flags:
              http-host: 127.0.0.1
              l1-init-size-gb: 10
              l1-read-ttl-seconds: 3600
              worker-reap-timeout-seconds: 300  # keep it above three heartbeats
              chunk-size: 12288
              max-gpu-workers: 8
              max-cpu-workers: 8
              separate-object-groups: true
              enable-extra-logging: true
              extra-logging-interval: 30
              eviction-policy: LRU
              supported-transfer-mode: lmcache_driven
              shm-name: ""

  # Without DCP, like the LMCache point that upstream pairs it with.
  no-offload:
    sweep: {concurrency: [14]}
    vars: {draft_tokens: 3}
    models: {draft: Inferact/Kimi-K3-DSpark}
    about: {spec-decoding: dspark}
    vllm:
      flags:
        speculative-config:
          model: ${{ models.draft }}
          num_speculative_tokens: ${{ draft_tokens }}
          method: dspark
          attention_backend: TRITON_MLA
          kv_cache_dtype: fp8
          draft_sample_method: probabilistic
          rejection_sample_method: synthetic  # for throughput only; an accuracy run uses `block`
          synthetic_acceptance_length: 3.00
