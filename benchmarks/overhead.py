"""Our fixed costs, as ratios from one run: scripts/with-engine .venv/bin/python benchmarks/overhead.py

The image is demo-cpu on the bootstrapped base. Its peer is the Dockerfile that a team would write for it.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
ROUNDS = 15
DOCKERFILE = """
FROM {base}
COPY wheels /wheels
RUN python3 -m pip install --break-system-packages --no-index --find-links /wheels vllm-router==0.1.17
RUN python3 -m pip install --break-system-packages --no-index --find-links /wheels msgspec==0.19.0
"""


def run(*command: object) -> str:
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def seconds(command: list[object]) -> float:
    started = time.perf_counter()
    run(*command)
    return time.perf_counter() - started


def compare(case: str, ours: list[object], peer: list[object], goal: float) -> bool:
    """The two take turns, so that a busy moment slows both."""
    pairs = [(seconds(ours), seconds(peer)) for _ in range(ROUNDS + 1)][1:]
    ratios = sorted(theirs / mine for mine, theirs in pairs)
    mine, theirs = (statistics.median(column) for column in zip(*pairs, strict=True))
    ratio = statistics.median(ratios)
    print(
        f"{case}: {mine:.3f} s against {theirs:.3f} s,",
        f"{ratio:.2f}x as fast ({ratios[0]:.2f} to {ratios[-1]:.2f}); goal {goal:g}x",
    )
    return ratio >= goal


def main() -> int:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    base, ours = run(ROOT / "scripts/bootstrap-base"), [Path(sys.executable).with_name("imagebuilder")]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        build = [*ours, "build", "demo-cpu", "--tag", "overhead:ours"]
        run(*ours, "init", "--base", base)
        run(*build)
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", "peer/wheels", "--only-binary=:all:"]
        run(*download, "--python-version=3.11", "vllm-router==0.1.17", "msgspec==0.19.0")
        Path("peer/Dockerfile").write_text(DOCKERFILE.format(base=base))
        buildx, docker = (
            ["docker", "buildx", "build", "--quiet", "--tag", "overhead:peer", "peer"],
            [sys.executable, "-c", "import docker"],
        )
        met = [
            compare("build with nothing changed, against a cached buildx build", build, buildx, 2),
            compare("--help, against import docker", [*ours, "--help"], docker, 1),
            compare("lock --check, against import docker", [*ours, "lock", "--check"], docker, 1),
        ]
        run("docker", "rmi", "overhead:ours", "overhead:peer")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
