# Keeps compiled kernels between runs, for each image and role. Without it, every launch compiles them again.
vllm:
  caches: [/opt/vllm_cache]
  env:
    AITER_JIT_DIR: /opt/vllm_cache/aiter_jit
    FLASHINFER_WORKSPACE_BASE: /opt/vllm_cache/flashinfer
    TRITON_CACHE_DIR: /opt/vllm_cache/triton
    VLLM_CACHE_ROOT: /opt/vllm_cache/vllm
