"""git, for reading remotes and for making work trees that depend on nothing but a commit."""

from __future__ import annotations

import functools
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO

from imagebuilder.common.credentials import redact
from imagebuilder.common.errors import BadInput, NotFound, Refused, Unavailable
from imagebuilder.tools import process
from imagebuilder.tools.network.http import timeout_seconds

# A git hook that calls us has these set to the user's own repository.
_INHERITED = dict.fromkeys(
    (
        *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR", "GIT_NAMESPACE"),
        *("GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_QUARANTINE_PATH", "GIT_SHALLOW_FILE", "GIT_GRAFT_FILE"),
    )
)
# The environment for a git that heeds the user's config.
USERS_OWN: process.Environment = {
    **_INHERITED,
    "LC_ALL": "C",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_NO_REPLACE_OBJECTS": "1",
}
# The environment for a git that heeds none of it. The user's line-end conversion, filters and
# hooks would make the same commit give other bytes.
ISOLATED: process.Environment = {
    **USERS_OWN,
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    **dict.fromkeys(("GIT_CONFIG", "GIT_CONFIG_PARAMETERS", "GIT_ATTR_SOURCE")),
    **dict.fromkeys(("GIT_DEFAULT_HASH", "GIT_DEFAULT_REF_FORMAT")),
    # The user's and the system's attributes are read even where their config is not.
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_CONFIG_COUNT": "1",
    "GIT_CONFIG_KEY_0": "core.attributesFile",
    "GIT_CONFIG_VALUE_0": os.devnull,
    "GIT_NO_LAZY_FETCH": "1",
}
_OLDEST = (2, 32)  # The first that heeds GIT_CONFIG_GLOBAL.
_REFUSES_ID = re.compile(r"not our ref|unadvertised object|couldn't find remote ref|dumb http transport|bad object")
_ALL_REFS = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
_PULL_REQUESTS = "+refs/pull/*/head:refs/pull/*/head"
_SUBMODULE_MODE = "160000"
# Runs git, and ends its descendants along with it. A git that is stopped leaves git-remote-http or
# ssh waiting for a silent server. A process group of their own would end them too, but would keep
# ssh from asking for a passphrase on the terminal.
_END_HELPERS_TOO = """
end() { for child in $(cat /proc/"$1"/task/*/children); do end "$child"; done; kill "$1"; }
trap 'trap - TERM; end $!; end $$' HUP INT TERM
"$@" & wait $!
"""


def require_modern() -> str:
    """Return git's version, and refuse one that is too old."""
    version = _version(shutil.which("git") or "git")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST:
        raise Unavailable(f"git {version} is too old", hint=f"install {_OLDEST[0]}.{_OLDEST[1]} or newer")
    return version


@functools.cache
def _version(program: str) -> str:
    return process.run([program, "--version"]).text.removeprefix("git version ")


