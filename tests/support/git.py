"""Real git repositories."""

import os
import subprocess
from pathlib import Path

from tests.support.packages import write_files

_IDENTITY = {
    f"GIT_{who}_{what}": value
    for who in ("AUTHOR", "COMMITTER")
    for what, value in (("NAME", "Test"), ("EMAIL", "test@example.com"))
}


class Repo:
    def __init__(self, path, files=None):
        self.path = Path(path)
        self.path.mkdir(parents=True)
        self.git("init", "--quiet", "--initial-branch=main")
        if files:
            self.commit(files)

    def git(self, *arguments):
        env = {**os.environ, **_IDENTITY, "GIT_CONFIG_GLOBAL": os.devnull}
        command = ["git", "-c", "protocol.file.allow=always", *map(str, arguments)]
        return subprocess.run(
            command, cwd=self.path, env=env, check=True, capture_output=True, text=True
        ).stdout.strip()

    @property
    def head(self):
        return self.git("rev-parse", "HEAD")

    def commit(self, files=None, message="Change"):
        write_files(self.path, files or {})
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", message)
        return self.head

    def tag(self, name, annotated=False):
        self.git("tag", "--force", *(["--message", name] if annotated else []), name)

    def add_submodule(self, url, path):
        self.git("submodule", "add", url, path)
        return self.commit()

    def drop_unreachable(self):
        self.git("reflog", "expire", "--expire=now", "--all")
        self.git("gc", "--quiet", "--prune=now")
