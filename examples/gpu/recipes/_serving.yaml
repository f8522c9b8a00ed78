# The tiny model's server, for both recipes. The trial sets `device` and `gpus` for a rehearsal on the CPU.
target: tiny
model: {name: tiny}
scripts: {server: recipes/server.py}
about: {framework: torch, precision: fp32}
vars: {device: cuda, gpus: 1, start: cold}
ports: [http]
services:
  server:
    command: python3 ${{ scripts.server }} ${{ model.path }} ${{ port.http }} ${{ device }} ${{ start }}
    gpus: ${{ gpus }}
    env: {TRITON_CACHE_DIR: /cache/triton, OMP_NUM_THREADS: "1"}
    caches: [/cache/triton]
    ready: {port: http, path: /health}