class Repository:
    """A repository of our own making. It is created if the folder holds none."""

    def __init__(self, folder: Path, *, bare: bool = True) -> None:
        require_modern()
        self.folder = folder
        # Named outright, so that git does not ask who owns it: a shared file system may give our
        # files to another user.
        self._git_dir = "." if bare else ".git"
        self._env = {**ISOLATED, "GIT_DIR": self._git_dir}
        folder.mkdir(parents=True, exist_ok=True)
        init = ["init", "--quiet", "--template="]
        if bare:
            init.append("--bare")
            # We are its only user, so these were left by a git that was killed.
            for stale in folder.glob("**/*.lock"):
                stale.unlink()
        self.git(*init)

    def git(self, *arguments: str, stdin: bytes | IO[bytes] | None = None, stdout: IO[bytes] | None = None) -> str:
        """Run a git command that must succeed, and return its output."""
        done = process.run(["git", *arguments], cwd=self.folder, env=self._env, stdin=stdin, stdout=stdout)
        if done.status:
            raise Unavailable(f"git {arguments[0]} failed: {done.stderr}")
        return done.text

    def peel(self, name: str) -> str | None:
        """Return the commit that an id, a short id or an annotated tag's id stands for, if any."""
        command = ["git", "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}"]
        return process.run(command, cwd=self.folder, env=self._env).text or None

    def fetch_commit(self, url: str, object_id: str, *, files: bool = True) -> str:
        """Fetch one commit, and never another in its place. Return its id."""
        fetch = ["fetch", "--quiet"]
        if not files:
            fetch.append("--filter=tree:0")
        done = self.remote(url, *fetch, "--no-tags", "--depth=1", "origin", object_id)
        if done.status and _REFUSES_ID.search(done.stderr):
            # Some servers give only what a ref leads to.
            done = self.remote(url, *fetch, "origin", *_ALL_REFS, _PULL_REQUESTS)
        _require_answer(url, done)
        commit = self.peel(object_id)
        if commit is None:
            raise NotFound(
                f"commit {object_id} is gone from {redact(url)}",
                hint="was it force-pushed away? Name a mirror that has it, or move the pin with `lock --update`",
            )
        return commit

    def fetch_history(self, url: str, commits: Sequence[str] = (), *, pull_requests: bool = False) -> None:
        """Fetch the branches and tags, without their files where the server allows.

        Any of `commits` that these do not lead to is asked for too. It is no error if it is gone.
        """
        fetch = ("fetch", "--quiet", "--force", "--filter=tree:0", "--no-auto-gc", "origin")
        refs = list(_ALL_REFS)
        if pull_requests:
            refs.append(_PULL_REQUESTS)
        _require_answer(url, self.remote(url, *fetch, "--prune", *refs))
        if not commits:
            return
        known = set(self.git("rev-list", "--all").split())
        for commit in set(commits) - known:
            done = self.remote(url, *fetch, f"{commit}:refs/pinned/{commit}")
            if done.status:
                self.remote(url, *fetch, _PULL_REQUESTS)

    def commits(self, old: str, new: str) -> list[tuple[str, str]]:
        """Return the commits that `new` has and `old` lacks, each with its subject.

        Only first parents are followed, and the oldest comes first.
        """
        listed = self.git("log", "--first-parent", "--reverse", "--format=%H %s", f"{old}..{new}")
        # A subject need not be UTF-8.
        text = listed.encode(errors="surrogateescape").decode(errors="replace")
        return [(line[:40], line[41:]) for line in text.split("\n") if line]

    def merge_base(self, one: str, other: str) -> str | None:
        """Return the newest ancestor that two commits share, if they have one."""
        return process.run(["git", "merge-base", one, other], cwd=self.folder, env=self._env).text or None

    def walk(self, commit: str, visit: Callable[[str, int], None]) -> None:
        """Call `visit` with each path of a commit and its size.

        Paths are passed on as they come, since a few small trees can name each other a billion
        times over.
        """
        command = ["git", "ls-tree", "-r", "-t", "--long", commit]
        with process.started(
            command, cwd=self.folder, env=self._env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as child:
            assert child.stdout
            for line in child.stdout:
                head, _, path = line.partition(b"\t")
                size = head.rpartition(b" ")[2]  # It is `-` for a folder or a submodule.
                visit(os.fsdecode(path.rstrip()), int(size) if size.isdigit() else 0)
            if child.wait():
                raise Unavailable(f"git cannot list the files of commit {commit}")

    def write_pack(self, commit: str, file: IO[bytes]) -> None:
        """Write a pack of one commit and its files, without its history."""
        objects = self.git("rev-list", "--objects", "--no-object-names", "--max-count=1", commit)
        self.git("pack-objects", "--quiet", "--stdout", stdin=f"{objects}\n".encode(), stdout=file)

    def read_pack(self, commit: str, pack: Path) -> None:
        """Read a pack that `write_pack` wrote.

        git hashes every object that it reads, so the commit's id proves the pack.
        """
        with pack.open("rb") as file:
            self.git("index-pack", "--stdin", stdin=file)
        # This tells git not to look for the commit's parents.
        shallow = self.folder / self.git("rev-parse", "--git-path", "shallow")
        shallow.write_text(f"{commit}\n")

    def check_out(self, commit: str) -> str:
        """Check a commit out, and return the commit that the work tree is then seen to hold."""
        self.git("-c", "core.logAllRefUpdates=false", "checkout", "--quiet", "--detach", commit)
        return self.git("rev-parse", "HEAD")

    def submodules(self, commit: str) -> dict[str, tuple[str, str]]:
        """Return each submodule's address, as written, and its commit, by path."""
        pinned = {}
        gitmodules = None
        for row in self.git("ls-tree", "-r", "-z", commit).split("\0"):
            head, _, path = row.partition("\t")
            if not path:
                continue
            mode, _type, object_id = head.split()
            if mode == _SUBMODULE_MODE:
                pinned[path] = object_id
            if path == ".gitmodules":
                gitmodules = object_id
        if not pinned or gitmodules is None:
            return {}
        urls = self._submodule_urls(gitmodules)
        return {path: (urls[path], object_id) for path, object_id in pinned.items() if urls.get(path)}

    def _submodule_urls(self, gitmodules: str) -> dict[str, str]:
        """Return the addresses in a .gitmodules blob, by path. A missing one is empty."""
        settings = {}
        for row in self.git("config", "--null", "--list", f"--blob={gitmodules}").split("\0"):
            key, _, value = row.partition("\n")
            settings[key] = value
        urls = {}
        for key, path in settings.items():
            if key.endswith(".path"):
                section = key.removesuffix(".path")
                urls[path] = settings.get(f"{section}.url", "")
        return urls

    def remote(self, url: str, *arguments: str, settings: Mapping[str, str] | None = None) -> process.Finished:
        """Run a git command for which `origin` is that address. The caller checks its status.

        The user's own config is heeded, for its credentials. `settings` adds to it.
        """
        env = {**USERS_OWN, "GIT_DIR": self._git_dir}
        env |= _config_variables({**_remote_settings(url), **(settings or {})})
        if not url.startswith("file:"):
            env |= _authorities(self.folder)
        command = ["/bin/sh", "-c", _END_HELPERS_TOO, "sh", "git", *arguments]
        return process.run(command, cwd=self.folder, env=env)


def remote_refs(url: str, scratch: Path) -> dict[str, str]:
    """Return the commit of a repository's HEAD, and of each branch, tag and pull request."""
    done = Repository(scratch).remote(url, "ls-remote", "origin")
    _require_answer(url, done)
    listed = {}
    for line in done.text.splitlines():
        object_id, _, name = line.partition("\t")
        listed[name] = object_id
    if any(len(object_id) == 64 for object_id in listed.values()):
        raise BadInput(
            f"the repository {redact(url)} names its commits by SHA-256, and a lock can hold only SHA-1 commits",
            hint="name an archive of the source with `url`",
        )
    # An annotated tag is listed twice: NAME with its own id, and NAME^{} with its commit's.
    names = [name for name in listed if not name.endswith("^{}")]
    return {name: listed.get(name + "^{}", listed[name]) for name in names}


def _remote_settings(url: str) -> dict[str, str]:
    stall_seconds = str(max(1, int(timeout_seconds())))
    return {
        "remote.origin.url": url,
        "http.lowSpeedLimit": "1",
        "http.lowSpeedTime": stall_seconds,
        "protocol.ext.allow": "never",
        "core.hooksPath": os.devnull,
        "lfs.activityTimeout": stall_seconds,
    }


def _config_variables(settings: Mapping[str, str]) -> process.Environment:
    """Return the variables that give git these settings, after any that the user gives it so.

    Settings go by environment so that a token in an address is never saved.
    """
    first = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    env = {"GIT_CONFIG_COUNT": str(first + len(settings))}
    for index, (key, value) in enumerate(settings.items(), first):
        env[f"GIT_CONFIG_KEY_{index}"] = key
        env[f"GIT_CONFIG_VALUE_{index}"] = value
    return env


def _authorities(folder: Path) -> process.Environment:
    """Return the variable that has git trust the authorities named for other tools.

    It is left out if git's own config names authorities.
    """
    from imagebuilder.tools.network import trust

    if not trust.named_authorities():
        return {}
    if "GIT_SSL_CAINFO" not in os.environ:  # It wins over the config anyway.
        asked = ["git", "config", "--get-regexp", r"^http\.(.*\.)?sslca(info|path)$"]
        if process.run(asked, cwd=folder, env=USERS_OWN).text:
            return {}
    return {"GIT_SSL_CAINFO": str(trust.bundle(folder))}


def _require_answer(url: str, done: process.Finished) -> None:
    """Raise git's reason if a command could not read a remote repository."""
    if done.status == 0:
        return
    fatal_lines = (line for line in done.stderr.splitlines() if line.startswith("fatal:"))
    reason = next(fatal_lines, done.stderr).removeprefix("fatal: ")
    raise Unavailable(f"cannot read the repository {redact(url)}: {reason}")


def apply_patch(folder: Path, patch: bytes, name: str, *, checked_out: bool) -> None:
    """Apply a patch to a folder. `checked_out` says that the folder's .git is of our making."""
    # A .git that came in an archive is not heeded, as it could name programs to run.
    env = {**ISOLATED, "GIT_DIR": ".git" if checked_out else os.devnull}
    done = process.run(["git", "apply", "--whitespace=nowarn", "-"], cwd=folder, env=env, stdin=patch)
    if done.status:
        raise Refused(f"{name} does not apply: {done.stderr}", hint="refresh the patch, or drop it if upstream has it")


def patched_paths(patch: bytes) -> list[str]:
    """Return the files that a -p1 patch reads or writes."""
    headers = re.findall(rb"(?m)^--- ([^\t\n]+).*\n\+\+\+ ([^\t\n]+)|^rename from (.+)\nrename to (.+)", patch)
    names = []
    for old, new, renamed_from, renamed_to in headers:
        # Only the names after --- and +++ start with a folder to strip, such as a/ or b/.
        names += [name.partition(b"/")[2] for name in (old, new) if name != b"/dev/null"]
        names += [renamed_from, renamed_to]
    return sorted({os.fsdecode(name) for name in names if name})


def working_tree_files(folder: Path) -> list[str] | None:
    """Return what git tracks or would track in a folder, or None if that is nothing or unknown."""
    paths = set()
    for options in (["--cached", "--recurse-submodules"], ["--others", "--exclude-standard"]):
        done = process.run(["git", "ls-files", "-z", *options], cwd=folder, env=USERS_OWN)
        if done.status:
            return None
        paths |= {path for path in os.fsdecode(done.stdout).split("\0") if path}
    return sorted(paths) or None
