description: SGLang's benchmark client against the tiny model, at three concurrencies
extends: _serving.yaml
scripts: {client: client/bench_serving.py}
vars: {isl: 64, osl: 32}
sweep:
  concurrency: [1, 4, 16]
servers: shared
prefix-cache: warm # The server has none.

benchmark:
  command: python3 ${{ scripts.client }}
  flags:
    backend: vllm
    base-url: http://127.0.0.1:${{ port.http }}
    model: ${{ model.path }}
    dataset-name: random-ids
    random-input-len: ${{ isl }}
    random-output-len: ${{ osl }}
    random-range-ratio: 1
    num-prompts: 16
    max-concurrency: ${{ concurrency }}
    output-details: true
    output-file: ${{ results }}/summary.jsonl
    disable-tqdm: true
  metrics: sglang-bench
  timeout: 600
