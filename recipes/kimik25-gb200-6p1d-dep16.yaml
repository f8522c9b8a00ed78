description: Kimi-K2.5 on 10 GB200 nodes through Dynamo, 6 prefill workers and a DP16 decode worker
extends: _kimik25-gb200
nodes: 10
vars: {decode_batch: 512}
sweep: {concurrency: [3072, 4096]}

vllm:
  roles:
    prefill: {workers: 6}
    decode: {dp: 16}
