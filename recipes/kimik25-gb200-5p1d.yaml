description: Kimi-K2.5 on 7 GB200 nodes through Dynamo, 5 prefill workers and a DP8 decode worker
extends: _kimik25-gb200
nodes: 7
vars: {decode_batch: 512}
sweep: {concurrency: [2048]}

vllm:
  roles:
    prefill: {workers: 5}
    decode: {dp: 8}
