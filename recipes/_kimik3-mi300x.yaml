# Kimi-K3 on four MI300X nodes: two prefill, two decode, KV over MoRIIO. Each pool is TP2 × DP8, so EP16.
# It follows ROCm/MAD's recipe, and has not run on these GPUs from this file.
# The site file gives the weights, `rdma-devices` and `interface`.
# The recipes kimik3-mi300x and kimik3-mi300x-mori each run this in the image of their name.
model: {name: moonshotai/Kimi-K3, served-as: kimi-k3}
about: {model-prefix: kimik3, precision: fp4}
vars:
  tp: 2  # MAD's EP_TP_SIZE; data parallelism fills the rest of each pool
servers: shared
ports:
  http: 30000
  router_metrics: 29000
  discovery: 31367
  vllm: 20005
  dp_rpc: 13345
  kv: 9711
  ping: 61555
  handshake: 8405
  notify: 61005

x-pool: &pool
  nodes: 2
  tp: ${{ tp }}
  dp: auto
  expert-parallel: true

vllm:
  roles:
    prefill:
      <<: *pool
      flags:
        all2all-backend: mori_high_throughput
        compilation-config: {cudagraph_mode: NONE}  # enforce-eager crashes the engine's start on this stack
    decode:
      <<: *pool
      flags:
        all2all-backend: mori_low_latency
        compilation-config: {cudagraph_mode: FULL_AND_PIECEWISE}  # capture takes 5 to 7 silent minutes
        cudagraph-capture-sizes: [1, 2, 4, 8, 16, 32, 64, 128, 256]
  flags:
    gpu-memory-utilization: 0.68
    kv-cache-memory-bytes: 8000000000
    kv-cache-dtype: fp8
    block-size: 16
    enable-prefix-caching: false
    max-model-len: 320000
    max-num-batched-tokens: 2048
    max-num-seqs: 8
    trust-remote-code: true
    distributed-timeout-seconds: 7200
    reasoning-parser: kimi_k3
    mm-encoder-tp-mode: data
    safetensors-load-strategy: prefetch
    quantization-config: {moe: {weight: int4_per_group_32}}
    compilation-config: {custom_ops: [+quant_fp8]}
  connectors:
    moriio:
      config: {read_mode: false}
  router:
    flags: {log-level: info, policy: round_robin, prefill-policy: round_robin, decode-policy: round_robin}
    timeout: 300
  ready: {log: Application startup complete.}
  timeout: 10800
  caches: [/opt/vllm_cache]  # one for each role: a shared one hung decode
  env:
    AITER_JIT_DIR: /opt/vllm_cache/aiter_jit
    TRITON_CACHE_DIR: /opt/vllm_cache/triton
    VLLM_CACHE_ROOT: /opt/vllm_cache/vllm
    COMGR_CACHE_DIR: /opt/vllm_cache/comgr
    # The runtime
    HSA_ENABLE_IPC_MODE_LEGACY: 0
    HSA_NO_SCRATCH_RECLAIM: 1
    HSA_FORCE_FINE_GRAIN_PCIE: 1
    HSA_ENABLE_SDMA: 1
    HIP_FORCE_DEV_KERNARG: 1
    GPU_MAX_HW_QUEUES: 2
    # Kernels
    VLLM_USE_V1: 1
    VLLM_ROCM_USE_AITER: 1
    VLLM_ROCM_USE_AITER_MOE: 1
    VLLM_ROCM_USE_AITER_MHA: 1
    VLLM_ROCM_USE_AITER_RMSNORM: 1
    VLLM_ROCM_USE_AITER_MOE_SITUV2_A8W4: 1
    AITER_SITUV2_A8W4: 1
    VLLM_ROCM_USE_AITER_MLA: 0
    VLLM_ROCM_USE_AITER_PAGED_ATTN: 0
    VLLM_ROCM_USE_AITER_FUSION_SHARED_EXPERTS: 0
    VLLM_USE_AITER_TRITON_SILU_MUL: 0
    VLLM_SSM_CONV_STATE_LAYOUT: DS
    VLLM_SPARSE_INDEXER_MAX_LOGITS_MB: 64
    # Read by the vLLM fork
    K3_MLA_SINGLE_SPLIT: 1
    K3_MLA_FULL_PREFILL: 1
    K3_GROUP_ROUTING: 1
    K3_CHUNK_GATE_SLACK: 2
    K3_WRITE_READBACK: 1
    K3_WRITE_READBACK_BYTES: 8
    K3_WRITE_FENCE: 0
    K3_WRITE_DEVSYNC: 0
    # MoRI
    MORI_SHMEM_HEAP_SIZE: 8589934592
    MORI_NUM_QP_PER_PE: 8
    MORI_IB_ENABLE_RELAXED_ORDERING: 1
    VLLM_MORIIO_QP_PER_TRANSFER: 2
    VLLM_MORIIO_NUM_WORKERS: 4
    VLLM_MORIIO_TRANSFER_TIMEOUT_S: 600
    VLLM_MORIIO_DEFERRED_TIMEOUT_S: 1800
    # Timeouts
    VLLM_ENGINE_READY_TIMEOUT_S: 10800
    VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS: 3600
    VLLM_RPC_TIMEOUT: 300000
    VLLM_HANDSHAKE_TIMEOUT_MINS: 30
    NCCL_IB_TIMEOUT: 22
    TORCH_NCCL_HEARTBEAT_TIMEOUT_SEC: 1800
    TORCH_NCCL_ENABLE_MONITORING: 0
    TORCH_NCCL_DUMP_ON_TIMEOUT: 0
    TORCH_NCCL_BLOCKING_WAIT: 0
    TORCH_NCCL_ASYNC_ERROR_HANDLING: 1
    # RoCE on ConnectX-7, as upstream's cluster has it. A site file's `env` wins over these.
    NCCL_IB_GID_INDEX: 3
    MORI_IB_GID_INDEX: 3
    MORI_RDMA_TC: 41
    MORI_RDMA_SL: 0
    MORI_IO_SL: 1
    NCCL_IB_DISABLE: 0
    NCCL_NET_GDR_LEVEL: 3
    NCCL_CROSS_NIC: 1
    NCCL_IGNORE_CPU_AFFINITY: 1

scripts: {needle: "shipped:needle"}
benchmark:
  command: python3 ${{ scripts.needle }}
  flags:
    url: ${{ vllm.url }}
    model: ${{ model.served_as }}
    output: ${{ results }}/needle.json
    lengths: ${{ length }}
    concurrency: ${{ concurrency }}
  metrics: needle

arms:
  # 12 requests. Lengths are tokens; one of upstream's probes counts words (the flag `unit: words`).
  single:
    vars: {concurrency: 1}
    sweep:
      length: [50000, 100000, 200000, 280000]
      depth: [0.1, 0.5, 0.9]
    benchmark:
      flags: {depths: "${{ depth }}", max-tokens: 256, timeout: 600}
  # 57 requests, each with a needle of its own.
  concurrent:
    vars: {length: 50000}
    sweep: {concurrency: [1, 8, 16, 32]}
    benchmark:
      flags:
        depths: 0.15,0.35,0.55,0.75
        cycle-depths: true
        chars-per-token: 4
        max-tokens: 64
        timeout: 900
        extra-body: {chat_template_kwargs: {thinking: false}}
