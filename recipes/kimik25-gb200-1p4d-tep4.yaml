description: Kimi-K2.5 on 5 GB200 nodes through Dynamo, 1 prefill worker and 4 TP4 decode workers
extends: _kimik25-gb200
nodes: 5
vars: {decode_batch: 16}
sweep: {concurrency: [4, 8, 16, 32, 64, 128, 256]}

vllm:
  roles:
    prefill: {workers: 1}
    decode: {workers: 4, tp: 4, flags: {all2all-backend: null}}
