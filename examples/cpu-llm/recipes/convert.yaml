description: Convert the model to GGUF once, so that the many servers of `trial` start quickly
target: cpu-llm-trial
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct, revision: main}
scripts: {to_gguf: to_gguf.py}

benchmark:
  command: python3 ${{ scripts.to_gguf }} ${{ model.path }} ${{ results }}/model.gguf
