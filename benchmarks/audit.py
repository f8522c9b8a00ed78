"""Auditing a thousand files must take at most 3 times as long as only parsing them.

    python benchmarks/audit.py [FOLDER]

Without a folder, the files are generated in the shapes and proportions of a benchmarking repository. The two sides
take turns, each run in a new process so that no cache is warm, and the best processor time of each counts. Starting
Python and importing are left out. Parsing means reading each file and building its tree with the parsers that audit
uses, the shell of each RUN included. Auditing includes finding the files and writing the report.
"""

import multiprocessing
import sys
import tempfile
import time
from pathlib import Path

import yaml

from imagebuilder.audit import formats
from imagebuilder.audit.auditor import audit_paths
from imagebuilder.audit.discovery import kind_of
from imagebuilder.audit.dockerfiles import shell_of
from imagebuilder.audit.shell.syntax import parse_shell
from imagebuilder.common.errors import BadInput
from imagebuilder.common.files import read_text
from imagebuilder.model.dockerfile import parse_dockerfile

GOAL = 3.0
ROUNDS = 5

LIBRARY_FUNCTION = """
# Waits until the service answers, and prints its log if it does not.
helper_{n}() {{
    local port="$1" log="$2" attempts="${{ATTEMPTS_{n}:-120}}"
    for ((i = 0; i < attempts; i++)); do
        if curl --silent --fail "http://127.0.0.1:$port/health" >/dev/null; then
            return 0
        fi
        sleep 1
    done
    echo "no answer on port $port" >&2
    tail -n 50 "$log" || true
    return 1
}}
"""
SETTING = """
# Measured on this hardware: larger values cost memory and gain nothing.
export SETTING_{n}="${{SETTING_{n}:-{n}}}"
if [[ "$TP" -lt {n} && -n "${{DEVICES:-}}" ]]; then
    echo "lowering setting {n} for TP=$TP"
    EXTRA+=(--setting-{n} "$((SETTING_{n} / 2))")
fi
"""
INSTALLS = """
VERSION="${{VERSION:-0.{n}.1}}"
add_packages --no-deps "lmcache==$VERSION" pandas
if ! python3 -c "import store" 2>/dev/null; then
    git clone https://example.org/store.git /opt/store
    (cd /opt/store && git checkout "${{STORE_REF:-main}}" && pip install -e .)
fi
"""
SERVE = """
SERVER=(vllm serve "$MODEL" --port "$PORT" --tensor-parallel-size "$TP" "${EXTRA[@]}")
"${SERVER[@]}" > "$RESULTS/server.log" 2>&1 &
helper_1 "$PORT" "$RESULTS/server.log"
python3 benchmark_serving.py --model "$MODEL" --max-concurrency "$CONC" | tee "$RESULTS/client.log"
"""
STEP = """
# Component {n}, built from source because no wheel exists for this architecture.
ARG REPO_{n}=https://example.org/component{n}.git
ARG REF_{n}=v1.{n}.0
ENV PREFIX_{n}=/opt/component{n} JOBS=32
RUN apt-get update && apt-get install -y --no-install-recommends cmake ninja-build && rm -rf /var/lib/apt/lists/*
RUN git clone "${{REPO_{n}}}" /tmp/src && cd /tmp/src && git checkout "${{REF_{n}}}" && \\
    mkdir build && ./configure --prefix="${{PREFIX_{n}}}" --with-rocm=/opt/rocm && make -j"$JOBS" && \\
    pip install --no-build-isolation . pyyaml && \\
    echo "REF_{n}=${{REF_{n}}}" >> /app/versions.txt && rm -rf /tmp/src
"""
ENTRY = """
m{n}-fp8-h200-vllm:
  image: vllm/vllm-openai:v0.{n}.0
  model-prefix: m{n}
  runner: h200
  precision: fp8
  framework: vllm
  multinode: false
  scenarios:
    agentic-coding:
    - search-space:
      - {{tp: 8, kv-offloading: none, conc-list: [1, 2, 4, 8, 16]}}
      - {{tp: 8, kv-offload-backend: {{name: lmcache, version: 0.{n}.1}}, conc-list: [32, 48]}}
"""


