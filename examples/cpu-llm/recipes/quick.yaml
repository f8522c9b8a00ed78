description: A second or two of llama.cpp alone, for `trial`
target: cpu-llm-trial
compare: {metric: output_throughput, margin: 10%}
scripts: {ask: ask.py}
mounts: [{source: gguf, destination: /gguf}]
ports: [server]

services:
  server:
    command: sh /opt/launcher/serve
    flags:
      model: /gguf/model.gguf
      host: 127.0.0.1
      port: ${{ port.server }}
      threads: 1
      ctx-size: 512
      cache-prompt: false
      offline: true
      ui: false
    ready: {port: server, path: /health}

benchmark:
  command: python3 ${{ scripts.ask }} http://127.0.0.1:${{ port.server }}/completion ${{ results }}/speed.json
  metrics: json
  timeout: 300
