"""Our own input, or our terminal, for the one command of `exec`.

A runtime's streams are taken: they report on the container, and end it if we die. So the command
gets a named pipe or a pseudo-terminal as a mount, which works alike under every runtime.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import select
import signal
import stat
import sys
import termios
import threading
import tty
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from imagebuilder.common.declared_secrets import declared
from imagebuilder.model.plan import Mount
from imagebuilder.run.job import Input
from imagebuilder.run.runtimes.log import Log, hide_secrets
from imagebuilder.run.runtimes.runtime import Launch

_PLACE = "/.imagebuilder-input"
# Through `cat`, since a command that opened a named pipe again as /dev/stdin would wait for ever.
# It runs in the background, so that a command may end before its input does.
_FROM_PIPE = f'{{ command -p cat {_PLACE} 2>/dev/null & }} | exec "$@"'
# Apptainer shares our /dev and opens no mounted device, while Docker has a /dev of its own. A name may
# thus stand for somebody else's terminal, so ours is known by its device and inode.
_ON_TERMINAL = """\
for terminal in {names}; do
  [ "$(command -p stat -L -c %d:%i $terminal 2>/dev/null)" = {identity} ] || continue
  command -p setsid -c "$@" <>$terminal >&0 2>&0; exit $?
done
echo 'the container cannot reach this terminal; add </dev/null to run without it' >&2; exit 126
"""
_CHUNK_BYTES = 2**16
_QUIET_SECONDS = 0.01


def our_input(*, terminal_allowed: bool) -> Input:
    """Return what our standard input has to offer a command."""
    if sys.stdin is None:  # It is closed.
        return "none"
    if not os.isatty(0):
        return "none" if os.path.samestat(os.fstat(0), os.stat(os.devnull)) else "stream"
    with contextlib.suppress(OSError):
        # A job in the background would be stopped for reading its terminal, and a pager needs the keys itself.
        if terminal_allowed and os.isatty(1) and os.isatty(2) and os.tcgetpgrp(0) == os.getpgrp():
            return "terminal"
    return "none"


def input_is_waiting() -> bool:
    """Return whether bytes have been piped or redirected to us. None of them is taken."""
    if sys.stdin is None or stat.S_ISCHR(os.fstat(0).st_mode):
        return False
    return any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))


def connected(kind: Input, launch: Launch) -> contextlib.AbstractContextManager[None]:
    """Change the launch so that its command reads our input, for as long as the block runs."""
    if kind == "terminal":
        return _terminal(launch)
    if kind == "stream":
        return _pipe(launch)
    return contextlib.nullcontext()


@contextlib.contextmanager
def _pipe(launch: Launch) -> Iterator[None]:
    path = Path(launch.log).with_name(".input")
    os.mkfifo(path, 0o600)
    launch.spec.mounts.append(Mount(str(path), _PLACE))
    launch.spec.argv = ["/bin/sh", "-c", _FROM_PIPE, "sh", *launch.spec.argv]

    def feed(stop: int) -> None:
        with path.open("wb", buffering=0) as pipe:  # This waits until the container has opened it.
            _copy_input(pipe.fileno(), stop)

    try:
        with _in_thread(feed):
            try:
                yield
            finally:
                os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))  # In case the container never did.
    finally:
        path.unlink()


@contextlib.contextmanager
def _terminal(launch: Launch) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        ours, theirs = os.openpty()
        stack.callback(os.close, ours)
        stack.callback(os.close, theirs)
        status = os.fstat(theirs)
        name = os.ttyname(theirs)
        script = _ON_TERMINAL.format(names=f"{name} {_PLACE}", identity=f"{status.st_dev}:{status.st_ino}")
        launch.spec.mounts.append(Mount(name, _PLACE, True))
        launch.spec.argv = ["/bin/sh", "-c", script, "sh", *launch.spec.argv]
        launch.spec.env.setdefault("TERM", os.environ.get("TERM", "xterm"))

        def copy_size(*_: object) -> None:
            fcntl.ioctl(ours, termios.TIOCSWINSZ, fcntl.ioctl(0, termios.TIOCGWINSZ, bytes(8)))

        copy_size()
        stack.callback(signal.signal, signal.SIGWINCH, signal.signal(signal.SIGWINCH, copy_size))
        stack.callback(_restore_terminal, termios.tcgetattr(0))
        tty.setraw(0, termios.TCSANOW)
        log = Log(launch.log, launch.hidden, [], echo=False)
        stack.callback(log.close)
        stack.enter_context(_in_thread(lambda stop: _copy_output(ours, log, stop)))
        stack.enter_context(_in_thread(lambda stop: _copy_input(ours, stop)))
        yield


def _restore_terminal(settings: list[Any]) -> None:
    with contextlib.suppress(termios.error):  # It may have been hung up.
        termios.tcsetattr(0, termios.TCSANOW, settings)


@contextlib.contextmanager
def _in_thread(copy: Callable[[int], None]) -> Iterator[None]:
    """Copy while the block runs. `copy` gets a descriptor that becomes readable when it should stop."""
    stop, trigger = os.pipe()

    def work() -> None:
        with contextlib.suppress(OSError):  # One end has gone, which ends a copy as it would end `cat`.
            copy(stop)
        os.close(stop)

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    try:
        yield
    finally:
        os.close(trigger)
        thread.join(1)


def _copy_input(destination: int, stop: int) -> None:
    while stop not in select.select([0, stop], [], [])[0] and (data := os.read(0, _CHUNK_BYTES)):
        while data:
            data = data[os.write(destination, data) :]


def _copy_output(source: int, log: Log, stop: int) -> None:
    """Show a line's start only once the command pauses, so that a prompt appears and a secret comes in one piece."""
    line = b""
    while source in select.select([source, stop], [], [])[0]:
        data = os.read(source, _CHUNK_BYTES)
        log.write(1, data)
        shown, line = line + data, b""
        if declared() and select.select([source], [], [], _QUIET_SECONDS)[0]:
            end = max(shown.rfind(b"\n"), shown.rfind(b"\r")) + 1
            shown, line = shown[:end], shown[end:]
        sys.stdout.buffer.write(hide_secrets(shown))
        sys.stdout.buffer.flush()
