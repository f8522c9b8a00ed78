description: AIPerf against SmolLM2 on the CPU, at two concurrencies
extends: _serving.yaml
compare: {metric: output_throughput, margin: 10%}
vars: {isl: 64, osl: 16}
sweep:
  concurrency: [1, 4]

benchmark:
  command: aiperf profile
  flags:
    url: http://127.0.0.1:${{ port.router }}
    model: ${{ model.served_as }}
    tokenizer: ${{ model.path }}
    endpoint-type: chat
    streaming: true
    concurrency: ${{ concurrency }}
    request-count: 8
    warmup-request-count: 1
    isl: ${{ isl }}
    osl: ${{ osl }}
    extra-inputs: ignore_eos:true
    use-server-token-count: true
    random-seed: 42
    workers-max: 1
    record-processors: 1
    no-gpu-telemetry: true
    no-server-metrics: true
    ui: none
    output-artifact-dir: ${{ results }}
  metrics: aiperf
  timeout: 900
