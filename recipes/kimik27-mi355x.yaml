# Kimi-K2.7 on one MI355X node: no offload, LMCache and Mooncake, under pure TP and under DP attention.
# It follows InferenceX's pull request 2126, and has not run on these GPUs from this file. The flags are those of the
# request's last commit. Its earlier TP8 runs were served with `--set block_size=1 --set kv_cache_dtype=auto`.
description: Kimi-K2.7 on one MI355X node, with no offload, LMCache or Mooncake; TP or DP attention
extends: _kimik27
vars:
  gpus: 8
  offload_gb: ${{ 2399 * gpus // 8 }}  # 80% of the node's memory, by the share of its GPUs
  kv_cache_dtype: fp8
  block_size: null
sweep: {concurrency: [16, 32, 48]}
ports: {http: 8888}

# Never set expandable_segments:True here: it kills the engine's start.
env:
  VLLM_ROCM_USE_AITER: 1
  VLLM_ROCM_USE_AITER_MLA: 1
  VLLM_ROCM_USE_AITER_RMSNORM: ${{ 0 if gpus < 8 else null }}
  VLLM_ROCM_QUICK_REDUCE_QUANTIZATION: INT4
  VLLM_ALLREDUCE_USE_SYMM_MEM: 0
  HSA_NO_SCRATCH_RECLAIM: 1  # needed below MEC firmware 177

vllm:
  roles:
    serve:
      tp: ${{ gpus }}
  flags:
    host: 0.0.0.0
    gpu-memory-utilization: 0.9
    kv-cache-dtype: ${{ kv_cache_dtype }}
    block-size: ${{ block_size }}
    trust-remote-code: true
    max-num-seqs: ${{ concurrency }}
    mm-encoder-tp-mode: data
    enable-prefix-caching: true

x-lmcache: &lmcache
  ports: {lmcache: 5555, lmcache_http: 8080}
  env: {PYTHONHASHSEED: 0, LMCACHE_BLOCKING_TIMEOUT_SECS: 60}
  vllm:
    flags: {enable-prefix-caching: null}  # left at vLLM's default
    connectors:
      lmcache:
        size-gb: ${{ offload_gb }}  # it lives in /dev/shm: take at most 90% of what is free there
        config: {lmcache.mp.host: "tcp://127.0.0.1"}
        server:
          timeout: 120
          flags:
            http-host: 127.0.0.1
            l1-init-size-gb: 20
            l1-read-ttl-seconds: 7200
            chunk-size: 256
            max-workers: ${{ 2 * gpus }}
            eviction-policy: LRU

x-mooncake: &mooncake
  ports: {mooncake: 20888}
  env: {PYTHONHASHSEED: 0, MC_ENABLE_DEST_DEVICE_AFFINITY: 1, MC_SLICE_SIZE: 1048576, MC_WORKERS_PER_CTX: 8}
  vllm:
    connectors:
      mooncake:
        size-gb: ${{ offload_gb }}
        config: {load_async: true}
        server:
          flags: {eviction_high_watermark_ratio: 0.80, eviction_ratio: 0.10, default_kv_lease_ttl: 60s}

x-dp-attention: &dp-attention
  vars: {duration: 900}
  ports: {vllm: 8889, router_metrics: 18888}
  vllm:
    roles:
      serve: {tp: 1, dp: "${{ gpus }}", expert-parallel: true}
    router:
      flags: {policy: consistent_hash, prometheus-host: 127.0.0.1, request-timeout-secs: 14400, disable-retries: true}
  benchmark:
    env: {AIPERF_HTTP_X_SESSION_ID_FROM_CORRELATION_ID: 1}

arms:
  tp4-none: {vars: {gpus: 4}, sweep: {concurrency: [1, 2, 4, 8]}}
  tp4-lmcache: [*lmcache, {vars: {gpus: 4}, sweep: {concurrency: [16, 32]}}]
  tp8-none: {sweep: {concurrency: [4, 8]}}
  tp8-lmcache: *lmcache
  tp8-mooncake: *mooncake
  dep8-none: *dp-attention  # upstream's script has this mode, and its sweep does not
  dep8-lmcache: [*dp-attention, *lmcache]
  dep8-mooncake: [*dp-attention, *mooncake]  # upstream's run of it failed at start-up, and reports no fix