def repeated(template, count):
    return "".join(template.format(n=n) for n in range(count))


def recipe(n):
    flags = {f"flag-{index}": index for index in range(25)}
    environment = {f"VARIABLE_{index}": "1" for index in range(6)}
    backend = {"type": "vllm", "prefill_environment": environment, "decode_environment": dict(environment)}
    return yaml.safe_dump(
        {
            "name": f"model-gb200-{n}p1d-tep4",
            "model": {"path": "model", "container": f"vllm/vllm-openai:v0.{n}.0", "precision": "fp4"},
            "dynamo": {"version": "1.0.1", "install": True},
            "setup_script": "deps.sh",
            "resources": {"gpu_type": "gb200", "gpus_per_node": 4, "prefill_nodes": n, "decode_nodes": 1},
            "backend": {**backend, "vllm_config": {"prefill": flags, "decode": dict(flags)}},
            "benchmark": {"type": "sa-bench", "isl": 8192, "osl": 1024, "concurrencies": "4x8x16"},
        }
    )


def generate(folder):
    """597 recipes, 300 job scripts of which a third install, 100 Dockerfiles, a library, a setup script, a config."""
    files = {
        "benchmarks/benchmark_lib.sh": 'add_packages() { python3 -m pip install "$@"; }\n'
        + repeated(LIBRARY_FUNCTION, 100),
        "configs/deps.sh": "pip install msgpack\n",
        "configs/master.yaml": repeated(ENTRY, 200),
    }
    for n in range(597):
        files[f"recipes/{n % 20}/gb200-{n}p1d-tep4.yaml"] = recipe(n)
    for n in range(300):
        body = repeated(SETTING, 20) + (INSTALLS.format(n=n) if n % 3 == 0 else "") + SERVE
        files[f"benchmarks/single_node/agentic/m{n}_fp8_h200.sh"] = (
            'source "$(dirname "$0")/../../benchmark_lib.sh"\n' + body
        )
    for n in range(100):
        files[f"docker/image{n}.Dockerfile"] = f"ARG BASE=rocm/dev:{n}\nFROM ${{BASE}}\n" + repeated(STEP, 6)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def only_parse(kinds):
    for path, kind in kinds.items():
        try:
            text = read_text(Path(path))
            if kind == "script":
                parse_shell(text.encode())
            elif kind == "yaml":
                list(yaml.compose_all(text, Loader=yaml.CBaseLoader))
            else:
                for instruction in parse_dockerfile(text).instructions:
                    if instruction.keyword == "RUN" and (source := shell_of(path, instruction)):
                        parse_shell(source.data)
        except (BadInput, yaml.YAMLError):
            continue


def report(folder):
    list(formats.as_text(audit_paths([folder])))


def seconds(work, argument):
    start = time.process_time()
    work(argument)
    return time.process_time() - start


def seconds_in_a_new_process(work, argument):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(seconds, (work, argument))


def measure(folder):
    audit = audit_paths([folder])
    kinds = {path: kind_of(path, named=False) for path in audit.files}
    rounds = [
        (seconds_in_a_new_process(only_parse, kinds), seconds_in_a_new_process(report, folder)) for _ in range(ROUNDS)
    ]
    parsing, auditing = map(min, zip(*rounds, strict=True))
    print(formats.summary(audit))
    print(f"parse {parsing:.2f} s, audit {auditing:.2f} s: {auditing / parsing:.2f}× (goal: at most {GOAL:g}×)")
    return int(auditing / parsing > GOAL)


def main():
    if sys.argv[1:]:
        return measure(Path(sys.argv[1]))
    with tempfile.TemporaryDirectory() as folder:
        generate(Path(folder))
        return measure(Path(folder))


if __name__ == "__main__":
    sys.exit(main())
