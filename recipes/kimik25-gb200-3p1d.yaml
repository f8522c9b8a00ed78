description: Kimi-K2.5 on 7 GB200 nodes through Dynamo, 3 prefill workers and a DP16 decode worker
extends: _kimik25-gb200
nodes: 7
vars: {decode_batch: 256}
sweep: {concurrency: [512, 1024]}

vllm:
  roles:
    prefill: {workers: 3}
    decode: {dp: 16}
