# Kimi-K2.7 on two MI355X nodes, one prefill and one decode: NIXL and LMCache through MultiConnector.
# It follows InferenceX's pull request 2171, which was closed and may never have run. Nor has this file, on these GPUs.
#
# It needs the `patches` of locks/kimik27-mi355x.toml, which stand for those that upstream applies as a job starts.
#
# The site file gives the weights, `rdma-devices`, and the RDMA network as `interface`.
description: Kimi-K2.7, 1 prefill and 1 decode MI355X node, NIXL with LMCache; agentic traces
extends: _kimik27
vars:
  max_model_len: 262144  # what the traces need; upstream's 16384 refuses their prompts of about 90,000 tokens
sweep: {concurrency: [16]}
ports: {http: 30000, vllm: 2584, nixl: 5600, lmcache: 5555, lmcache_http: 8080}

vllm:
  roles:
    prefill: &node {tp: 8, dcp: 8, expert-parallel: true}
    decode: *node
  timeout: 1800
  flags:
    trust-remote-code: true
    dcp-comm-backend: a2a
    max-model-len: ${{ max_model_len }}
    enable-prefix-caching: false
    block-size: 16
    gpu-memory-utilization: 0.80
    mm-encoder-tp-mode: data
    tool-call-parser: kimi_k2
    reasoning-parser: kimi_k2
    disable-custom-all-reduce: true
    compilation-config: {cudagraph_mode: PIECEWISE}
  connectors:
    nixl:
      options: {kv_load_failure_policy: fail}
    lmcache:
      size-gb: 1200
      config: {lmcache.mp.host: "tcp://127.0.0.1", lmcache.mp.mq_timeout: 1200}
      server:
        timeout: 240
        flags:
          l1-init-size-gb: 20
          l1-read-ttl-seconds: 7200
          chunk-size: 256
          max-workers: 8
          eviction-policy: LRU
          instance-id: ${{ node.hostname }}-${{ run }}
  router:
    after: []  # it starts first, and waits for the workers itself
    timeout: 3840
    flags:
      worker-startup-timeout-secs: 1800
      policy: consistent_hash
      prefill-policy: consistent_hash
      decode-policy: round_robin
      log-level: info
  env:
    VLLM_USE_V1: 1
    VLLM_ROCM_USE_AITER: 1
    VLLM_ROCM_USE_AITER_RMSNORM: 1
    VLLM_DISABLE_REQUEST_ID_RANDOMIZATION: 1
    NCCL_CUMEM_ENABLE: 1
    HSA_ENABLE_SDMA: 1
    VLLM_ROCM_USE_AITER_MLA: 0
    VLLM_ROCM_USE_AITER_FUSION_SHARED_EXPERTS: 0
    VLLM_ROCM_USE_AITER_FP4BMM: 0
    VLLM_ROCM_USE_AITER_PAGED_ATTN: 0
    VLLM_USE_AITER_TRITON_SILU_MUL: 0
    VLLM_ROCM_QUICK_REDUCE_QUANTIZATION: INT4
    VLLM_ENGINE_READY_TIMEOUT_S: 3600
    VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS: 1200
    NIXL_UCX_ERR_HANDLING_MODE: none  # else UCX leaves out the transports that cannot handle a peer's failure
    # As upstream's cluster has them. A site file's `env` wins over these.
    UCX_IB_GID_INDEX: 1
    UCX_NET_DEVICES: all
    UCX_TLS: tcp,self,shm,rocm_ipc,rocm_copy,cma
    UCX_SOCKADDR_TLS_PRIORITY: tcp
    UCX_MEMTYPE_CACHE: y
    UCX_RNDV_SCHEME: get_zcopy
    UCX_RNDV_THRESH: 4k
    UCX_ROCM_IPC_MIN_ZCOPY: 0

benchmark:
  flags:
    server-metrics: ${{ vllm.metrics_urls }}
