target: sample
env: {GREETING: hello}
sweep: {concurrency: [1, 2]}
benchmark:
  command: [python3, -c, "print('hi')"]
