import os
import subprocess
from pathlib import Path

from tests.support.git import Repo
from tests.support.packages import write_files
from tests.support.programs import tool_path


def test_the_workflows_pass_actionlint():
    workflows = sorted((Path(__file__).parents[3] / ".github/workflows").glob("*.yml"))
    done = subprocess.run([tool_path("actionlint", "actionlint"), *workflows], capture_output=True, text=True)
    assert len(workflows) == 2 and done.returncode == 0, done.stdout


def test_the_pull_request_has_the_list_of_builds_with_the_lock(tmp_path):
    remote, files = tmp_path / "remote.git", {"locks/a.lock": "old", "locks/b.lock": "same"}
    repo = Repo(tmp_path / "project", files)
    repo.git("init", "--bare", str(remote))
    repo.git("remote", "add", "origin", str(remote))
    night = {"promoted.lock": "new", "promoted.built": "builds", "report.md": "report"}
    write_files(tmp_path / "nights/nightly-a", night)
    write_files(tmp_path / "nights/nightly-b", {**night, "promoted.lock": "same"})
    write_files(tmp_path / "bin", {"gh": "#!/bin/sh\n"})
    (tmp_path / "bin/gh").chmod(0o755)
    script = Path(__file__).parents[3] / ".github/propose-locks"
    env = {**os.environ, "PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}
    subprocess.run([script, tmp_path / "nights"], cwd=repo.path, env=env, check=True)
    changed = repo.git("show", "--name-only", "--format=", "origin/nightly-locks").split()
    assert changed == ["locks/a.built", "locks/a.lock", "locks/b.built"]
