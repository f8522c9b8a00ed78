description: Qwen3-8B under SGLang on GB300, with and without a prefill worker; 1k tokens in and 1k out
extends: _sglang
target: sglang-gb300
gpus-per-node: 4
