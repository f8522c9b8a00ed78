"""Faults that reviewers found by eye in real pull requests, rewritten small, through the command line."""

from tests.support.cli import imagebuilder

FILES = {
    "docker/serving.Dockerfile": r"""
        ARG BASE=rocm/vllm-dev:ci@<digest>
        FROM ${BASE}
        ARG VLLM_REPO=https://example.org/someone/vllm.git
        ARG VLLM_REF=wide-ep-v3  #! git-branch
        RUN git clone "${VLLM_REPO}" /src/vllm && \
            cd /src/vllm && git checkout "${VLLM_REF}" && \  #! swallowed-checkout
            pip uninstall -y vllm 2>/dev/null || true && \
            pip install --no-deps .
        ARG TRANSPORTS=1
        RUN if [ "${TRANSPORTS}" != 1 ]; then echo skipped; else set -e && \
              cd /opt && \
              git clone --no-checkout --filter=blob:none https://example.org/ROCm/rocm-systems.git && \
              cd rocm-systems && git sparse-checkout set projects/rocshmem && \
              git checkout develop && \  #! git-branch
              cd /opt && git clone --depth 1 https://example.org/ROCm/rocm-systems.git second && \  #! git-branch
              # kernels for expert parallelism
              git clone https://example.org/ROCm/DeepEP.git && \  #! git-branch
              cd DeepEP && make; \
            fi
    """,
    "configs/amd-master.yaml": """
        big-fp4-mi355x-vllm:
          image: vllm/vllm-openai-rocm:v1@<digest>
          model-prefix: big
          runner: cluster:mi355x-lab
          precision: fp4
          framework: vllm
          multinode: false
          scenarios:
            agentic-coding:
            - search-space:
              - {tp: 8, spec-decoding: mtp, kv-offload-backend: {name: lmcache, version: "0.5.5rc5+rocm7.2"}}
              - tp: 8
                spec-decoding: mtp
                kv-offload-backend: {name: lmcache, version: "0.5.5.dev114+rocm7.2"}  #! version-mismatch
    """,
    "benchmarks/benchmark_lib.sh": """
        add_packages() {
            local installer=(python3 -m pip install)
            if is_managed; then installer+=(--break-system-packages); fi
            "${installer[@]}" "$@"
        }
    """,
    "benchmarks/single_node/agentic/big_fp4_mi355x_mtp.sh": r"""
        source "$(dirname "$0")/../../benchmark_lib.sh"
        LMCACHE_VERSION="0.5.5rc5+rocm7.2"
        add_packages --no-deps "lmcache==${LMCACHE_VERSION}" \  #! install-at-start
            --find-links https://example.org/LMCache/LMCache/releases/expanded_assets/v0.5.5rc5-rocm
    """,
    "benchmarks/single_node/agentic/rolling.sh": r"""
        source "$(dirname "$0")/../../benchmark_lib.sh"
        LMCACHE_VERSION="${LMCACHE_VERSION:-0.5.5.dev60+rocm7.2}"
        PAGE=https://example.org/LMCache/LMCache/releases/expanded_assets/nightly-rocm
        add_packages --no-deps sortedcontainers==2.4.0 \  #! install-at-start
            "lmcache==${LMCACHE_VERSION}" --find-links "$PAGE"  #! pip-nightly
    """,
    "benchmarks/single_node/agentic/offload.sh": """
        if ! python3 -c "import mooncake.store" >/dev/null 2>&1; then
            SOURCE="${SOURCE:-/opt/mooncake}"
            MOONCAKE_GIT_REF="${MOONCAKE_GIT_REF:-main}"  #! git-branch
            git clone https://example.org/kvcache-ai/Mooncake.git "$SOURCE"
            ( cd "$SOURCE"
              git checkout "$MOONCAKE_GIT_REF"
              mkdir build && cd build
              cmake .. -DWITH_STORE=ON  #! install-at-start
              make -j && make install )
        fi
        SERVER=(vllm serve "$MODEL")
        "${SERVER[@]}" > server.log 2>&1 &
    """,
    "recipes/disagg-gb200-1p4d-tep4.yaml": """
        name: team.big-disagg-gb200-1p4d-tep  #! name-mismatch
        model: {path: big, container: "vllm/vllm-openai@<digest>"}
        dynamo: {install: false}
        setup_script: install-deps.sh  #! missing-setup-script
        resources: {gpu_type: gb200}
    """,
}


def test_each_is_found_at_its_line(repository):
    expected = repository(FILES)
    report = imagebuilder("audit", ".", "--json", expect=1).json
    assert sorted((each["file"], each["line"], each["rule"]) for each in report["findings"]) == expected
    assert report["unknown"] == []
    mismatch = report["findings"][0]
    assert mismatch["values"] == {
        "component": "lmcache",
        "declared": "0.5.5.dev114+rocm7.2",
        "installed": "0.5.5rc5+rocm7.2",
    }
    assert mismatch["related"][0] == {"file": "benchmarks/single_node/agentic/big_fp4_mi355x_mtp.sh", "line": 2}
    assert all(each["why"] and each["fix"] for each in report["findings"])


def test_the_text_names_the_values(repository):
    repository(FILES)
    text = imagebuilder("audit", expect=1).stdout
    for line in (
        "docker/serving.Dockerfile:4: warning[git-branch]: vllm is taken at the moving name wide-ep-v3 (VLLM_REF)",
        "docker/serving.Dockerfile:17: warning[git-branch]: DeepEP is taken from its default branch",
        "offload.sh:8: warning[install-at-start]: built from source when the job starts: Mooncake",
        "says tep, but the file disagg-gb200-1p4d-tep4.yaml says tep4",
    ):
        assert line in text


def test_a_config_alone_reaches_its_script(repository):
    repository(FILES)
    report = imagebuilder("audit", "configs/amd-master.yaml", "--json", expect=1).json
    assert [each["rule"] for each in report["findings"]] == ["version-mismatch", "install-at-start"]
