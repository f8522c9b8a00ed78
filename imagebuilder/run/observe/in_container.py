"""The hook that each Python of a container loads as it starts.

It appends a report to a log for each file of code that is not the image's. The report is written
before the code runs, so it does not matter how the process ends or what becomes of the file.

This file runs alone, on the image's Python (3.8 or newer), and may import only what is built in
or loaded anyway. The node's watcher uses its functions too, to look at processes from outside.
"""

from __future__ import annotations

import os
import stat
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

MODULE_NAME = "_imagebuilder_observer"
FOLDER = "/.imagebuilder-observer"
"""Where a container has the log. The watcher knows a container's processes by this mount."""
LOG = "log"
STARTED = "started"
"""An empty file that was made just before the container."""
END_OF_REPORT = "\0\n"
BYTECODE = "bytecode"
"""The hook's submodule that loads kept bytecode."""

_DELETED = " (deleted)"
_SCRIPT_RUNNERS = ("sh", "ash", "bash", "dash", "ksh", "zsh", "perl", "ruby", "node")


def read(path: str) -> str:
    """Return the text of a small file, such as those in /proc."""
    with open(path, "rb", buffering=0) as file:
        return os.fsdecode(file.read())


def start_of_stack(process: str) -> str:
    """Return a number that a process shares with its forks, and that changes with each exec.

    It is "0" until the kernel has loaded the program, because the stack still moves before that.
    """
    fields = _status_fields(process)
    end_of_data = fields[43]
    # The kernel prints the stack first, so the loading may have ended between the two fields.
    if end_of_data == "0" or _status_fields(process)[25] != fields[25]:
        return "0"
    return fields[25]


def _status_fields(process: str) -> list[str]:
    """Return the fields of /proc/PID/stat that follow the process's name."""
    return read(f"{process}/stat").rpartition(")")[2].split()


def was_used(status: os.stat_result, started_ns: int) -> bool:
    """Return whether a file was written after that time, and has been read or run since."""
    was_read = status.st_atime_ns > status.st_mtime_ns and status.st_atime_ns >= status.st_ctime_ns
    return was_read and status.st_ctime_ns >= started_ns


def _sha256(path: str) -> str:
    """Return the digest of a file, or "" if it cannot be read."""
    try:
        # Not hashlib, which is slow to import and may itself be the module that is loading.
        from _hashlib import openssl_sha256

        hasher = openssl_sha256()
        with open(path, "rb", buffering=0) as file:
            while block := file.read(2**20):
                hasher.update(block)
    except (ImportError, OSError):
        return ""
    return f"sha256:{hasher.hexdigest()}"


