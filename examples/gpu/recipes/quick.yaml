description: A second of the tiny model, for the guards and for `compare`
extends: _serving.yaml
scripts: {ask: recipes/ask.py}
vars: {start: warm, seconds: 1}
compare: {metric: output_throughput, better: higher, margin: 5%}

benchmark:
  command: python3 ${{ scripts.ask }} ${{ port.http }} ${{ seconds }} ${{ results }}/speed.json
  metrics: json
