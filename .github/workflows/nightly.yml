# docs/nightly.md lists the repository's variables and secrets, and gives the same job for cron.
name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions: {}

concurrency:
  group: nightly

jobs:
  nightly:
    strategy:
      fail-fast: false
      matrix:
        target: ${{ fromJSON(vars.NIGHTLY_TARGETS || '["demo-cpu"]') }}
    runs-on: ${{ vars.NIGHTLY_RUNNER || 'ubuntu-24.04' }}
    permissions:
      contents: read
      packages: write
    env:
      TARGET: ${{ matrix.target }}
      IMAGEBUILDER_REGISTRY: ${{ vars.IMAGEBUILDER_REGISTRY }}
      IMAGEBUILDER_SHARED_STORE: ${{ vars.IMAGEBUILDER_SHARED_STORE }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: pipx install --force .
      - if: startsWith(vars.IMAGEBUILDER_REGISTRY, 'ghcr.io/') || startsWith(vars.IMAGEBUILDER_SHARED_STORE, 'ghcr.io/')
        env:
          TOKEN: ${{ github.token }}
        run: printenv TOKEN | docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin
      - run: imagebuilder nightly "$TARGET" --bisect --output nightly
      - if: ${{ !cancelled() }}
        run: |
          cat nightly/report.md >> "$GITHUB_STEP_SUMMARY"
          cp "locks/$TARGET.lock" nightly/promoted.lock
          for kind in built anchor.lock anchor.built; do
            if [ -f "locks/$TARGET.$kind" ]; then cp "locks/$TARGET.$kind" "nightly/promoted.$kind"; fi
          done
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: nightly-${{ matrix.target }}
          path: nightly

  # Apart, so that the job which compiles upstream's code cannot write to the repository.
  pull-request:
    needs: nightly
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          pattern: nightly-*
          path: ${{ runner.temp }}/nights
      - env:
          GH_TOKEN: ${{ github.token }}
        run: .github/propose-locks "$RUNNER_TEMP/nights"
