description: The needle test against SmolLM2 on the CPU, at lengths that so small a model can manage
extends: _serving.yaml
scripts: {needle: "shipped:needle"}

benchmark:
  command: python3 ${{ scripts.needle }}
  flags:
    url: http://127.0.0.1:${{ port.router }}
    model: ${{ model.served_as }}
    lengths: "200,500"
    depths: "0.1,0.5,0.9"
    max-tokens: 24
    output: ${{ results }}/needle.json
  metrics: needle
  timeout: 900
