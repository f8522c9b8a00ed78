# InferenceX's agentic client: SemiAnalysis's fork of AIPerf, replaying coding-agent traces.
# It downloads the traces and the tokenizer from Hugging Face; a site file can pass HF_TOKEN under `secrets`.
vars:
  duration: 3600
  dataset: semianalysis_cc_traces_weka_062126

benchmark:
  target: aiperf-client
  command: aiperf profile
  flags:
    scenario: inferencex-agentx-mvp
    url: ${{ vllm.url }}
    endpoint: /v1/chat/completions
    endpoint-type: chat
    streaming: true
    model: ${{ model.served_as }}
    tokenizer: ${{ model.name }}
    tokenizer-trust-remote-code: true
    concurrency: ${{ concurrency }}
    benchmark-duration: ${{ duration }}
    unsafe-override: ${{ true if duration < 900 else null }}
    random-seed: 42
    stats-interval: 30
    failed-request-threshold: 0.10
    trajectory-start-min-ratio: 0.25
    trajectory-start-max-ratio: 0.75
    warmup-requests-per-lane: 10
    warmup-grace-period: 1800
    trace-idle-gap-cap-seconds: 300
    use-server-token-count: true
    gpu-telemetry: false
    num-dataset-entries: 393
    slice-duration: 1.0
    output-artifact-dir: ${{ results }}
    public-dataset: ${{ dataset }}
  env:
    AIPERF_DATASET_CONFIGURATION_TIMEOUT: 1800
    AIPERF_SERVICE_PROFILE_CONFIGURE_TIMEOUT: 1800
    HF_HOME: /opt/huggingface
  caches: [/opt/huggingface]
  metrics: aiperf
  max-failed: 0.10
