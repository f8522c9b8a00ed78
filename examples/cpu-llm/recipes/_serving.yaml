# llama.cpp behind vllm-router, for `throughput` and `needle`.
target: cpu-llm
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct, revision: main, served-as: smollm2}
scripts: {serve: serve.sh, to_gguf: to_gguf.py}
about: {framework: llama.cpp, precision: fp16}
vars: {threads: 1}
ports: [server, router, metrics]
servers: shared

services:
  server:
    command: sh ${{ scripts.serve }} ${{ scripts.to_gguf }} ${{ model.path }} llama-server
    flags:
      alias: ${{ model.served_as }}
      host: 127.0.0.1
      port: ${{ port.server }}
      threads: ${{ threads }}
      parallel: 4
      ctx-size: 4096
      # Or the second cell would find the first one's prompts already computed.
      cache-prompt: false
      offline: true
      ui: false
    ready: {port: server, path: /health}
  router:
    after: [server]
    command: vllm-router
    flags:
      worker-urls: http://127.0.0.1:${{ port.server }}
      policy: round_robin
      host: 127.0.0.1
      port: ${{ port.router }}
      prometheus-host: 127.0.0.1
      prometheus-port: ${{ port.metrics }}
      worker-startup-check-interval: 1
    ready: {port: router, path: /health}
