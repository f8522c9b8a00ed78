# What the Kimi-K2.7 recipes share.
extends: [_agentic, _jit-caches]
target: kimik27-mi355x
model: {name: amd/Kimi-K2.7-Code-MXFP4}
about: {model-prefix: kimik2.7, precision: fp4}
vars:
  dataset: semianalysis_cc_traces_weka_062126_256k

benchmark:
  flags:
    warmup-requests-per-lane: null
    agentic-cache-warmup-duration: 600
