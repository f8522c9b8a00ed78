"""The steps that try `compare`, which take minutes and so must be asked for."""

import collections
import json
import shutil

from trial.project import Trial, expect


def planted_slowdown(trial: Trial) -> str:
    """An image that launches its kernel three times over is found to be slower."""
    locks = trial.root / "locks"
    shutil.copy(locks / "tiny.lock", trial.root / "good.lock")
    try:
        trial.adopt("tiny", "slow", trial.hardware)
        shutil.copy(locks / "tiny.lock", trial.root / "slow.lock")
    finally:
        trial.adopt("tiny", "good", trial.hardware)
    verdict = _compare(trial, "slow.lock", "planted", most_runs=24)
    expect(verdict == "regressed", f"the verdict is {verdict}")
    return (trial.root / "planted.md").read_text()


def equal_images(trial: Trial) -> str:
    """Equal images raise no alarm. Undecided is none."""
    numbers = range(1, trial.options.compare + 1)
    verdicts = collections.Counter(_compare(trial, "good.lock", f"equal-{n}", most_runs=8) for n in numbers)
    expect(verdicts.keys() <= {"passed", "undecided"}, f"the verdicts are {dict(verdicts)}")
    return ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items())


def _compare(trial: Trial, new: str, name: str, most_runs: int) -> str:
    options = ["--old", "good.lock", "--new", new, "--max-runs", str(most_runs), "--restart"]
    done = trial.call("compare", "quick", *options, "--markdown", f"{name}.md", "--json", status=None)
    verdict = json.loads(done.stdout or "{}").get("verdict")
    expect(verdict, f"there is no verdict: {done.stderr[-1500:]}")
    return verdict


STEPS = (planted_slowdown, equal_images)
