name: Checks

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: checks-${{ github.ref }}
  cancel-in-progress: true

jobs:
  locks:
    name: Locks are not stale, and nothing moves behind them
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: pipx install .
      - run: imagebuilder lock --check
      - run: imagebuilder audit --format github dockerfiles recipes

  tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    # The tests start engines and a Slurm of their own, as root on Debian 12.
    container:
      image: python:3.11-bookworm
      options: --privileged --volume /root/.cache
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
      - run: bash .ci/run
