description: A few seconds of llama.cpp alone, for trying `compare`
extends: _serving.yaml
compare: {metric: output_throughput, margin: 10%}
scripts: {ask: ask.py}
ports: [server]
services: {router: null}

benchmark:
  command: python3 ${{ scripts.ask }} http://127.0.0.1:${{ port.server }}/completion ${{ results }}/speed.json
  metrics: json
  timeout: 300
