description: The real vllm-router in front of two small servers that speak through the compiled msgspec
target: demo-cpu
ports: [first, second, http, metrics]
scripts:
  server: recipes/demo-cpu/server.py
  client: recipes/demo-cpu/client.py
sweep:
  concurrency: [1, 4]
servers: shared

services:
  first:
    command: python3 ${{ scripts.server }} ${{ port.first }}
    ready: {port: first, path: /health}
  second:
    command: python3 ${{ scripts.server }} ${{ port.second }}
    ready: {port: second, path: /health}
  router:
    command: >-
      vllm-router --policy round_robin --worker-startup-check-interval 1
      --host 127.0.0.1 --port ${{ port.http }}
      --prometheus-host 127.0.0.1 --prometheus-port ${{ port.metrics }}
      --worker-urls http://127.0.0.1:${{ port.first }} http://127.0.0.1:${{ port.second }}
    after: [first, second]
    ready: {port: http, path: /health}

benchmark:
  command: python3 ${{ scripts.client }} ${{ port.http }} ${{ concurrency }} ${{ results }}/metrics.json
  metrics: json
