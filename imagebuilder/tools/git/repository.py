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
USERS_OWN: process.Environment = {
    **_INHERITED,
    "LC_ALL": "C",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_NO_REPLACE_OBJECTS": "1",
}
# The user's line-end conversion, filters and hooks would make the same commit give other bytes.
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
# A git that is stopped leaves git-remote-http or ssh waiting for a silent server. A process group of their own would
# keep ssh from asking for a passphrase on the terminal.
_END_HELPERS_TOO = """
end() { for child in $(cat /proc/"$1"/task/*/children); do end "$child"; done; kill "$1"; }
trap 'trap - TERM; end $!; end $$' HUP INT TERM
"$@" & wait $!
"""


def require_modern() -> str:
    """git's version."""
    version = _version(shutil.which("git") or "git")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST:
        raise Unavailable(f"git {version} is too old", hint=f"install {_OLDEST[0]}.{_OLDEST[1]} or newer")
    return version


@functools.cache
def _version(program: str) -> str:
    return process.run([program, "--version"]).text.removeprefix("git version ")


class Repository:
    """A repository of our own making."""

    def __init__(self, folder: Path, *, bare: bool = True) -> None:
        require_modern()
        self.folder = folder
        # Named outright, so that git does not ask who owns it: a shared file system may give our files to another user.
        self._git_dir = "." if bare else ".git"
        self._env = {**ISOLATED, "GIT_DIR": self._git_dir}
        folder.mkdir(parents=True, exist_ok=True)
        for stale in folder.glob("**/*.lock") if bare else ():  # We are its only user, so these are a killed git's.
            stale.unlink()
        self.git("init", "--quiet", "--template=", *(["--bare"] if bare else []))

    def git(self, *arguments: str, stdin: bytes | IO[bytes] | None = None, stdout: IO[bytes] | None = None) -> str:
        done = process.run(["git", *arguments], cwd=self.folder, env=self._env, stdin=stdin, stdout=stdout)
        if done.status:
            raise Unavailable(f"git {arguments[0]} failed: {done.stderr}")
        return done.text

    def peel(self, name: str) -> str | None:
        """The commit that an id, a short id or an annotated tag's id stands for."""
        command = ["git", "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}"]
        return process.run(command, cwd=self.folder, env=self._env).text or None

    def fetch_commit(self, url: str, object_id: str, *, files: bool = True) -> str:
        """One commit, and never another in its place."""
        fetch = ("fetch", "--quiet", *(() if files else ("--filter=tree:0",)))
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
        """The commits and tags, without their files where the server allows."""
        fetch = ("fetch", "--quiet", "--force", "--filter=tree:0", "--no-auto-gc", "origin")
        refs = (*_ALL_REFS, *([_PULL_REQUESTS] if pull_requests else []))
        _require_answer(url, self.remote(url, *fetch, "--prune", *refs))
        known = set(self.git("rev-list", "--all").split()) if commits else set()
        for commit in set(commits) - known:
            if self.remote(url, *fetch, f"{commit}:refs/pinned/{commit}").status:
                self.remote(url, *fetch, _PULL_REQUESTS)

    def commits(self, old: str, new: str) -> list[tuple[str, str]]:
        """Along first parents, oldest first: what `new` has and `old` lacks, each with its subject."""
        listed = self.git("log", "--first-parent", "--reverse", "--format=%H %s", f"{old}..{new}")
        text = listed.encode(errors="surrogateescape").decode(errors="replace")
        return [(line[:40], line[41:]) for line in text.split("\n") if line]

    def merge_base(self, one: str, other: str) -> str | None:
        return process.run(["git", "merge-base", one, other], cwd=self.folder, env=self._env).text or None

    def walk(self, commit: str, visit: Callable[[str, int], None]) -> None:
        """Each path and its size, as they come: a few small trees can name each other a billion times over."""
        command = ["git", "ls-tree", "-r", "-t", "--long", commit]
        with process.started(
            command, cwd=self.folder, env=self._env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as child:
            assert child.stdout
            for line in child.stdout:
                head, _, path = line.partition(b"\t")
                size = head.rpartition(b" ")[2]
                visit(os.fsdecode(path.rstrip()), int(size) if size.isdigit() else 0)
            if child.wait():
                raise Unavailable(f"git cannot list the files of commit {commit}")

    def write_pack(self, commit: str, file: IO[bytes]) -> None:
        objects = self.git("rev-list", "--objects", "--no-object-names", "--max-count=1", commit)
        self.git("pack-objects", "--quiet", "--stdout", stdin=f"{objects}\n".encode(), stdout=file)

    def read_pack(self, commit: str, pack: Path) -> None:
        """git hashes every object that it reads, so the commit's id proves the pack."""
        with pack.open("rb") as file:
            self.git("index-pack", "--stdin", stdin=file)
        (self.folder / self.git("rev-parse", "--git-path", "shallow")).write_text(f"{commit}\n")

    def check_out(self, commit: str) -> str:
        """The commit that the work tree is then seen to hold."""
        self.git("-c", "core.logAllRefUpdates=false", "checkout", "--quiet", "--detach", commit)
        return self.git("rev-parse", "HEAD")

    def submodules(self, commit: str) -> dict[str, tuple[str, str]]:
        """The address, as written, and the commit of each, by path."""
        rows = (row.partition("\t") for row in self.git("ls-tree", "-r", "-z", commit).split("\0"))
        tree = {path: head.split() for head, _, path in rows if path}
        links = {path: fields[2] for path, fields in tree.items() if fields[0] == "160000"}
        if not links or ".gitmodules" not in tree:
            return {}
        listed = self.git("config", "--null", "--list", f"--blob={tree['.gitmodules'][2]}")
        settings = {key: value for key, _, value in (row.partition("\n") for row in listed.split("\0"))}
        urls = {path: settings.get(f"{key[:-4]}url") for key, path in settings.items() if key.endswith(".path")}
        return {path: (url, pinned) for path, pinned in links.items() if (url := urls.get(path))}

    def remote(self, url: str, *arguments: str, settings: Mapping[str, str] | None = None) -> process.Finished:
        """A git command for which `origin` is that address. The caller judges its status."""
        return _talk(url, arguments, self.folder, self._git_dir, settings)


def remote_refs(url: str, scratch: Path) -> dict[str, str]:
    """HEAD, branches, tags and pull requests, each with its commit. Annotated tags are peeled."""
    done = _talk(url, ("ls-remote", "origin"), Repository(scratch).folder, ".")
    _require_answer(url, done)
    refs = {name: object_id for object_id, _, name in (line.partition("\t") for line in done.text.splitlines())}
    if any(len(object_id) == 64 for object_id in refs.values()):
        raise BadInput(
            f"the repository {redact(url)} names its commits by SHA-256, and a lock can hold only SHA-1 commits",
            hint="name an archive of the source with `url`",
        )
    return {name: refs.get(f"{name}^{{}}", object_id) for name, object_id in refs.items() if not name.endswith("^{}")}


def _talk(
    url: str, arguments: Sequence[str], folder: Path, git_dir: str, more: Mapping[str, str] | None = None
) -> process.Finished:
    """With the user's own config, for its credentials. The address goes by environment, so no token is saved."""
    stall_seconds = str(max(1, int(timeout_seconds())))
    settings = {
        "remote.origin.url": url,
        "http.lowSpeedLimit": "1",
        "http.lowSpeedTime": stall_seconds,
        "protocol.ext.allow": "never",
        "core.hooksPath": os.devnull,
        "lfs.activityTimeout": stall_seconds,
        **(more or {}),
    }
    first = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    env = {**USERS_OWN, "GIT_DIR": git_dir, "GIT_CONFIG_COUNT": str(first + len(settings))}
    if not url.startswith("file:"):
        env |= _authorities(folder)
    for index, (key, value) in enumerate(settings.items(), first):
        env |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    return process.run(["/bin/sh", "-c", _END_HELPERS_TOO, "sh", "git", *arguments], cwd=folder, env=env)


def _authorities(folder: Path) -> process.Environment:
    """Those that the user has named for other tools, unless git's config has its own word on them."""
    from imagebuilder.tools.network import trust

    if not trust.named_authorities():
        return {}
    if "GIT_SSL_CAINFO" not in os.environ:  # It wins over the config anyway.
        asked = ["git", "config", "--get-regexp", r"^http\.(.*\.)?sslca(info|path)$"]
        if process.run(asked, cwd=folder, env=USERS_OWN).text:
            return {}
    return {"GIT_SSL_CAINFO": str(trust.bundle(folder))}


def _require_answer(url: str, done: process.Finished) -> None:
    if done.status:
        reason = next((line for line in done.stderr.splitlines() if line.startswith("fatal:")), done.stderr)
        raise Unavailable(f"cannot read the repository {redact(url)}: {reason.removeprefix('fatal: ')}")


def apply_patch(folder: Path, patch: bytes, name: str, *, checked_out: bool) -> None:
    """Only a .git of our own making is heeded. One that came in an archive could name programs to run."""
    env = {**ISOLATED, "GIT_DIR": ".git" if checked_out else os.devnull}
    done = process.run(["git", "apply", "--whitespace=nowarn", "-"], cwd=folder, env=env, stdin=patch)
    if done.status:
        raise Refused(f"{name} does not apply: {done.stderr}", hint="refresh the patch, or drop it if upstream has it")


def patched_paths(patch: bytes) -> list[str]:
    """The files that a -p1 patch reads or writes."""
    headers = re.findall(rb"(?m)^--- ([^\t\n]+).*\n\+\+\+ ([^\t\n]+)|^rename from (.+)\nrename to (.+)", patch)
    names = [name.partition(b"/")[2] for pair in headers for name in pair[:2] if name != b"/dev/null"]
    return sorted({os.fsdecode(name) for name in (*names, *(n for pair in headers for n in pair[2:])) if name})


def working_tree_files(folder: Path) -> list[str] | None:
    """What git tracks or would track there; None outside a repository."""
    listings = [
        process.run(["git", "ls-files", "-z", *options], cwd=folder, env=USERS_OWN)
        for options in (["--cached", "--recurse-submodules"], ["--others", "--exclude-standard"])
    ]
    paths = sorted({path for done in listings for path in os.fsdecode(done.stdout).split("\0") if path})
    return None if any(done.status for done in listings) or not paths else paths
