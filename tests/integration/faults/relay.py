"""A relay between a command and one of the test's own servers, which lets a fault land on a chosen request."""

import contextlib
import re
import socket
import socketserver
import threading

_REQUEST = re.compile(rb"(?s)([A-Z]+ /\S*) HTTP/1\.[01](?=\r\n).*?\r\n\r\n")


class Relay:
    """`behind` is host:port, or the path of a socket; then `path` is where to listen.

    `fault(head)` sees the head of each request before the server does. It may answer "cut" or "stall", and then only
    the start of the answer's body gets through.
    """

    def __init__(self, behind, path=None):
        self.behind, self.fault, self.healed = behind, None, threading.Event()
        kind = socketserver.ThreadingUnixStreamServer if path else socketserver.ThreadingTCPServer
        self._server = kind(str(path) if path else ("127.0.0.1", 0), _Handler)
        self._server.relay, self._server.daemon_threads = self, True
        self._server.socket.listen(128)
        self.address = f"unix://{path}" if path else f"127.0.0.1:{self._server.server_address[1]}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def connect(self):
        if self.behind.startswith("/"):
            server = socket.socket(socket.AF_UNIX)
            server.connect(self.behind)
            return server
        host, _, port = self.behind.partition(":")
        return socket.create_connection((host, int(port)))

    def heal(self):
        """No more faults, and the connections that stall are closed."""
        self.fault, stalled, self.healed = None, self.healed, threading.Event()
        stalled.set()

    def stop(self):
        self.heal()
        self._server.shutdown()
        self._server.server_close()


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        self.verdict, healed = None, self.server.relay.healed
        with contextlib.suppress(OSError), self.server.relay.connect() as server:
            threading.Thread(target=self.pass_requests, args=(server,), daemon=True).start()
            held = b""
            while data := server.recv(2**16):
                if not self.verdict:
                    self.request.sendall(data)
                    continue
                held += data
                head, _, body = held.partition(b"\r\n\r\n")
                if body:
                    self.request.sendall(head + b"\r\n\r\n" + body[: len(body) // 2])
                    break
            if self.verdict == "stall":
                healed.wait()
        with contextlib.suppress(OSError):
            self.request.shutdown(socket.SHUT_RDWR)

    def pass_requests(self, server):
        with contextlib.suppress(OSError):
            while data := self.request.recv(2**16):
                if (fault := self.server.relay.fault) and (head := _REQUEST.match(data)):
                    self.verdict = fault(head[0].decode())
                server.sendall(data)
        with contextlib.suppress(OSError):
            server.shutdown(socket.SHUT_WR)
