"""Each step tries one promise, and returns what it saw. It raises `Broken` if the promise is not kept."""

import contextlib
import json
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from trial import machine_image
from trial.project import KERNELS, Broken, Trial, ask_driver, expect

_KERNEL_FILE = "rms_norm_kernel.cubin"
_SCRIPT = re.compile(rb"/imagebuilder/.*/(server|ask)\.py\0")
_WAIT_SECONDS = 180
# Twice the time that a stopped process gets.
_STOP_SECONDS = 20


def image(trial: Trial) -> str:
    """An image of this machine's own torch verifies."""
    trial.write_files()
    kernels = {"good": KERNELS, "slow": KERNELS.replace("LAUNCHES = 1", "LAUNCHES = 3"), "other": KERNELS}
    machine_image.pack(trial.root / "images", kernels, trial.options.leave_out)
    trial.adopt("tiny", "good", trial.hardware)
    size = max(file.stat().st_size for file in (trial.root / "images/blobs/sha256").iterdir())
    return f"{size / 1e9:.1f} GB for {trial.hardware}, verified and exported"


def doctor(trial: Trial) -> str:
    """`doctor` finds nothing that would stop a run."""
    checks = json.loads(trial.call("doctor", "tiny", "--site", "site.yaml", "--json").stdout)["checks"]
    return "; ".join(check["detail"] for check in checks if check["name"] in ("runtime", "gpus"))


def sweep(trial: Trial) -> str:
    """A sweep passes with no alarm, names the GPU and the driver, and records that the kernel was compiled."""
    shutil.rmtree(trial.root / "jit", ignore_errors=True)
    result = _clean_run(trial, "sweep", warned_of="was compiled during the measurement")
    expect(_compiled_kernels(result), "the first run records no compiled kernel")
    [host] = result["hosts"]
    if trial.has_gpu:
        seen = f"{host['gpus'][0]}, {host['driver']}"
        expect(seen in ask_driver("gpu=name,driver_version"), f"the result has another GPU or driver: {seen}")
        expect(all(cell["load"][0]["gpus"] for cell in result["cells"]), "a cell lacks the GPU's clocks")
    rates = [cell["metrics"]["measurements"][0]["output_tokens_per_s"] for cell in result["cells"]]
    return f"{', '.join(f'{rate:.0f}' for rate in rates)} tokens/s on {host['gpus']}, driver {host['driver']}"


def cache(trial: Trial) -> str:
    """The second run finds its kernel, and compiles nothing."""
    result = _clean_run(trial, "sweep")
    uses = [use for cell in result["cells"] for use in cell["caches"]]
    expect(uses[0]["found_files"] and uses[0]["found_from"], "the second run found an empty cache")
    expect(not any(use["compiled"] for use in uses), f"the second run compiled again: {uses}")
    return f"found {uses[0]['found_files']} files from {uses[0]['found_from'][0]}, and compiled none"


def report(trial: Trial) -> str:
    """The report has plots, and marks the run that compiled while it measured."""
    text = trial.call("report", "results/sweep", "--html", "report.html").stdout
    plots = (trial.root / "report.html").read_text().count("<svg")
    expect(plots, "the page has no plot")
    expect("COMPILING" in text, "the first run is not marked")
    return f"{plots} plots in {trial.root / 'report.html'}"


def swapped_kernel(trial: Trial) -> str:
    """An edited kernel taints its cell, and what it compiled does not reach the next run."""
    before = _clean_run(trial, "quick")["cells"][0]["caches"][0]
    expect(not before["compiled"], "the cache was not warm")
    (trial.root / "edited").mkdir(exist_ok=True)
    (trial.root / "edited/tiny_kernels.py").write_text(KERNELS.replace("row * row", "row * row * 2"))
    swapped = trial.run("swapped", status=1)
    tainted = [taint["path"] for taint in swapped["cells"][0]["tainted"]]
    expect(any("tiny_kernels" in path for path in tainted), f"the cell is not tainted by the kernel: {tainted}")
    expect(_compiled_kernels(swapped), "the edited kernel was never compiled")
    after = _clean_run(trial, "quick")["cells"][0]["caches"][0]
    expect(after["found"] == before["found"], "the edited kernel stayed in the cache")
    return f"tainted by {tainted[0]}; the next run found the cache as it was"