class Reporter:
    """Reports each file of code that is not, or may no longer be, as the container's image had it.

    A process is given by its folder in /proc. A report has these fields: the kind of code, its
    path, its digest, a module's name, and `preloaded`, `on-path` or nothing.
    """

    def __init__(self, process: str, send: Callable[..., None]) -> None:
        self._send = send
        self._reported: set[tuple[object, ...]] = set()
        root = f"{process}/root"
        mount_points = [line.split(" ")[4] for line in read(f"{process}/mountinfo").splitlines()]
        self._mounts = tuple(point.replace("\\040", " ") + "/" for point in mount_points if point != "/")
        self._started = os.stat(f"{root}{FOLDER}/{STARTED}").st_mtime_ns
        # enroot unpacks the image after that time, but nothing can change it then.
        self._is_writable = not os.statvfs(root).f_flag & os.ST_RDONLY

    def file(self, kind: str, path: str, name: str = "", how: str = "", root: str = "") -> None:
        """Report the file at a real path, if it lies in a mount or was written since the start."""
        is_mounted = f"{path}/".startswith(self._mounts)
        if not is_mounted and not self._is_writable:
            return
        try:
            status = os.stat(root + path)
        except OSError:
            if path.endswith(_DELETED) and self._is_new(kind, path):
                self._send(kind, path[: -len(_DELETED)], "", name, how)
            return
        is_outside = is_mounted or status.st_ctime_ns >= self._started
        if is_outside and stat.S_ISREG(status.st_mode) and self._is_new(kind, path, name, how, status.st_ctime_ns):
            self._send(kind, path, _sha256(root + path), name, how)

    def is_outside(self, path: str) -> bool:
        """Return whether a file or folder of this process lies in a mount, or has changed since the start."""
        if not os.path.exists(path):
            return False
        if f"{os.path.realpath(path)}/".startswith(self._mounts):
            return True
        return self._is_writable and os.stat(path).st_ctime_ns >= self._started

    def was_brought_in(self, path: str) -> bool:
        """Return whether a real path is outside the image, and was written before the container started."""
        try:
            status = os.stat(path)
        except OSError:
            return False
        is_outside = path.startswith(self._mounts) or (self._is_writable and status.st_ctime_ns >= self._started)
        return is_outside and status.st_mtime_ns < self._started

    def used_programs(self, folder: str) -> None:
        """Report the programs in a folder of this process that were read since the container wrote them."""
        for entry in list(os.scandir(folder)):
            status = entry.stat(follow_symlinks=False)
            if entry.is_file(follow_symlinks=False) and status.st_mode & 0o111 and was_used(status, self._started):
                self.script(entry.path, folder)

    def _is_new(self, *key: object) -> bool:
        is_new = key not in self._reported
        self._reported.add(key)
        return is_new

    def process(self, process: str, root: str = "") -> None:
        """Report a process's program, its script and its libraries."""
        # Seen from outside a chroot, each path starts with the chroot's own.
        prefix = os.readlink(f"{process}/root").rstrip("/")
        program = os.readlink(f"{process}/exe")[len(prefix) :]
        variables = dict(item.partition("=")[::2] for item in read(f"{process}/environ").split("\0"))
        self.file("program", program, how="on-path", root=root)
        script = _script(process, program)
        if script:
            script = os.path.join(os.readlink(f"{process}/cwd")[len(prefix) :], script)
            self.script(script, variables.get("PATH", ""), root)
        preloads = f"{variables.get('LD_PRELOAD', '')}:{variables.get('LD_AUDIT', '')}"
        preloaded = {_stem(path) for path in preloads.replace(" ", ":").split(":") if path}
        for mapped in _mapped_code(process):
            path = mapped[len(prefix) :]
            if path == program or path.startswith(("/memfd:", "/SYSV", "/dev/zero")):
                continue
            how = "preloaded" if _stem(path) in preloaded else ""
            self.file("library", path, how=how, root=root)

    def script(self, path: str, search_path: str, root: str = "") -> None:
        """Report a script, and whether it lies where programs are looked for by name."""
        path = os.path.normpath(path)
        folder = os.path.dirname(path)
        how = ""
        if folder.endswith(("/bin", "/sbin")) or folder in map(os.path.normpath, search_path.split(":")):
            how = "on-path"
        name = os.path.basename(path)
        self.file("program", _real_path(path, root), name, how, root)


def _stem(library: str) -> str:
    """Return a library's name without its version, which a link to it may lack."""
    return os.path.basename(library).partition(".so")[0]


def _real_path(path: str, root: str) -> str:
    """Return a container's path with its links followed, as they lead inside the container."""
    if not root:
        return os.path.realpath(path)
    real = "/"
    parts = path.split("/")
    links_left = 40
    while parts:
        step = os.path.normpath(os.path.join(real, parts.pop(0)))
        if links_left and os.path.islink(root + step):
            links_left -= 1
            parts = os.path.join(real, os.readlink(root + step)).split("/") + parts
            step = "/"
        real = step
    return real


def _mapped_code(process: str) -> set[str]:
    """Return the files that a process has mapped in order to execute them."""
    paths = set()
    for line in read(f"{process}/maps").splitlines():
        if "xp " in line and " /" in line:
            paths.add(line[line.index(" /") + 1 :])
    return paths


