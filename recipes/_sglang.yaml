# A small model under SGLang, on one GPU and then with prefill and decode apart. It has not run on a GPU from this file.
model: {name: Qwen/Qwen3-8B}
about: {model-prefix: qwen3, precision: bf16}
vars: {isl: 1024, osl: 1024}
sweep: {concurrency: [4, 16, 64]}
servers: shared

sglang:
  # SGLang points the caches of Triton, FlashInfer and DeepGEMM into its own.
  caches: [/opt/sglang_cache]
  env: {SGLANG_CACHE_DIR: /opt/sglang_cache, SGLANG_JIT_CACHE_DIR: /opt/sglang_cache/jit}
  flags:
    context-length: 4096
    mem-fraction-static: 0.85
    disable-radix-cache: true

benchmark:
  command: python3 -m sglang.benchmark.serving --backend sglang
  flags:
    base-url: ${{ sglang.url }}
    model: ${{ model.path }}
    served-model-name: ${{ model.served_as }}
    dataset-name: random-ids  # `random` downloads a data set that nothing pins
    tokenize-prompt: true  # as text, a prompt would come back as another number of tokens
    random-input-len: ${{ isl }}
    random-output-len: ${{ osl }}
    random-range-ratio: 1  # by default the lengths average half of these
    num-prompts: ${{ 10 * concurrency }}
    max-concurrency: ${{ concurrency }}
    output-file: ${{ results }}/summary.jsonl
    disable-tqdm: true
  warmup:
    num-prompts: ${{ 2 * concurrency }}
  metrics: sglang-bench

arms:
  together:
    sglang:
      roles: {serve: {tp: 1}}
  1p1d:
    sglang:
      roles: {prefill: {tp: 1}, decode: {tp: 1}}
      router: {}