def ctrl_c(trial: Trial) -> str:
    """Ctrl-C leaves no process on the GPU."""
    return _end_a_run(trial, signal.SIGINT)


def kill_9(trial: Trial) -> str:
    """Nor does a kill, which imagebuilder cannot answer."""
    return _end_a_run(trial, signal.SIGKILL)


def other_gpu(trial: Trial) -> str:
    """An image for another GPU is refused before its server starts."""
    other = "h100" if "b200" in trial.hardware else "b200"
    try:
        trial.adopt("other", "other", other)
    except Broken:
        if trial.has_gpu or "is a CPU-only build" not in trial.log.read_text():
            raise
        return f"verify already refuses this machine's CPU-only torch for {other}"
    recipe = "extends: quick.yaml\ntarget: other\nvars: {device: cuda, gpus: 1}\n"
    (trial.root / "recipes/other.yaml").write_text(recipe)
    status, cause = (1, "is built for sm_") if trial.has_gpu else (3, "the node offers 0")
    result = trial.run("other", status=status)
    expect(cause in result["error"], f"it was refused for another reason: {result['error']}")
    expect(not list(Path(result["folder"]).rglob("*.log")), "a container was started")
    return result["error"]


def _clean_run(trial: Trial, recipe: str, warned_of: str | None = None) -> dict:
    """Run a recipe, which may give that one warning and no other."""
    result = trial.run(recipe)
    warnings = [warning for warning in result["warnings"] if not (warned_of and warned_of in warning)]
    expect(result["verified"] and not result["tainted"], "the run is not verified and untainted")
    expect(not warnings, f"a clean run warned: {warnings}")
    for cell in result["cells"]:
        expect(cell["outside_code"] is not None, f"the run was not observed: {cell['unobserved']}")
    if trial.has_gpu:
        server_log = Path(result["folder"], result["cells"][0]["logs"]["server"])
        expect("the weights are on cuda" in server_log.read_text(), "the server did not use the GPU")
    return result


def _compiled_kernels(result: dict) -> list[dict]:
    compiled = [file for cell in result["cells"] for use in cell["caches"] for file in use["compiled"]]
    return [file for file in compiled if file["path"].endswith(_KERNEL_FILE)]


def _end_a_run(trial: Trial, number: signal.Signals) -> str:
    """Signal a run whose server is decoding, and wait for its processes to go."""
    others = _processes(trial)
    earlier_logs = set(trial.root.glob("results/quick/*/cells/*/benchmark.log"))

    def is_decoding() -> bool:
        logs = set(trial.root.glob("results/quick/*/cells/*/benchmark.log")) - earlier_logs
        return any("the server answers" in log.read_text() for log in logs)

    # A script that was started in the background would pass on that it ignores Ctrl-C.
    command = ["env", "--default-signal=INT", "imagebuilder", "run", "quick", "--set", "seconds=300"]
    with trial.log.open("a") as log, subprocess.Popen(command, cwd=trial.root, env=trial.env, stderr=log) as run:
        _wait(lambda: is_decoding() or run.poll() is not None, _WAIT_SECONDS)
        was_decoding = is_decoding()
        ours = _processes(trial) - others
        run.send_signal(number)
        signalled = time.monotonic()
        _wait(lambda: not _processes(trial) - others, _STOP_SECONDS)
        seconds = time.monotonic() - signalled
    expect(was_decoding, "the server never answered")
    on_gpu = [process for process in ours if process.startswith("GPU")]
    expect(on_gpu or not trial.has_gpu, "nvidia-smi never listed the server")
    expect(not (left := _processes(trial) - others), f"still there: {left}")
    return f"{len(on_gpu)} on the GPU and {len(ours) - len(on_gpu)} in all before, and none {seconds:.1f} s after"


def _processes(trial: Trial) -> set[str]:
    """Return those that the driver lists, and those whose command has one of the recipe's scripts."""
    found = set()
    if trial.has_gpu:
        found.update(f"GPU {pid}" for pid in ask_driver("compute-apps=pid"))
    for command in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if _SCRIPT.search(command.read_bytes()):
                found.add(command.parent.name)
    return found


def _wait(condition: Callable[[], object], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.1)


STEPS = (image, doctor, sweep, cache, report, swapped_kernel, ctrl_c, kill_9, other_gpu)