def _script(process: str, program: str) -> str | None:
    """Return the script that a shell or a like interpreter was started with."""
    if os.path.basename(program) not in _SCRIPT_RUNNERS:
        return None
    for word in read(f"{process}/cmdline").split("\0")[1:]:
        is_short_option = word.startswith("-") and not word.startswith("--")
        if is_short_option and "c" in word:
            return None
        if not word.startswith("-") and word != "pipefail":
            return word
    return None


def _append_to_log(*fields: str) -> None:
    # One write to a file that is opened anew: no descriptor is kept that the program might close.
    log = os.open(f"{FOLDER}/{LOG}", os.O_WRONLY | os.O_APPEND)
    try:
        os.write(log, os.fsencode("\0".join(fields) + END_OF_REPORT))
    finally:
        os.close(log)


def _own_lineage() -> Iterator[str]:
    """Yield this process and its ancestors in the container."""
    process = "/proc/self"
    while os.path.exists(f"{process}/root{FOLDER}"):
        yield process
        process = f"/proc/{_status_fields(process)[1]}"


class _Hook:
    """Makes this Python's loaders report what they load.

    An audit hook would slow down every `open` and `id`, and a finder is passed over by whatever
    loads a file by its path. Wrapped loaders cost nothing between imports.
    """

    def __init__(self) -> None:
        self._reporter = Reporter("/proc/self", _append_to_log)
        self._real_folders: dict[str, str] = {}
        library_path = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
        self._searches_outside = any(map(self._reporter.is_outside, library_path))

    def install(self) -> None:
        """Report what has run so far, and all that follows."""
        import _posixsubprocess
        import atexit
        import io
        import zipimport

        # First, so that what it loads passes through the wrappers below.
        self._safely(self._use_kept_bytecode)
        loaders: Any = sys.modules["_frozen_importlib_external"]
        self._wrap(loaders.SourceLoader, "get_code", self._source)
        self._wrap_after(loaders.SourceLoader, "get_code", self._source_loaded)
        self._wrap(loaders.SourcelessFileLoader, "get_code", self._source)
        self._wrap(loaders.ExtensionFileLoader, "create_module", self._extension)
        self._wrap_after(loaders.ExtensionFileLoader, "create_module", self._extension_loaded)
        # runpy.run_path and .pth files are read through this.
        self._wrap(io, "open_code", self._opened)
        self._wrap(zipimport, "_get_module_code", self._zipped)
        self._wrap(_posixsubprocess, "fork_exec", self._subprocess)
        for name in ("execv", "execve", "posix_spawn"):
            self._wrap(os, name, self._executed)
        for name, module in list(sys.modules.items()):
            if getattr(module, "__file__", None):
                self._module(name, str(module.__file__))
        if sys.argv[0] not in ("", "-", "-c", "-m"):
            self._reporter.script(os.path.abspath(sys.argv[0]), os.environ.get("PATH", ""))
        for process in _own_lineage():
            self._safely(self._reporter.process, process)
        atexit.register(self._safely, self._last_look)
        _append_to_log("hooked", start_of_stack("/proc/self"))

    def _use_kept_bytecode(self) -> None:
        bytecode = getattr(__import__(f"{MODULE_NAME}.{BYTECODE}"), BYTECODE)
        bytecode.install(lambda path, size: self._safely(self._compiled, path, size))

    def _compiled(self, path: str, size: int) -> None:
        if os.path.isabs(path) and not self._reporter.is_outside(path):
            _append_to_log("compiled", path, str(size))

    def _wrap(self, owner: Any, name: str, report: Callable[..., None]) -> None:
        original = getattr(owner, name)

        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            self._safely(report, *arguments, *keywords.values())
            return original(*arguments, **keywords)

        setattr(owner, name, wrapper)

    def _wrap_after(self, owner: Any, name: str, report: Callable[..., None]) -> None:
        original = getattr(owner, name)

        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            returned = original(*arguments, **keywords)
            self._safely(report, returned, *arguments, *keywords.values())
            return returned

        setattr(owner, name, wrapper)

    def _safely(self, report: Callable[..., None], *arguments: Any) -> None:
        """Never let a report break the program. A failure is logged, if that is possible."""
        try:
            report(*arguments)
        except (FileNotFoundError, ProcessLookupError):
            return  # A parent has ended, or a file or the working folder is gone.
        except Exception as error:
            try:  # noqa: SIM105 (contextlib is not loaded yet)
                _append_to_log("failed", repr(error))
            except OSError:
                pass

    def _source(self, loader: Any, name: str | None) -> None:
        self._module(name or "", getattr(loader, "path", ""))

    def _source_loaded(self, code: object, loader: Any, name: str | None) -> None:
        """Report bytecode from elsewhere that is not what its source compiles to.

        Python trusts it if the source has the same size and time, as files of two images may.
        """
        loaders: Any = sys.modules["_frozen_importlib_external"]
        if type(loader) is not loaders.SourceFileLoader or not loader.path.endswith(".py"):
            return
        bytecode = self._real(loaders.cache_from_source(loader.path))
        if not self._reporter.was_brought_in(bytecode):
            return
        if code != loader.source_to_code(loader.get_data(loader.path), loader.path):
            self._reporter.file("module", bytecode, name or "")

    def _subprocess(self, _argv: object, candidates: list[bytes], _close: object, _keep: object, *more: Any) -> None:
        """Report the first of the paths that can be run. There are several if PATH is searched."""
        working_folder = os.fsdecode(more[0] or "")
        for candidate in candidates:
            path = os.path.abspath(os.path.join(working_folder, os.fsdecode(candidate)))
            if not os.path.isfile(path) or not os.access(path, os.X_OK):
                continue
            if len(candidates) > 1:
                self._reporter.script(path, os.path.dirname(path))
            else:
                self._executed(path)
            return

    def _executed(self, program: Any, *_arguments: object) -> None:
        if not isinstance(program, int):
            self._reporter.script(os.path.abspath(os.fsdecode(program)), os.environ.get("PATH", ""))

    def _last_look(self) -> None:
        """Report what this Python has loaded, and what a shell may have run for it."""
        self._libraries()
        for folder in os.environ.get("PATH", "").split(":"):
            if os.path.isdir(folder) and self._reporter.is_outside(folder):
                self._reporter.used_programs(folder)

    def _extension(self, _loader: Any, spec: Any) -> None:
        self._module(spec.name, spec.origin or "")

    def _extension_loaded(self, module: Any, *_arguments: object) -> None:
        if getattr(module, "__name__", "") == "_ctypes":
            self._wrap_after(module, "dlopen", self._libraries)
        # A server loads hundreds of extensions, too many to read its maps after each for no reason.
        if self._searches_outside:
            self._libraries(module)

    def _libraries(self, *_arguments: object) -> None:
        self._reporter.process("/proc/self")

    def _opened(self, path: str) -> None:
        self._module("", path)

    def _zipped(self, importer: Any, name: str) -> None:
        self._module(name, importer.archive)

    def _module(self, name: str, path: str) -> None:
        self._reporter.file("module", self._real(path), name)

    def _real(self, path: str) -> str:
        """Return a file's real path. Most files share their folder with others."""
        folder, file = os.path.split(os.path.abspath(path))
        if folder not in self._real_folders:
            self._real_folders[folder] = os.path.realpath(folder)
        real = os.path.join(self._real_folders[folder], file)
        if os.path.islink(real):
            return os.path.realpath(real)
        return real


if __name__ == MODULE_NAME:
    try:  # noqa: SIM105
        _Hook().install()
    except Exception:
        pass  # The watcher then finds a Python that has not reported, and the result says so.
